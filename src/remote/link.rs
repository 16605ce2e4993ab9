//! Calls to a remote store: timed, counted by its circuit breakers, and reported when they fail.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use futures::TryFutureExt;
use parking_lot::Mutex;
use throttlex_core::breaker::BreakerState;
use throttlex_core::time::{SECOND, micros};
use throttlex_core::{
    Action, Amendment, BreakerSettings, Charges, Clock, Few, KeyBytes, LimitCheck, Micros, Mode, Name, Page,
    Part, Place, Receipt, Scope, Silence, Store, StoreError, Verdict,
};
use throttlex_policy::{Error, Limits, StoreSettings};

use super::node::{BreakerPass, Node};
use super::probe;
use super::round_trip::FIRST_TIMEOUT;
use crate::event::Event;
use crate::runtime::Runtime;
use crate::telemetry::log;

/// For one page of keys, which no request waits for.
const LIST_TIMEOUT: Micros = 10 * SECOND;
const DEFAULT_BREAKER: BreakerSettings = BreakerSettings::new(50, 10).open(Duration::from_secs(1));
const NO_CALENDARS: &str = "the store has no windows with a time zone, an anchor or a calendar year";
/// No policy can give a rule this name.
const OWN_RULE: &str = "-nodes";

/// What a store has made of this process, which only ever rises from 0.
const REFUSED: u8 = 1;
const ACCEPTED: u8 = 2;

pub(crate) struct Link {
    pub(crate) runtime: Arc<Runtime>,
    /// Of the heartbeat and of probes.
    pub(super) own_scope: Scope,
    name: Name,
    store: Arc<dyn Store>,
    /// 0 unless one is written.
    timeout: AtomicU64,
    acceptance: AtomicU8,
    /// Also held while a node is added.
    breaker: Mutex<BreakerSettings>,
    /// Node 0, which is the only one unless the store is a cluster.
    first: Node,
    others: boxcar::Vec<(u32, Node)>,
}

/// One decision that a node's breaker has let through. Dropping it unfinished gives no outcome.
pub(crate) struct StoreCall {
    link: Arc<Link>,
    node: u32,
    pub(crate) sent: Micros,
    /// `None` once its outcome has been counted.
    pass: Option<BreakerPass>,
}

impl Link {
    pub(super) fn new(runtime: &Arc<Runtime>, name: Name, store: Arc<dyn Store>) -> Self {
        Self {
            runtime: runtime.clone(),
            own_scope: Scope::new(runtime.name, Name::new(OWN_RULE)),
            name,
            store,
            timeout: AtomicU64::new(0),
            acceptance: AtomicU8::new(0),
            breaker: Mutex::new(DEFAULT_BREAKER),
            first: Node::new(DEFAULT_BREAKER),
            others: boxcar::Vec::new(),
        }
    }

    /// Sets the timeout and the breaker. A breaker that stays the same keeps its state.
    pub(crate) fn tune(&self, settings: &StoreSettings) {
        self.timeout.store(settings.timeout.map_or(0, |timeout| micros(timeout).max(1)), Relaxed);
        let (mut breaker, wanted) = (self.breaker.lock(), settings.breaker.unwrap_or(DEFAULT_BREAKER));
        if std::mem::replace(&mut *breaker, wanted) != wanted {
            self.first.restart(wanted);
            self.others.iter().for_each(|(_, (_, node))| node.restart(wanted));
        }
    }

    pub(super) fn timeout(&self, node: u32) -> Duration {
        self.timeout_or(|| self.node(node).round_trip.timeout())
    }

    /// Refuses a window with a calendar if the store would take it for a plain one.
    pub(crate) fn accepts(&self, limits: &Limits) -> Result<(), Error> {
        match limits.entries().iter().find(|(_, quota)| quota.has_calendar() && !self.store.has_calendars()) {
            Some((limit, _)) => Err(Error::new(format!("`{limit}`: {NO_CALENDARS}"))),
            None => Ok(()),
        }
    }

    /// The same, for limits that have come with a request.
    fn check_calendars(&self, charges: &Charges) -> Result<(), StoreError> {
        let mut all = charges.parts.iter().flat_map(|part| &part.charges);
        if all.any(|charge| charge.quota.has_calendar()) && !self.store.has_calendars() {
            return Err(StoreError::bad_state(NO_CALENDARS));
        }
        Ok(())
    }

    pub(super) fn probe_timeout(&self, node: u32) -> Duration {
        self.timeout_or(|| self.node(node).round_trip.timeout().max(FIRST_TIMEOUT))
    }

    #[inline]
    pub(crate) fn place(&self, scope: &Scope, key: &KeyBytes) -> Place {
        self.store.place(scope, key)
    }

    /// Whether the store has turned this process away, and has never charged anything for it.
    #[inline]
    pub(crate) fn is_refused(&self) -> bool {
        self.acceptance.load(Relaxed) == REFUSED
    }

