//! One request's way through a guard.

use std::sync::Arc;

use throttlex_core::breaker::{BreakerState, Pass};
use throttlex_core::{Fit, KeyBytes, Micros, Ruling};
use throttlex_policy::Limits;

use super::watch::Watch;
use crate::engine::{Rule, Verb};

/// Keeps its key's state alive until the request is over. Dropping it gives no outcome, and frees a probe's
/// slot. Boxed, so that rules with no guard do not carry its size.
pub(crate) struct Entry(Box<Inner>);

/// What a watch has to be told again when a call ends.
#[derive(Clone, Copy)]
pub(super) struct Call {
    /// The watch's number. After a reset the key has another.
    pub(super) watch: u64,
    pub(super) pass: Option<Pass>,
    pub(super) admitted: Micros,
}

struct Inner {
    rule: Arc<Rule>,
    key: KeyBytes,
    limits: Limits,
    /// `None` once it has ended.
    call: Option<Call>,
}

impl Entry {
    pub(super) fn new(rule: &Arc<Rule>, key: KeyBytes, limits: &Limits, call: Call) -> Self {
        Self(Box::new(Inner { rule: rule.clone(), key, limits: limits.clone(), call: Some(call) }))
    }

    /// Hears what became of the request. Returns itself if a permit has to keep it for an outcome.
    pub(crate) fn decided(mut self, ruling: &Ruling, admitted: bool, verb: Verb) -> Option<Self> {
        let Inner { rule, key, limits, call } = &mut *self.0;
        let (entered, keeps) = ((*call)?, admitted && verb == Verb::Acquire);
        if keeps && limits.iter().all(|limit| limit.adaptive.is_none()) {
            return Some(self);
        }
        let now = rule.context.now();
        *call = keeps.then_some(Call { admitted: now, ..entered });
        visit(rule, key, entered, |watch| {
            for (limit, outcome) in limits.iter().zip(&ruling.outcomes) {
                let Some(controller) = watch.controller(limit) else { continue };
                match outcome.fit {
                    _ if admitted => {
                        controller.admitted(now);
                        controller.charged(outcome.taken, now);
                    }
                    _ if ruling.banned_for > 0 => {}
                    Fit::After(wait) => controller.denied(Some(wait), now),
                    Fit::Busy => controller.denied(None, now),
                    Fit::Now | Fit::Never => {}
                }
            }
            // This wakes nobody: the first waiter would wake itself, and spin on the limit that denied it.
            if !keeps {
                cancel(rule, watch, entered);
            }
        });
        keeps.then_some(self)
    }

    /// Hears how the permit's work went.
    pub(crate) fn record(mut self, failed: bool) {
        let Inner { rule, key, limits, call } = &mut *self.0;
        let Some(call) = call.take() else { return };
        let now = rule.context.now();
        let ended = visit(rule, key, call, |watch| {
            for limit in limits.iter() {
                watch.controller(limit).into_iter().for_each(|it| it.record(call.admitted, failed, now));
            }
            watch.release(now);
            if let Some((breaker, pass)) = watch.breaker(rule.guard.edition()).zip(call.pass) {
                breaker.record(pass, failed, now);
            }
            watch.changes()
        });
        if let Some(changes) = ended {
            if changes.makes_room() {
                rule.wake(key);
            }
            changes.tell(rule, key);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Inner { rule, key, call, .. } = &mut *self.0;
        if let Some(call) = call.take()
            && visit(rule, key, call, |watch| cancel(rule, watch, call)) == Some(true)
        {
            rule.wake(key);
        }
    }
}

/// Runs `visit` on the watch that admitted `call`, unless that has been reset.
fn visit<T>(rule: &Rule, key: &KeyBytes, call: Call, visit: impl FnOnce(&mut Watch) -> T) -> Option<T> {
    rule.guard.visit(key, |watch| (watch.number() == call.watch).then(|| visit(watch))).flatten()
}

/// Ends a call with no outcome, and says whether that may have freed a probe's slot.
fn cancel(rule: &Rule, watch: &mut Watch, call: Call) -> bool {
    watch.release(call.admitted);
    watch.breaker(rule.guard.edition()).zip(call.pass).is_some_and(|(breaker, pass)| {
        breaker.cancel(pass);
        breaker.state() == BreakerState::HalfOpen
    })
}
