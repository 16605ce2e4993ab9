//! Where requests meet a rule's breakers and adaptive counts.

use std::sync::{Arc, OnceLock};

use throttlex_core::{BreakerSettings, KeyBytes, Limit, Micros, Part, Quota, Reason};
use throttlex_policy::Limits;

use super::entry::{Call, Entry};
use super::health::Health;
use super::table::{Full, Table};
use super::watch::{Changes, Edition, Watch};
use crate::engine::{Rule, Verb};
use crate::event::Event;

/// The breakers and adaptive counts of one rule. Every rule has one, so an unused one costs next to nothing.
pub(crate) struct Guard {
    breaker: Option<Edition>,
    /// The number of the latest edition, which outlives a reload that drops the breaker.
    editions: u64,
    /// Shared with the rules of the same name before and after a reload.
    table: Arc<OnceLock<Table>>,
}

impl Guard {
    /// `previous` belongs to the rule of the same name that a reload replaces.
    pub(crate) fn new(breaker: Option<BreakerSettings>, previous: Option<&Self>) -> Self {
        let editions = previous.map_or(0, |previous| {
            previous.editions + u64::from(previous.breaker.map(|edition| edition.settings) != breaker)
        });
        Self {
            breaker: breaker.map(|settings| Edition { settings, number: editions }),
            editions,
            table: previous.map(|previous| previous.table.clone()).unwrap_or_default(),
        }
    }

    /// Whether requests under `limits` have to [enter](Self::enter).
    #[inline]
    pub(crate) fn watches(&self, limits: &Limits) -> bool {
        self.breaker.is_some() || limits.entries().iter().any(|(limit, _)| limit.adaptive.is_some())
    }

    /// Puts the adapted counts into `part`, whose charges match `limits`, and asks the key's breaker.
    ///
    /// Only a request for a permit can teach anything, so only that makes state for a new key. An error is
    /// the reason to deny, and the wait if one is known.
    pub(crate) fn enter(
        &self,
        rule: &Arc<Rule>,
        limits: &Limits,
        part: &mut Part,
        verb: Verb,
    ) -> Result<Option<Entry>, (Reason, Micros)> {
        let (key, now, mut changes) = (part.key, rule.context.now(), Changes::default());
        for (limit, charge) in limits.iter().zip(&mut part.charges) {
            charge.quota = presented(limit, limit.count, charge.cost).unwrap_or(charge.quota);
        }
        let visit = |watch: &mut Watch| {
            if verb != Verb::Peek {
                watch.equip(self.breaker, limits, now);
            }
            let mut pause = 0;
            for (limit, charge) in limits.iter().zip(&mut part.charges) {
                if let Some(controller) = watch.controller(limit) {
                    charge.quota =
                        presented(limit, controller.advance(now), charge.cost).unwrap_or(charge.quota);
                    pause = pause.max(controller.pause(now));
                }
            }
            let pass = match watch.breaker(self.breaker) {
                None => Ok(None),
                Some(breaker) if verb == Verb::Acquire && pause == 0 => breaker.admit(now).map(Some),
                Some(breaker) => breaker.peek(now).map(|()| None),
            };
            let pass = match pass {
                Ok(_) if pause > 0 => Err((Reason::Limited, pause)),
                pass => pass.map_err(|wait| (Reason::BreakerOpen, wait)),
            };
            if verb == Verb::Peek {
                return pass.map(|_| None);
            }
            changes = watch.changes();
            pass.map(|pass| Some(Call { watch: watch.hold(), pass, admitted: now }))
        };
        let entered = if verb == Verb::Acquire {
            let table = self.table.get_or_init(|| Table::new(rule.context.budget));
            let (entered, keys) = table.visit_or_insert(&key, now, visit);
            if keys > 0 {
                rule.context.emit(Event::Evicted { keys });
            }
            entered.map_err(|Full| (Reason::StoreUnavailable, 0))?
        } else {
            self.visit(&key, visit).unwrap_or(Ok(None))
        };
        // The entry comes first, so that a hook which panics leaves no probe behind.
        let entry = entered.map(|call| call.map(|call| Entry::new(rule, key, limits, call)));
        changes.tell(rule, &key);
        entry
    }

    /// Forgets a key. The outcomes of its live permits are ignored.
    pub(crate) fn reset(&self, rule: &Rule, key: &KeyBytes) {
        if let Some(watch) = self.table.get().and_then(|table| table.remove(key)) {
            watch.undone().tell(rule, key);
        }
    }

    /// How a key stands under `limits`.
    pub(crate) fn health(&self, key: KeyBytes, limits: &Limits, now: Micros) -> Health {
        let adaptive = || limits.iter().filter(|limit| limit.adaptive.is_some()).copied();
        let known = self.visit(&key, |watch| self.read(key, watch, adaptive(), now));
        known.unwrap_or_else(|| self.read(key, &mut Watch::new(0, now), adaptive(), now))
    }

    /// How every key that has state stands.
    pub(crate) fn health_by_key(&self, now: Micros) -> Vec<Health> {
        let mut all = Vec::new();
        if let Some(table) = self.table.get() {
            table.for_each(|key, watch| {
                let limits: Vec<Limit> = watch.limits().collect();
                all.push(self.read(*key, watch, limits.into_iter(), now));
            });
        }
        all
    }

    pub(super) fn visit<T>(&self, key: &KeyBytes, visit: impl FnOnce(&mut Watch) -> T) -> Option<T> {
        self.table.get()?.visit(key, visit)
    }

    pub(super) fn edition(&self) -> Option<Edition> {
        self.breaker
    }

    fn read(
        &self,
        key: KeyBytes,
        watch: &mut Watch,
        limits: impl Iterator<Item = Limit>,
        now: Micros,
    ) -> Health {
        let state = watch.breaker(self.breaker).map(|breaker| breaker.state());
        let counts = limits.map(|limit| (limit, watch.count(&limit, now).unwrap_or(limit.count))).collect();
        Health { key, breaker: self.breaker.map(|_| state.unwrap_or_default()), counts }
    }
}

/// The numbers that the store gets for an adaptive limit at `count`.
///
/// A cost above the count, but within the upper bound, has to pass some time, or nothing could teach the
/// count to rise. So for that request the limit holds just that much: it passes once nothing else is in use.
/// A bucket still drains at the adapted rate, and a written burst stays as it is.
fn presented(limit: &Limit, count: u64, cost: u64) -> Option<Quota> {
    let high = limit.adaptive?.high;
    let mut adapted = *limit;
    (adapted.count, adapted.adaptive) = (count, None);
    if cost <= count || limit.burst.is_some() {
        return adapted.quota().ok();
    }
    let room = cost.min(high);
    adapted.burst(room).quota().ok().or_else(|| {
        adapted.count = room;
        adapted.quota().ok()
    })
}