    /// Whether a node's breaker is known to be open. A caller that `awaits_probe` never offers itself as one.
    #[inline]
    pub(crate) fn is_cut_off(&self, node: u32, now: Micros, awaits_probe: bool) -> bool {
        self.node(node).is_open(now, awaits_probe)
    }

    /// Whether the last call to a key's node was answered. If not, a probe finds out when it is back.
    pub(super) fn is_answering(self: &Arc<Self>, scope: &Scope, key: &KeyBytes) -> bool {
        let node = self.place(scope, key).node;
        let is_failing = self.node(node).is_failing();
        if is_failing {
            self.start_probe(node, scope, key);
        }
        !is_failing
    }

    pub(super) fn has_answering_node(&self) -> bool {
        !self.first.is_failing() || self.others.iter().any(|(_, (_, node))| !node.is_failing())
    }

    /// A call to a node, unless its breaker is open.
    pub(crate) fn call(self: &Arc<Self>, node: u32, now: Micros) -> Option<StoreCall> {
        let (pass, change) = self.node(node).admit(now);
        let call = pass.map(|pass| StoreCall { link: self.clone(), node, sent: now, pass: Some(pass) });
        self.announce(node, change);
        call
    }

    /// Changes a key's state. It goes past the breaker: these calls are few, and one that is left out
    /// leaks a slot or loses a block.
    pub(crate) fn amend(
        self: &Arc<Self>,
        scope: Scope,
        key: KeyBytes,
        action: Action,
    ) -> impl Future<Output = Result<Few<Receipt>, StoreError>> {
        let report = |error: StoreError| {
            self.emit_error(&error);
            error.inner().clone()
        };
        self.amend_quietly(scope, key, action).map_err(report)
    }

    /// As [`amend`](Self::amend), with no event. As an `async fn`, each of the two would hold another copy of `action`.
    pub(super) fn amend_quietly(
        self: &Arc<Self>,
        scope: Scope,
        key: KeyBytes,
        action: Action,
    ) -> impl Future<Output = Result<Few<Receipt>, StoreError>> {
        let node = self.place(&scope, &key).node;
        let amendment = Amendment { scope, key, action, timeout: self.timeout(node) };
        async move {
            let (Amendment { scope, key, timeout, .. }, sent) = (&amendment, self.runtime.now());
            let answer = self.timed(node, scope, *timeout, self.store().amend(&amendment)).await;
            self.observe(node, (scope, key), answer.as_ref().err(), sent);
            answer
        }
    }

    /// Decides something that is no request, and so goes past the breaker.
    pub(crate) async fn ask(self: &Arc<Self>, mode: Mode, parts: Few<Part>) -> Result<Verdict, StoreError> {
        let Some(node) = parts.first().map(|part| self.place(&part.scope, &part.key).node) else {
            return Ok(Verdict::new());
        };
        let charges = Charges { mode, parts, timeout: self.timeout(node) };
        let answer = self.decide(node, &charges, self.runtime.now()).await;
        answer.map_err(|error| error.inner().clone()).inspect_err(|error| self.emit_error(error))
    }

    pub(crate) async fn list(&self, scope: &Scope, cursor: Option<&str>) -> Result<Page, StoreError> {
        let (clock, page) = (&self.runtime.clock, self.store.list(scope, cursor));
        Silence::default().time(clock, LIST_TIMEOUT, u64::MAX, page).await?
    }

    /// Decides with no breaker and no event.
    pub(super) async fn decide(
        self: &Arc<Self>,
        node: u32,
        charges: &Charges,
        sent: Micros,
    ) -> Result<Verdict, StoreError> {
        self.check_calendars(charges)?;
        let mut answer = match self.store.decide_now(charges) {
            Some(answer) => answer,
            None => {
                self.timed(node, &charges.parts[0].scope, charges.timeout, self.store().decide(charges)).await
            }
        };
        // A store that leaves out a ruling must not thereby admit.
        if answer.as_ref().is_ok_and(|verdict| !is_complete(verdict, charges)) {
            answer = Err(StoreError::failed(
                "its verdict lacks a ruling for each part with an outcome for each charge",
            ));
        }
        // A store that may not write still answers a read.
        if self.acceptance.load(Relaxed) != ACCEPTED
            && charges.mode != Mode::Peek
            && answer.iter().flatten().flat_map(|ruling| &ruling.outcomes).any(|outcome| outcome.taken > 0)
        {
            self.acceptance.store(ACCEPTED, Relaxed);
        }
        self.observe(node, (&charges.parts[0].scope, &charges.parts[0].key), answer.as_ref().err(), sent);
        answer
    }

    #[inline]
    pub(super) fn node(&self, id: u32) -> &Node {
        if id == 0 { &self.first } else { self.other_node(id) }
    }

