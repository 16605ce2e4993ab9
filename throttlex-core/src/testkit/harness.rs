//! The store under test: its handles, its clock, and calls whose timeouts and panics become errors.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::{BoxFuture, join_all};

use super::timeline::HORIZON;
use crate::amendment::{Action, Amendment};
use crate::clock::{Clock, ManualClock, SystemClock};
use crate::key_bytes::KeyBytes;
use crate::limit::Limit;
use crate::name::Name;
use crate::request::{Charge, Charges, Few, Mode, Part, Receipt, Scope, Ticket, Verdict};
use crate::store::{Store, StoreError};
use crate::time::{DAY, Micros, SECOND, micros};

const HANDLES: usize = 3;
const THREADS: usize = 4;

/// A call that has not been polled yet.
pub(super) type PendingCall<T> = BoxFuture<'static, Result<T, StoreError>>;

/// Clones share the store and the clock.
#[derive(Clone)]
pub(super) struct Harness {
    clock: ManualClock,
    /// Each with its number, counting from 1 in the order of opening.
    handles: Vec<(usize, Arc<dyn Store>)>,
    timeout: Duration,
    namespace: Ticket,
}

impl Harness {
    /// Opens several handles, and keeps those that share their state with the first.
    pub(super) async fn open<S: Store, F: Future<Output = S>>(
        mut open: impl FnMut(ManualClock) -> F,
        timeout: Duration,
    ) -> Self {
        let clock = ManualClock::at(UNIX_EPOCH + Duration::from_secs(1_000_000_000));
        let mut harness = Self { clock, handles: Vec::new(), timeout, namespace: Ticket::random() };
        for number in 1..=HANDLES {
            harness.handles.push((number, Arc::new(open(harness.clock.clone()).await)));
        }
        // Errors come again in the first timeline, which reports them.
        let _ = harness.block_probe().await;
        for handle in (1..HANDLES).rev() {
            if harness.probe_blocked_for(handle).await == Some(0) {
                harness.handles.remove(handle);
            }
        }
        harness
    }

    /// Whether calls can race between handles.
    pub(super) fn is_shared(&self) -> bool {
        self.handles.len() > 1
    }

    /// Whether the store keeps usage and a block, and neither runs down as the clock moves. A store that loses or
    /// rounds one of them has another fault.
    pub(super) async fn ignores_clock(&self) -> bool {
        let (harness, mut part) = (self.in_new_namespace(), probe());
        part.charges
            .extend(Limit::sliding(1, Duration::from_micros(DAY)).quota().map(|quota| Charge::new(quota, 1)));
        let parts = [part];
        harness.go_to(HORIZON - 2 * DAY);
        let _ = harness.decide(0, Mode::Check, &parts).await;
        let _ = harness.amend(0, parts[0].scope, parts[0].key, Action::Block(DAY)).await;
        harness.go_to(harness.now() + DAY / 2);
        let verdict = harness.decide(0, Mode::Peek, &parts).await.unwrap_or_default();
        let _ = harness.amend(0, parts[0].scope, parts[0].key, Action::Reset).await;
        verdict.first().is_some_and(|ruling| {
            let usage_left = ruling.outcomes.first().map_or(0, |outcome| outcome.standing.reset_after);
            usage_left.min(ruling.banned_for) > DAY - DAY / 10
        })
    }

    /// The number of the handle whose `turn` it is.
    pub(super) fn handle_number(&self, turn: usize) -> usize {
        self.handles[turn % self.handles.len()].0
    }

    /// The same store, in a namespace where no key has state.
    pub(super) fn in_new_namespace(&self) -> Self {
        Self { namespace: Ticket::random(), ..self.clone() }
    }

    pub(super) fn now(&self) -> Micros {
        self.clock.now()
    }

    /// Sets the clock, unless `time` is past the horizon.
    pub(super) fn go_to(&self, time: Micros) -> bool {
        if time <= HORIZON {
            self.clock.set(UNIX_EPOCH + Duration::from_micros(time));
        }
        time <= HORIZON
    }

    pub(super) fn is_in_process(&self) -> bool {
        self.handles[0].1.as_memory().is_some()
    }

