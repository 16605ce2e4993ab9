//! The breaker, the adaptive counts and the vendor's allowances of one key.

use throttlex_core::adaptive::Controller;
use throttlex_core::breaker::{Breaker, BreakerState};
use throttlex_core::table::{self, RowId, RuleId};
use throttlex_core::time::{SECOND, micros};
use throttlex_core::{BreakerSettings, KeyBytes, Limit, Micros, Name};
use throttlex_policy::Limits;

use super::Health;
use super::allowance::{Allowance, MOST_ALLOWANCES};

/// How long an unused key is remembered if nothing is wrong with it.
const IDLE: Micros = 600 * SECOND;
/// How long it is otherwise, after its breaker's `open` time.
const IDLE_AFTER_TROUBLE: Micros = 3_600 * SECOND;
/// How many adaptive limits a key keeps besides those of its latest request: other tiers', or its own
/// earlier ones.
const SPARE_LIMITS: usize = 7;

/// A rule's breaker settings, numbered so that those of a later reload can be told from earlier ones.
#[derive(Clone, Copy)]
pub(crate) struct BreakerVersion {
    pub(super) settings: BreakerSettings,
    pub(super) number: u64,
}

pub(super) struct Entry {
    pub(super) row: RowId,
    pub(super) health: Box<KeyHealth>,
}

pub(super) struct KeyHealth {
    key: KeyBytes,
    /// Tells it from an earlier health of the same key, which a reset has removed.
    serial: u64,
    /// The requests under way.
    pub(super) held: u64,
    used: Micros,
    /// With the number of its version.
    breaker: Option<(u64, Breaker)>,
    /// The breaker's state as the event hook knows it.
    reported: BreakerState,
    adaptive: Vec<AdaptiveLimit>,
    /// They keep their places, by which a pass knows them.
    pub(super) allowances: Vec<Allowance>,
}

struct AdaptiveLimit {
    controller: Controller,
    /// The count as the event hook knows it.
    reported: u64,
    used: Micros,
}

/// The changes that have not been reported to the event hook yet.
pub(super) struct Changes {
    pub(super) breaker: Option<BreakerState>,
    /// Each limit with its old and its new count.
    pub(super) counts: Vec<(Limit, u64, u64)>,
}

impl Entry {
    pub(super) fn new(row: RowId, health: KeyHealth) -> Self {
        Self { row, health: Box::new(health) }
    }
}

impl table::Entry for Entry {
    type Shared = ();

    const CANDIDATES: usize = 32;

    #[inline]
    fn key(&self, (): &()) -> [u64; 2] {
        self.row.key
    }

    fn rule(&self, (): &()) -> RuleId {
        self.row.rule
    }

    #[inline]
    fn heap_bytes(&self, (): &()) -> usize {
        self.health.bytes()
    }

    fn is_idle(&self, (): &(), now: Micros) -> bool {
        let (health, unused) = (&self.health, now.saturating_sub(self.health.used));
        let open = health.breaker.as_ref().map_or(0, |(_, breaker)| micros(breaker.settings().open));
        let outlived =
            unused >= open + IDLE_AFTER_TROUBLE && health.adaptive.iter().all(|limit| limit.is_idle(now));
        health.held == 0
            && unused >= IDLE
            && (outlived || !health.has_had_trouble())
            && !health.is_held_back(now)
    }

    /// Keys that have had only successes go first, and then those that were used longest ago. One with an open
    /// breaker stays, so a flood of keys closes none.
    fn eviction_priority(&self, (): &(), now: Micros) -> Option<u64> {
        let health = &self.health;
        let may_go = health.held == 0 && health.state() == BreakerState::Closed;
        may_go.then(|| if health.has_had_trouble() || health.is_held_back(now) { 1 + health.used } else { 0 })
    }
}

impl KeyHealth {
    pub(super) fn new(key: KeyBytes, serial: u64, now: Micros) -> Self {
        Self {
            key,
            serial,
            held: 0,
            used: now,
            breaker: None,
            reported: BreakerState::Closed,
            adaptive: Vec::new(),
            allowances: Vec::new(),
        }
    }

    pub(super) fn serial(&self) -> u64 {
        self.serial
    }

    /// Marks it as used, and gives it the breaker and the controllers that it lacks.
    #[inline]
    pub(super) fn prepare(&mut self, version: Option<&BreakerVersion>, limits: &Limits, now: Micros) {
        self.used = now;
        match version {
            Some(version) if self.breaker.as_ref().is_some_and(|(own, _)| *own >= version.number) => {}
            version => self.breaker = version.map(|version| (version.number, Breaker::new(version.settings))),
        }
        if limits.adapts() || !self.adaptive.is_empty() {
            self.prepare_adaptive(limits, now);
        }
    }

    /// Its breaker, if that is of this version. A request that a reload has overtaken finds none.
    #[inline]
    pub(super) fn breaker(&mut self, version: Option<&BreakerVersion>) -> Option<&mut Breaker> {
        let (number, breaker) = self.breaker.as_mut()?;
        (*number == version?.number).then_some(breaker)
    }

    pub(super) fn controller(&mut self, limit: &Limit) -> Option<&mut Controller> {
        Some(&mut self.adaptive_limit(limit)?.controller)
    }