    /// A call through the `Arc`, which is a store too, would box its future a second time.
    fn store(&self) -> &dyn Store {
        &*self.store
    }

    fn other_node(&self, id: u32) -> &Node {
        let known = || self.others.iter().find(|(_, (known, _))| *known == id).map(|(_, (_, node))| node);
        known().unwrap_or_else(|| {
            let settings = self.breaker.lock();
            known().unwrap_or_else(|| &self.others[self.others.push((id, Node::new(*settings)))].1)
        })
    }

    #[inline]
    fn timeout_or(&self, default: impl FnOnce() -> Micros) -> Duration {
        Duration::from_micros(
            Some(self.timeout.load(Relaxed)).filter(|written| *written > 0).unwrap_or_else(default),
        )
    }

    /// Fails a call once its node has answered nobody for the timeout.
    async fn timed<T>(
        &self,
        node: u32,
        scope: &Scope,
        timeout: Duration,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        #[cfg(feature = "metrics")]
        let call = self.runtime.observer.store_call(self.name, &self.runtime.clock, call);
        if self.store.keeps_time() {
            return call.await;
        }
        let silence = &self.node(node).silence;
        let answer = silence.time(&self.runtime.clock, micros(timeout), Silence::BACKLOG, call).await?;
        // Heartbeats would keep a call that is lost waiting, as if it were in a backlog.
        if has_failed(answer.as_ref().err()) == Some(false) && *scope != self.own_scope {
            silence.end(self.runtime.now());
        }
        answer
    }

    /// Takes in how a call for `key` has ended.
    fn observe(
        self: &Arc<Self>,
        id: u32,
        (scope, key): (&Scope, &KeyBytes),
        error: Option<&StoreError>,
        sent: Micros,
    ) {
        let (node, Some(failed)) = (self.node(id), has_failed(error)) else { return };
        if let Some(StoreError::Refused(_)) = error {
            self.acceptance.fetch_max(REFUSED, Relaxed);
        }
        let has_changed = node.set_failing(failed);
        if failed {
            return self.start_probe(id, scope, key);
        }
        node.round_trip.on_reply(sent, self.runtime.now());
        if has_changed {
            log::recovery(&self.runtime, self.name.as_str(), id);
        }
    }

    fn start_probe(self: &Arc<Self>, node: u32, scope: &Scope, key: &KeyBytes) {
        if self.node(node).start_probe() {
            let clock = &self.runtime.clock;
            clock.spawn(probe::run(Arc::downgrade(self), clock.clone(), node, (*scope, *key), clock.now()));
        }
    }

    pub(super) fn emit_error(&self, error: &StoreError) {
        self.runtime.emit(Event::StoreError { store: self.name.as_str(), error: error.inner() });
    }

    fn announce(&self, node: u32, change: Option<BreakerState>) {
        if let Some(state) = change {
            self.runtime.emit(Event::StoreBreaker { store: self.name.as_str(), node, state });
        }
    }
}

impl StoreCall {
    pub(crate) fn timeout(&self) -> Duration {
        self.link.timeout(self.node)
    }

    pub(crate) async fn decide(&mut self, charges: &Charges) -> Result<Verdict, StoreError> {
        let answer = self.link.decide(self.node, charges, self.sent).await;
        let (link, failed) = (&self.link, has_failed(answer.as_ref().err()));
        let change =
            self.pass.take().and_then(|pass| link.node(self.node).record(pass, failed, link.runtime.now()));
        if let Err(error) = &answer {
            link.emit_error(error);
        }
        if change == Some(BreakerState::Open) {
            // Calls that are only slow have started none.
            link.start_probe(self.node, &charges.parts[0].scope, &charges.parts[0].key);
        }
        link.announce(self.node, change);
        answer
    }
}

impl Drop for StoreCall {
    fn drop(&mut self) {
        if let Some(pass) = self.pass {
            self.link.node(self.node).record(pass, None, self.link.runtime.now());
        }
    }
}

/// One rule's checks, as the store contract has them.
pub(crate) fn part(scope: Scope, key: KeyBytes, ban: Option<Micros>, checks: &[LimitCheck]) -> Part {
    Part { scope, key, ban, charges: checks.iter().map(|check| *check.charge).collect() }
}

/// Whether a call that ended with `error`, or none, shows its node to have failed. Overload shows nothing.
fn has_failed(error: Option<&StoreError>) -> Option<bool> {
    match error.map(StoreError::inner) {
        None | Some(StoreError::BadState(_)) => Some(false),
        Some(StoreError::QueueFull | StoreError::Backlog | StoreError::NoRoom) => None,
        Some(_) => Some(true),
    }
}

fn is_complete(verdict: &Verdict, charges: &Charges) -> bool {
    verdict.iter().map(|ruling| ruling.outcomes.len()).eq(charges.parts.iter().map(|part| part.charges.len()))
}
