//! Sharing, contention, failure and cancellation.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::{BoxFuture, join, join_all};
use futures::{FutureExt, poll};
use parking_lot::Mutex;
use throttlex_core::cas::{Backend, BackendError, CasStore};
use throttlex_core::testkit::{Fault, Faulty};
use throttlex_core::{Action, Clock, Limit, Mode, Store, StoreError, Ticket, async_trait};

use crate::calls::{MINUTE, amend, charges, check, check_under};
use crate::map::{Flaw, Map};

const SECOND: Duration = Duration::from_secs(1);

/// A store whose tasks run only when the test says, on a back end whose delays follow a manual clock.
struct Rig {
    map: Map,
    backend: Faulty<Map>,
    store: CasStore,
    tasks: Arc<Mutex<Vec<BoxFuture<'static, ()>>>>,
}

impl Rig {
    fn new() -> Self {
        let (map, tasks) = (Map::default(), Arc::new(Mutex::new(Vec::new())));
        let (backend, spawned) = (Faulty::new(map.clone()).clock(map.clock.clone()), tasks.clone());
        let store = CasStore::new(backend.clone()).clock(map.clock.clone());
        Self { map, backend, store: store.spawner(move |task| spawned.lock().push(task)), tasks }
    }

    /// Another process on the same back end.
    fn rival(&self) -> CasStore {
        CasStore::new(self.map.clone()).clock(self.map.clock.clone())
    }

    /// Runs the tasks until they wait for the clock.
    fn turn(&self) {
        for _ in 0..8 {
            self.tasks.lock().retain_mut(|task| task.now_or_never().is_none());
        }
    }

    /// Runs the tasks to their end.
    async fn finish(&self) {
        let tasks = std::mem::take(&mut *self.tasks.lock());
        join_all(tasks).await;
    }

    fn spoil_call(&self, number: u64, fault: Fault) {
        self.backend.when(move |call| (call == number).then_some(fault));
    }
}

#[test]
fn callers_of_one_key_share_a_round_trip_in_order() {
    let rig = Rig::new();
    let mut checks: Vec<_> = (0..256).map(|_| check(&rig.store, "k").boxed()).collect();
    assert!(checks.iter_mut().all(|check| check.now_or_never().is_none()));
    rig.turn();
    let left: Vec<_> = block_on(join_all(checks)).into_iter().map(|left| left.unwrap().unwrap()).collect();
    assert_eq!(left, Vec::from_iter((744..1_000).rev()));
    assert_eq!(rig.backend.calls(), 2);
    assert!(rig.tasks.lock().is_empty());
}

#[test]
fn denials_and_peeks_write_nothing() {
    block_on(async {
        let (rig, limit) = (Rig::new(), |count| Limit::sliding(count, MINUTE));
        let store = rig.rival();
        assert!(store.decide(&charges(Mode::Peek, "k", &[limit(1)])).await.unwrap()[0].admits());
        amend(&store, "k", Action::Reset).await.unwrap();
        assert_eq!(rig.map.state.lock().swaps, 0);
        assert_eq!(check_under(&store, "k", limit(2), MINUTE).await.unwrap(), Some(1));
        assert_eq!(check_under(&store, "k", limit(1), MINUTE).await.unwrap(), None);
        assert_eq!(rig.map.state.lock().swaps, 1);
    });
}

#[test]
fn a_dropped_caller_strands_nobody_and_is_charged_only_once_its_swap_is_sent() {
    for (slow_call, left) in [(1, 999), (2, 998)] {
        block_on(async {
            let rig = Rig::new();
            rig.spoil_call(slow_call, Fault::Delay(Duration::from_millis(1)));
            let (mut first, mut second) = (check(&rig.store, "k").boxed(), check(&rig.store, "k").boxed());
            assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
            rig.turn();
            drop(first);
            rig.map.clock.advance(Duration::from_millis(1));
            rig.turn();
            assert_eq!(second.await.unwrap(), Some(left));
        });
    }
}

