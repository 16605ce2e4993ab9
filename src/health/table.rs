//! Where requests meet their keys' breakers and adaptive counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use throttlex_core::breaker::{BreakerState, Pass};
use throttlex_core::table::{Budget, RowId, RuleId, Table};
use throttlex_core::{BreakerSettings, Fit, KeyBytes, Limit, LimitCheck, Micros, Name, Quota, Reason};
use throttlex_policy::Limits;

use super::allowance::{MOST_ALLOWANCES, Reading, Sent};
use super::key_health::{BreakerVersion, Changes, Entry, KeyHealth};
use super::report::Health;
use crate::decision::Verb;
use crate::event::Event;
use crate::runtime::Runtime;

pub(crate) struct HealthTable {
    runtime: Arc<Runtime>,
    /// Made when a rule first needs it, with the share of this weight.
    table: OnceLock<Table<Entry>>,
    budget: (Budget, usize),
    /// The last number that was given to a breaker's settings or a key's health.
    serial: AtomicU64,
}

/// A key under a rule.
pub(crate) struct Target<'a> {
    pub(crate) rule: Name,
    pub(crate) key: &'a KeyBytes,
    pub(crate) row: RowId,
    pub(crate) breaker: Option<&'a BreakerVersion>,
    pub(crate) follows_vendor: bool,
}

/// Keeps a key's health in the table until it is handed back, to [`decided`](HealthTable::decided),
/// [`record`](HealthTable::record) or [`cancel`](HealthTable::cancel).
#[derive(Clone, Copy)]
pub(crate) struct HealthPass {
    /// Which health of the key gave it. After a reset the key has another.
    serial: u64,
    breaker: Option<Pass>,
    pub(crate) admitted: Micros,
    /// What had been spent of each of the key's allowances, this request included.
    spent: [u64; MOST_ALLOWANCES],
}

impl HealthTable {
    pub(crate) fn new(runtime: &Arc<Runtime>, budget: Budget, weight: usize) -> Self {
        Self {
            runtime: runtime.clone(),
            table: OnceLock::new(),
            budget: (budget, weight),
            serial: AtomicU64::new(0),
        }
    }

    pub(crate) fn claim_budget(&self) {
        self.table().share().claim();
    }

    /// A rule's breaker settings. Keys keep their breakers only if those are the `previous` ones.
    pub(crate) fn version(
        &self,
        settings: BreakerSettings,
        previous: Option<BreakerVersion>,
    ) -> BreakerVersion {
        let new = || BreakerVersion { settings, number: self.serial.fetch_add(1, Relaxed) };
        previous.filter(|previous| previous.settings == settings).unwrap_or_else(new)
    }

    /// Puts the adapted counts into `checks`, which match `limits`, and asks the key's breaker.
    ///
    /// Only a request for a permit can teach anything, so only that makes state for a new key. An error is
    /// the reason to deny, and the wait if one is known.
    pub(crate) fn enter(
        &self,
        target: &Target<'_>,
        limits: &Limits,
        checks: &mut [LimitCheck],
        verb: Verb,
    ) -> Result<Option<HealthPass>, (Reason, Micros)> {
        let (table, now) = (self.table(), self.runtime.now());
        let present = |checks: &mut [LimitCheck], count: &mut dyn FnMut(&Limit) -> u64| {
            for (limit, LimitCheck { charge, .. }) in
                limits.iter().zip(checks).filter(|(limit, _)| limit.adaptive.is_some())
            {
                if let Some(adapted) = presented(limit, count(limit), charge.cost) {
                    *charge = charge.with_quota(adapted.with_calendar_of(&charge.quota));
                }
            }
        };
        let hash = table.hash(&target.row);
        let mut shard = table.lock(table.shard_of(hash));
        let mut found = shard.find(&target.row, hash, |_, _| true);
        if found.is_none() && verb == Verb::Acquire {
            let mut entry = self.new_entry(target, now);
            entry.health.prepare(target.breaker, limits, now);
            let room = table.room(&target.row, hash, now);
            found = shard.make_room(&room, entry.health.bytes(), true).then(|| shard.insert(&room, entry));
        }
        let entered = found.map(|index| {
            shard.update(index, |Entry { health, .. }| {
                if verb != Verb::Peek {
                    health.prepare(target.breaker, limits, now);
                }
                let mut pause = 0;
                if limits.adapts() {
                    present(checks, &mut |limit| {
                        let Some(controller) = health.controller(limit) else { return limit.count };
                        let count = controller.advance(now);
                        pause = pause.max(controller.pause(now));
                        count
                    });
                }
                if target.follows_vendor {
                    let names = limits.iter().map(Limit::cost_name);
                    std::iter::once(None).chain(names).for_each(|name| _ = health.allowance(name));
                    let pauses = health.allowances.iter().map(|it| it.pause(it.cost(limits, checks), now));
                    pause = pauses.fold(pause, Micros::max);
                }
                let breaker = match health.breaker(target.breaker) {
                    None => Ok(None),
                    Some(breaker) if verb == Verb::Acquire && pause == 0 => breaker.admit(now).map(Some),
                    Some(breaker) => breaker.peek(now).map(|()| None),
                };
                let pass = match breaker {
                    Err(wait) => Err((Reason::BreakerOpen, wait)),
                    Ok(_) if pause > 0 => Err((Reason::Limited, pause)),
                    Ok(_) if verb == Verb::Peek => Ok(None),
                    Ok(breaker) => {
                        health.allowances.iter_mut().for_each(|it| it.reserve(it.cost(limits, checks), now));
                        Ok(Some(HealthPass {
                            serial: health.hold(),
                            breaker,
                            admitted: now,
                            spent: Default::default(),
                        }))
                    }
                };
                (pass, (verb != Verb::Peek).then(|| health.changes()).flatten())
            })
        });
        let evicted = std::mem::take(&mut shard.evicted);
        drop(shard);
        table.sweep(now);
        self.runtime.emit_evictions(evicted);
        let Some((pass, changes)) = entered else {
            present(checks, &mut |limit| limit.count);
            return if verb == Verb::Acquire { Err((Reason::StoreUnavailable, 0)) } else { Ok(None) };
        };
        changes.inspect(|changes| self.emit(target, changes));
        pass
    }