    /// The parts, in the groups that may go in one call.
    pub(super) fn groups(&self, parts: &[Part]) -> Vec<Few<Part>> {
        let mut groups: Vec<(Option<u32>, Few<Part>)> = Vec::new();
        for part in parts {
            let group = self.handles[0].1.place(&self.within(part.scope), &part.key).group;
            match groups.iter_mut().find(|(other, _)| group.is_some() && *other == group) {
                Some((_, members)) => members.push(part.clone()),
                None => groups.push((group, [part.clone()].into_iter().collect())),
            }
        }
        groups.into_iter().map(|(_, members)| members).collect()
    }

    /// A decision on the handle whose `turn` it is. Even turns try [`Store::decide_now`] first.
    pub(super) fn decide(&self, turn: usize, mode: Mode, parts: &[Part]) -> PendingCall<Verdict> {
        let parts = parts.iter().map(|part| Part { scope: self.within(part.scope), ..part.clone() });
        let (store, charges) =
            (self.handle(turn), Charges { mode, parts: parts.collect(), timeout: self.timeout });
        self.with_timeout(async move {
            match turn.is_multiple_of(2).then(|| store.decide_now(&charges)).flatten() {
                Some(answer) => answer,
                None => store.decide(&charges).await,
            }
        })
    }

    pub(super) fn amend(
        &self,
        turn: usize,
        scope: Scope,
        key: KeyBytes,
        action: Action,
    ) -> PendingCall<Few<Receipt>> {
        let amendment = Amendment { scope: self.within(scope), key, action, timeout: self.timeout };
        let store = self.handle(turn);
        self.with_timeout(async move { store.amend(&amendment).await })
    }

    fn block_probe(&self) -> PendingCall<Few<Receipt>> {
        let Part { scope, key, .. } = probe();
        self.amend(0, scope, key, Action::Block(SECOND))
    }

    async fn probe_blocked_for(&self, turn: usize) -> Option<Micros> {
        let verdict = self.decide(turn, Mode::Peek, &[probe()]).await.ok()?;
        Some(verdict.first().map_or(0, |ruling| ruling.banned_for))
    }

    fn handle(&self, turn: usize) -> Arc<dyn Store> {
        self.handles[turn % self.handles.len()].1.clone()
    }

    fn within(&self, scope: Scope) -> Scope {
        Scope::new(Name::new(&format!("testkit-{:014x}{}", self.namespace.0, scope.limiter())), scope.rule())
    }

    fn with_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> PendingCall<T> {
        let timeout = micros(self.timeout);
        Box::pin(async move {
            let call = AssertUnwindSafe(call).catch_unwind();
            let late = SystemClock.sleep_until(SystemClock.now() + timeout).map(|()| None);
            match futures_lite::future::or(call.map(Some), late).await {
                Some(Ok(answer)) => answer,
                Some(Err(_)) => Err(StoreError::failed("it panicked")),
                None => Err(StoreError::Timeout),
            }
        })
    }
}

/// Runs calls at once, on this task or spread over threads, and gives their answers in order.
pub(super) async fn race<T: Send + 'static>(
    mut calls: Vec<PendingCall<T>>,
    threads: bool,
) -> Vec<Result<T, StoreError>> {
    if !threads {
        return join_all(calls).await;
    }
    let (start, share) = (Arc::new(Barrier::new(THREADS)), calls.len().div_ceil(THREADS));
    let runners = (0..THREADS).map(|_| {
        let calls: Vec<_> = calls.drain(..share.min(calls.len())).collect();
        let (start, (sender, answers)) = (start.clone(), oneshot::channel());
        thread::spawn(move || {
            start.wait();
            let _ = sender.send(block_on(join_all(calls)));
        });
        answers
    });
    join_all(runners.collect::<Vec<_>>()).await.into_iter().flatten().flatten().collect()
}

/// The key by which the kit learns how the store is set up.
fn probe() -> Part {
    let scope = Scope::new(Name::new(""), Name::new("probe"));
    Part { scope, key: KeyBytes::UNIT, ban: None, charges: Few::new() }
}