#[test]
fn a_dropped_amendment_goes_ahead() {
    let rig = Rig::new();
    assert!(amend(&rig.store, "k", Action::Block(1)).now_or_never().is_none());
    rig.turn();
    assert_eq!(block_on(check(&rig.rival(), "k")).unwrap(), None);
}

#[test]
fn a_swap_whose_reply_was_lost_is_not_repeated() {
    let rig = Rig::new();
    rig.spoil_call(2, Fault::LostReply);
    let (lost, ()) = block_on(join(check(&rig.store, "k"), rig.finish()));
    assert!(matches!(lost, Err(StoreError::Failed(_))));
    assert_eq!(rig.backend.calls(), 2);
    assert_eq!(block_on(check(&rig.rival(), "k")).unwrap(), Some(998));
}

#[test]
fn losing_every_swap_is_overload_and_not_failure() {
    let map = Map { flaw: Some(Flaw::NeverSwaps), ..Map::default() };
    let store = CasStore::new(map.clone()).attempts(5);
    assert!(matches!(block_on(check(&store, "k")), Err(StoreError::QueueFull)));
    assert_eq!(map.state.lock().swaps, 5);
    assert!(matches!(block_on(amend(&store, "k", Action::Block(1))), Err(StoreError::QueueFull)));
    assert_eq!(map.state.lock().swaps, 45);
}

#[test]
fn contention_that_outlasts_the_timeout_is_still_no_failure() {
    let backend = Faulty::new(Map { flaw: Some(Flaw::NeverSwaps), ..Map::default() });
    backend.always(Fault::Delay(Duration::from_millis(25)));
    let store = CasStore::new(backend);
    let answer = block_on(check_under(&store, "k", Limit::fixed(1, MINUTE), 3 * SECOND));
    assert!(matches!(answer, Err(StoreError::QueueFull)), "{answer:?}");
}

#[test]
fn a_silent_back_end_times_out_and_the_key_recovers() {
    block_on(async {
        let rig = Rig::new();
        rig.backend.once(Fault::Hang);
        let hung = check_under(&rig.store, "k", Limit::fixed(1_000, MINUTE), Duration::from_millis(20));
        let mut hung = pin!(hung);
        assert!(poll!(&mut hung).is_pending());
        rig.finish().await;
        assert!(matches!(hung.await, Err(StoreError::Timeout)));
        assert_eq!(rig.backend.calls(), 1);
        assert_eq!(join(check(&rig.store, "k"), rig.finish()).await.0.unwrap(), Some(999));
    });
}

#[test]
fn a_spawner_that_never_runs_its_task_times_out() {
    let rig = Rig::new();
    let answer = block_on(check_under(&rig.store, "k", Limit::fixed(1, MINUTE), Duration::from_millis(5)));
    assert!(matches!(answer, Err(StoreError::Timeout)));
}

#[test]
fn a_dropped_task_fails_its_callers_and_the_key_recovers() {
    block_on(async {
        let rig = Rig::new();
        let mut stranded = pin!(check(&rig.store, "k"));
        assert!(poll!(&mut stranded).is_pending());
        rig.tasks.lock().clear();
        assert!(matches!(stranded.await, Err(StoreError::Failed(_))));
        assert_eq!(join(check(&rig.store, "k"), rig.finish()).await.0.unwrap(), Some(999));
    });
}

#[test]
fn a_full_queue_refuses_decisions_before_amendments() {
    block_on(async {
        let rig = Rig::new();
        let store = rig.store.clone().queue_limit(2);
        let mut queued = pin!(join(check(&store, "a"), check(&store, "b")));
        assert!(poll!(&mut queued).is_pending());
        assert!(matches!(check(&store, "c").await, Err(StoreError::QueueFull)));
        assert!(join(amend(&store, "c", Action::Block(1)), rig.finish()).await.0.is_ok());
        assert!(matches!(queued.await, (Ok(Some(999)), Ok(Some(999)))));
        assert_eq!(join(check(&store, "a"), rig.finish()).await.0.unwrap(), Some(998));
    });
}