    /// Records whether the request was admitted or else its key banned. Gives the pass back if a permit has to keep
    /// it for an outcome.
    pub(crate) fn decided(
        &self,
        target: &Target<'_>,
        pass: HealthPass,
        (limits, checks): (&Limits, &[LimitCheck]),
        (admitted, banned): (bool, bool),
        verb: Verb,
    ) -> Option<HealthPass> {
        let keeps = admitted && verb == Verb::Acquire;
        if keeps && !limits.adapts() && !target.follows_vendor {
            return Some(pass);
        }
        let (now, mut spent) = (self.runtime.now(), pass.spent);
        self.visit(target, pass, |health| {
            for (allowance, spent) in health.allowances.iter_mut().zip(&mut spent) {
                allowance.decided(allowance.cost(limits, checks), admitted);
                *spent = allowance.spent;
            }
            for (limit, LimitCheck { outcome, .. }) in limits.iter().zip(checks) {
                let Some(controller) = health.controller(limit) else { continue };
                match outcome.fit {
                    _ if admitted => {
                        controller.admitted(now);
                        controller.charged(outcome.taken, now);
                    }
                    _ if banned => {}
                    Fit::After(wait) => controller.denied(Some(wait), now),
                    Fit::Busy => controller.denied(None, now),
                    Fit::Now | Fit::Never => {}
                }
            }
            // This wakes nobody: the first waiter would wake itself, and spin on the limit that denied it.
            if !keeps {
                cancel(target, health, pass);
            }
        });
        keeps.then_some(HealthPass { admitted: now, spent, ..pass })
    }

    /// Records how a permit's work went, under `limits` if any of them adapts. Says whether a waiter may now pass
    /// sooner than it was told.
    pub(crate) fn record(
        &self,
        target: &Target<'_>,
        pass: HealthPass,
        limits: Option<&Limits>,
        failed: bool,
    ) -> bool {
        let now = self.runtime.now();
        let changes = self.visit(target, pass, |health| {
            for limit in limits.into_iter().flat_map(Limits::iter) {
                health.controller(limit).into_iter().for_each(|it| it.record(pass.admitted, failed, now));
            }
            health.release(now);
            if let Some((breaker, pass)) = health.breaker(target.breaker).zip(pass.breaker) {
                breaker.record(pass, failed, now);
            }
            health.changes()
        });
        let changes = changes.flatten();
        let makes_room = changes.as_ref().is_some_and(|changes| changes.makes_room());
        changes.inspect(|changes| self.emit(target, changes));
        makes_room
    }

    /// Takes in what a vendor has said, in its response to the request with this `pass` if that is known.
    pub(crate) fn observe(
        &self,
        target: &Target<'_>,
        cost_name: Option<Name>,
        reading: &Reading,
        pass: Option<HealthPass>,
    ) {
        let (table, now) = (self.table(), self.runtime.now());
        let hash = table.hash(&target.row);
        let mut shard = table.lock(table.shard_of(hash));
        let found = shard.find(&target.row, hash, |_, _| true).or_else(|| {
            let (entry, room) = (self.new_entry(target, now), table.room(&target.row, hash, now));
            shard.make_room(&room, entry.health.bytes(), true).then(|| shard.insert(&room, entry))
        });
        if let Some(index) = found {
            shard.update(index, |Entry { health, .. }| {
                let Some(place) = health.allowance(cost_name) else { return };
                let pass = pass.filter(|pass| pass.serial == health.serial());
                let sent = pass.map(|pass| Sent { at: pass.admitted, spent: pass.spent[place] });
                health.allowances[place].observe(reading, sent, health.held, now);
            });
        }
        let evicted = std::mem::take(&mut shard.evicted);
        drop(shard);
        self.runtime.emit_evictions(evicted);
    }