    /// The place of a cost's allowance, which is new unless it has one. `None` if there are too many.
    pub(super) fn allowance(&mut self, cost_name: Option<Name>) -> Option<usize> {
        let known = self.allowances.iter().position(|allowance| allowance.cost_name == cost_name);
        known.or_else(|| {
            (self.allowances.len() < MOST_ALLOWANCES).then(|| {
                self.allowances.reserve_exact(1);
                self.allowances.push(Allowance::new(cost_name));
                self.allowances.len() - 1
            })
        })
    }

    pub(super) fn limits(&self) -> Vec<Limit> {
        self.adaptive.iter().map(|limit| *limit.controller.limit()).collect()
    }

    /// How it stands under these adaptive `limits`.
    pub(super) fn report(
        &mut self,
        version: Option<&BreakerVersion>,
        limits: impl Iterator<Item = Limit>,
        now: Micros,
    ) -> Health {
        let state = self.breaker(version).map(|breaker| breaker.state());
        let counts = limits
            .map(|limit| (limit, self.controller(&limit).map_or(limit.count, |it| it.advance(now))))
            .collect();
        Health { key: self.key, breaker: version.map(|_| state.unwrap_or_default()), counts }
    }

    /// Keeps it in its table until [`release`](Self::release), and gives its serial number.
    pub(super) fn hold(&mut self) -> u64 {
        self.held += 1;
        self.serial
    }

    pub(super) fn release(&mut self, now: Micros) {
        self.held -= 1;
        self.used = self.used.max(now);
    }

    /// What has changed since this was last called, if anything has.
    #[inline]
    pub(super) fn changes(&mut self) -> Option<Box<Changes>> {
        let is_reported = |limit: &AdaptiveLimit| limit.controller.count() == limit.reported;
        if self.state() == self.reported && self.adaptive.iter().all(is_reported) {
            None
        } else {
            Some(self.take_changes())
        }
    }

    #[cold]
    fn take_changes(&mut self) -> Box<Changes> {
        let state = self.state();
        let (breaker, mut counts) =
            ((std::mem::replace(&mut self.reported, state) != state).then_some(state), Vec::new());
        for AdaptiveLimit { controller, reported, .. } in &mut self.adaptive {
            if controller.count() != *reported {
                counts.push((
                    *controller.limit(),
                    std::mem::replace(reported, controller.count()),
                    controller.count(),
                ));
            }
        }
        Box::new(Changes { breaker, counts })
    }

    /// What changes when it is forgotten.
    pub(super) fn undone(&self) -> Changes {
        let counts =
            self.adaptive.iter().map(|it| (*it.controller.limit(), it.reported, it.controller.limit().count));
        Changes {
            breaker: (self.reported != BreakerState::Closed).then_some(BreakerState::Closed),
            counts: counts.filter(|(_, old, new)| old != new).collect(),
        }
    }

    /// The most that it allocates as it stands, in a box.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        let history = self.breaker.as_ref().map_or(0, |(_, breaker)| breaker.settings().window as usize / 4);
        let adaptive =
            self.adaptive.iter().map(|limit| size_of::<AdaptiveLimit>() + limit.controller.heap_bytes());
        size_of::<Self>() + history + adaptive.sum::<usize>() + self.allowances.len() * size_of::<Allowance>()
    }

    fn prepare_adaptive(&mut self, limits: &Limits, now: Micros) {
        for limit in limits.iter().filter(|limit| limit.adaptive.is_some()) {
            if let Some(known) = self.adaptive_limit(limit) {
                known.used = now;
            } else if let Some(controller) = Controller::new(limit, now) {
                self.adaptive.reserve_exact(1);
                self.adaptive.push(AdaptiveLimit { controller, reported: limit.count, used: now });
            }
        }
        let wanted = limits.entries().len();
        if self.adaptive.len() > wanted {
            self.adaptive.retain(|known| !known.is_idle(now));
        }
        if self.adaptive.len() > wanted + SPARE_LIMITS {
            let is_spare =
                |known: &AdaptiveLimit| limits.iter().all(|limit| limit != known.controller.limit());
            self.adaptive.sort_by_key(|known| (is_spare(known), now.saturating_sub(known.used)));
            self.adaptive.truncate(wanted + SPARE_LIMITS);
        }
    }

    fn is_held_back(&self, now: Micros) -> bool {
        self.allowances.iter().any(|allowance| allowance.is_in_force(now))
    }

    /// Whether it remembers a failure, or has a count that has moved.
    fn has_had_trouble(&self) -> bool {
        self.breaker.as_ref().is_some_and(|(_, breaker)| !breaker.is_healthy())
            || self.adaptive.iter().any(|known| known.controller.count() != known.controller.limit().count)
    }

    #[inline]
    fn state(&self) -> BreakerState {
        self.breaker.as_ref().map_or(BreakerState::Closed, |(_, breaker)| breaker.state())
    }

    fn adaptive_limit(&mut self, limit: &Limit) -> Option<&mut AdaptiveLimit> {
        limit.adaptive?;
        self.adaptive.iter_mut().find(|known| known.controller.limit() == limit)
    }
}

impl AdaptiveLimit {
    /// A limit with a long period can leave a busy key with nothing to ask for most of it.
    fn is_idle(&self, now: Micros) -> bool {
        now.saturating_sub(self.used) >= IDLE_AFTER_TROUBLE.max(2 * self.controller.lag())
    }
}

impl Changes {
    /// Whether a waiter may now pass sooner than it was told.
    pub(super) fn makes_room(&self) -> bool {
        self.breaker.is_some() || self.counts.iter().any(|(_, old, new)| new > old)
    }
}
