//! Background work under a hook that panics or blocks. It runs on ThrottleX's own thread, by a clock that the test moves.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};

use throttlex::store::{Amendment, Charges, Few, Receipt, Verdict};
use throttlex::{Event, Limiter, ManualClock, MemoryStore, Reason, Store, StoreError, async_trait};

use crate::wait::wait_until;

use crate::stage::{ms, secs};

/// A store that fails while it is `down`, and counts its calls.
#[derive(Clone)]
struct Flaky {
    memory: MemoryStore,
    down: Arc<AtomicBool>,
    calls: Arc<AtomicUsize>,
}

impl Flaky {
    fn new(clock: &ManualClock) -> Self {
        Self { memory: MemoryStore::new().clock(clock.clone()), down: Arc::default(), calls: Arc::default() }
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let answer = if self.down.load(SeqCst) { Err(StoreError::failed("down")) } else { call.await };
        self.calls.fetch_add(1, SeqCst);
        answer
    }

    /// Moves the clock from timer to timer until it has been called `more` times.
    fn await_calls(&self, clock: &ManualClock, more: usize) {
        let wanted = self.calls.load(SeqCst) + more;
        wait_until("the store is called", || {
            let done = self.calls.load(SeqCst) >= wanted;
            clock.next_wake().filter(|_| !done).inspect(|next| clock.advance(*next));
            done
        });
    }
}

#[async_trait]
impl Store for Flaky {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        self.call(self.memory.decide(charges)).await
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        self.call(self.memory.amend(amendment)).await
    }
}

/// Has the store fail once in the background of a limiter that holds a slot, under a hook that then panics and under
/// one that then blocks, and calls `check` when the store is back.
fn after_a_failure(terms: &str, check: impl Fn(&Limiter, &Flaky, &ManualClock)) {
    for blocks in [false, true] {
        let (clock, (unblock, blocked), heard) =
            (ManualClock::new(), mpsc::channel::<()>(), Arc::new(AtomicBool::new(false)));
        let (store, blocked, told) = (Flaky::new(&clock), Mutex::new(blocked), heard.clone());
        let builder = Limiter::builder(terms).name("hooks").store(store.clone()).clock(clock.clone());
        let limiter = builder.on_event(move |event| {
            if let Event::StoreError { .. } = event {
                told.store(true, SeqCst);
                assert!(blocks, "the hook's own fault");
                let _ends_with_the_test = blocked.lock().unwrap().recv();
            }
        });
        let limiter = limiter.build().unwrap();
        let permit = limiter.acquire(()).blocking().unwrap();
        store.await_calls(&clock, 1);
        store.down.store(true, SeqCst);
        store.await_calls(&clock, 2);
        store.down.store(false, SeqCst);
        wait_until("the hook hears of it", || heard.load(SeqCst));
        check(&limiter, &store, &clock);
        drop((unblock, permit));
    }
}

#[test]
fn slots_are_still_renewed() {
    after_a_failure("1 concurrent; nodes 1", |limiter, store, clock| {
        store.await_calls(clock, 20);
        assert_eq!(limiter.acquire(()).blocking().unwrap_err().reason(), Reason::Busy);
    });
}

#[test]
fn the_heartbeat_goes_on() {
    after_a_failure("9/s", |_, store, clock| {
        // The first calls may be those of the recovery.
        store.await_calls(clock, 4);
        let before = clock.time();
        store.await_calls(clock, 8);
        assert!(clock.time() >= before + secs(5));
    });
}

#[test]
fn timers_go_on() {
    after_a_failure("9/s", |_, _, _| {
        let limiter = Limiter::new("1/20ms").unwrap();
        assert!((0..3).all(|_| limiter.check(()).wait_at_most(ms(30_000)).blocking().is_ok()));
    });
}