#[test]
fn a_value_never_comes_back_even_if_its_state_does() {
    block_on(async {
        let rig = Rig::new();
        let (store, value) = (rig.rival(), || rig.map.state.lock().values.values().next().unwrap().0.clone());
        check(&store, "k").await.unwrap();
        let before = value();
        let hold = Mode::Hold { ticket: Ticket(7), ttl: Some(1) };
        store.decide(&charges(hold, "k", &[Limit::concurrent(1)])).await.unwrap();
        amend(&store, "k", Action::Release(Ticket(7))).await.unwrap();
        assert_eq!(value()[9..], before[9..]);
        assert_ne!(value(), before);
    });
}

#[test]
fn a_slow_swap_does_not_slip_in_after_a_rivals_value_has_come_and_gone() {
    block_on(async {
        let (rig, limit) = (Rig::new(), Limit::fixed(1, SECOND));
        rig.spoil_call(2, Fault::Delay(2 * SECOND));
        let mut slow = pin!(check_under(&rig.store, "k", limit, MINUTE));
        assert!(poll!(&mut slow).is_pending());
        rig.turn();
        assert_eq!(check_under(&rig.rival(), "k", limit, MINUTE).await.unwrap(), Some(0));
        rig.map.clock.advance(2 * SECOND);
        rig.finish().await;
        assert_eq!(slow.await.unwrap(), Some(0));
        let third = check_under(&rig.rival(), "k", limit, MINUTE).await.unwrap();
        assert_eq!(third, None, "the slow call counts in the window in which it was admitted");
    });
}

#[test]
fn the_ttl_is_what_is_left_of_the_state_and_the_margin() {
    let rig = Rig::new();
    rig.map.clock.advance(20 * SECOND);
    block_on(check(&rig.rival(), "k")).unwrap();
    let expires = rig.map.state.lock().values["throttlex:shop:api:816b"].1;
    assert_eq!(expires - rig.map.clock.now(), 40_500_000);
}

#[test]
fn handles_on_a_flaky_back_end_never_admit_more_than_the_limit() {
    let rig = Rig::new();
    rig.backend.when(|call| match call % 11 {
        3 => Some(Fault::Error),
        7 => Some(Fault::LostReply),
        _ => None,
    });
    let limit = Limit::sliding(200, MINUTE);
    let callers = (0..4).map(|_| async {
        let store = CasStore::new(rig.backend.clone()).clock(rig.map.clock.clone());
        let mut answers = Vec::new();
        for _ in 0..200 {
            answers.push(check_under(&store, "k", limit, MINUTE).await);
        }
        answers
    });
    let answers = block_on(join_all(callers)).concat();
    let mut left: Vec<_> = answers.iter().filter_map(|answer| *answer.as_ref().ok()?).collect();
    let admitted = left.len();
    left.sort_unstable();
    left.dedup();
    assert_eq!(left.len(), admitted, "each admission has a unit of its own");
    assert!((100..200).contains(&admitted), "{admitted} admitted, and lost replies took the rest");
}

#[test]
fn a_back_end_can_shed_load() {
    struct Throttled;

    #[async_trait]
    impl Backend for Throttled {
        async fn load(&self, _: &str) -> Result<Option<Vec<u8>>, BackendError> {
            Ok(None)
        }

        async fn swap(&self, _: &str, _: Option<&[u8]>, _: &[u8], _: Duration) -> Result<bool, BackendError> {
            Err(StoreError::QueueFull.into())
        }
    }

    assert!(matches!(block_on(check(&CasStore::new(Throttled), "k")), Err(StoreError::QueueFull)));
}