    /// Records that a request has gone well, and that its response says nothing of what is left.
    #[cfg(any(feature = "tower", feature = "reqwest"))]
    pub(crate) fn observe_nothing(&self, target: &Target<'_>, pass: HealthPass) {
        self.visit(target, pass, |health| health.allowances.iter_mut().for_each(|it| it.observe_nothing()));
    }

    /// What was left of a cost after the key's last correction, unless that came before `admitted`.
    pub(crate) fn corrected_since(
        &self,
        target: &Target<'_>,
        cost_name: Option<Name>,
        admitted: Micros,
    ) -> Option<u64> {
        self.table().with(&target.row, |Entry { health, .. }| {
            health.allowances.iter().find(|it| it.cost_name == cost_name)?.corrected_since(admitted)
        })?
    }

    /// Ends a pass with no outcome, and says whether that may have freed a probe's slot.
    pub(crate) fn cancel(&self, target: &Target<'_>, pass: HealthPass) -> bool {
        self.visit(target, pass, |health| cancel(target, health, pass)) == Some(true)
    }

    /// Forgets a key. The outcomes of its live permits are ignored.
    pub(crate) fn reset(&self, target: &Target<'_>) {
        let removed = self.table.get().and_then(|table| table.remove(&target.row));
        removed.inspect(|entry| self.emit(target, &entry.health.undone()));
    }

    /// How a key stands under `limits`.
    pub(crate) fn of_key(&self, target: &Target<'_>, limits: &Limits) -> Health {
        let now = self.runtime.now();
        let read = |health: &mut KeyHealth| {
            health.report(
                target.breaker,
                limits.iter().filter(|limit| limit.adaptive.is_some()).copied(),
                now,
            )
        };
        let known =
            self.table.get().and_then(|table| table.with(&target.row, |entry| read(&mut entry.health)));
        known.unwrap_or_else(|| read(&mut KeyHealth::new(*target.key, 0, now)))
    }

    /// How every key of a rule that has state stands. It holds up the keys of one shard at a time.
    pub(crate) fn of_rule(&self, rule: RuleId, breaker: Option<&BreakerVersion>) -> Vec<Health> {
        let (mut all, now) = (Vec::new(), self.runtime.now());
        for mut shard in self.table.get().into_iter().flat_map(Table::shards) {
            for index in shard.indexes().collect::<Vec<usize>>() {
                shard.update(index, |Entry { row, health }| {
                    if row.rule == rule {
                        all.push(health.report(breaker, health.limits().into_iter(), now));
                    }
                });
            }
        }
        all
    }

    fn new_entry(&self, target: &Target<'_>, now: Micros) -> Entry {
        Entry::new(target.row, KeyHealth::new(*target.key, self.serial.fetch_add(1, Relaxed), now))
    }

    fn table(&self) -> &Table<Entry> {
        self.table.get_or_init(|| Table::new(self.budget.0.share(self.budget.1)))
    }

    /// Runs `visit` on the health that gave `pass`, unless that has been reset.
    #[inline]
    fn visit<T>(
        &self,
        target: &Target<'_>,
        pass: HealthPass,
        visit: impl FnOnce(&mut KeyHealth) -> T,
    ) -> Option<T> {
        let visit =
            |Entry { health, .. }: &mut Entry| (health.serial() == pass.serial).then(|| visit(health));
        self.table().with(&target.row, visit).flatten()
    }

    #[cold]
    fn emit(&self, target: &Target<'_>, changes: &Changes) {
        let (rule, key) = (target.rule.as_str(), target.key);
        if let Some(state) = changes.breaker {
            self.runtime.emit(Event::Breaker { rule, key, state });
        }
        for (limit, _, count) in &changes.counts {
            self.runtime.emit(Event::Adapted { rule, key, limit, count: *count });
        }
    }
}

fn cancel(target: &Target<'_>, health: &mut KeyHealth, pass: HealthPass) -> bool {
    health.release(pass.admitted);
    health.breaker(target.breaker).zip(pass.breaker).is_some_and(|(breaker, pass)| {
        breaker.cancel(pass);
        breaker.state() == BreakerState::HalfOpen
    })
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
