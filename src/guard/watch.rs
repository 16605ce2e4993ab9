//! The breaker and the adaptive counts of one key.

use throttlex_core::adaptive::Controller;
use throttlex_core::breaker::{Breaker, BreakerState};
use throttlex_core::time::{SECOND, micros};
use throttlex_core::{BreakerSettings, KeyBytes, Limit, Micros};
use throttlex_policy::Limits;

use crate::engine::Rule;
use crate::event::Event;

/// How long an unused key is remembered if nothing is wrong with it.
const IDLE: Micros = 600 * SECOND;
/// How long it is otherwise, after its breaker's `open` time.
const IDLE_WITH_NEWS: Micros = 3_600 * SECOND;
/// How many adaptive limits a key keeps besides those of its latest request: other tiers', or its own
/// earlier ones.
const SPARE_DIALS: usize = 7;

/// A rule's breaker settings, numbered so that those of a later reload can be told from earlier ones.
#[derive(Clone, Copy)]
pub(super) struct Edition {
    pub(super) settings: BreakerSettings,
    pub(super) number: u64,
}

pub(super) struct Watch {
    /// Tells it from an earlier watch of the same key, which a reset has removed.
    number: u64,
    /// The requests under way.
    held: u64,
    used: Micros,
    /// With the number of its edition.
    breaker: Option<(u64, Breaker)>,
    /// The breaker's state as the event hook knows it.
    told: BreakerState,
    dials: Vec<Dial>,
}

/// One adaptive limit of a key.
struct Dial {
    controller: Controller,
    /// The count as the event hook knows it.
    told: u64,
    used: Micros,
}

/// What would be lost with a watch, least first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Worth {
    /// Only successes.
    Little,
    /// Failures, or a count that has moved.
    News,
    /// A breaker that is not closed, or a request under way.
    Vital,
}

/// What the event hook has yet to hear.
#[derive(Default)]
pub(super) struct Changes {
    breaker: Option<BreakerState>,
    /// Each limit with its old and its new count.
    counts: Vec<(Limit, u64, u64)>,
}

impl Watch {
    pub(super) fn new(number: u64, now: Micros) -> Self {
        Self { number, held: 0, used: now, breaker: None, told: BreakerState::Closed, dials: Vec::new() }
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// Marks it as used, and gives it the breaker and the controllers that it lacks.
    pub(super) fn equip(&mut self, edition: Option<Edition>, limits: &Limits, now: Micros) {
        self.used = now;
        match edition {
            Some(Edition { settings, number })
                if self.breaker.as_ref().is_none_or(|(old, _)| *old < number) =>
            {
                self.breaker = Some((number, Breaker::new(settings)));
            }
            Some(_) => {}
            None => self.breaker = None,
        }
        for limit in limits.iter().filter(|limit| limit.adaptive.is_some()) {
            if let Some(dial) = self.dial(limit) {
                dial.used = now;
            } else if let Some(controller) = Controller::new(limit, now) {
                self.dials.reserve_exact(1);
                self.dials.push(Dial { controller, told: limit.count, used: now });
            }
        }
        if self.dials.len() > limits.entries().len() {
            self.dials.retain(|dial| !dial.is_idle(now));
        }
        if self.dials.len() > limits.entries().len() + SPARE_DIALS {
            let is_spare = |dial: &Dial| limits.iter().all(|limit| limit != dial.controller.limit());
            self.dials.sort_by_key(|dial| (is_spare(dial), now.saturating_sub(dial.used)));
            self.dials.truncate(limits.entries().len() + SPARE_DIALS);
        }
    }

    /// Its breaker, if that is of this edition. A request that a reload has overtaken finds none.
    pub(super) fn breaker(&mut self, edition: Option<Edition>) -> Option<&mut Breaker> {
        let (number, breaker) = self.breaker.as_mut()?;
        (*number == edition?.number).then_some(breaker)
    }

    pub(super) fn controller(&mut self, limit: &Limit) -> Option<&mut Controller> {
        Some(&mut self.dial(limit)?.controller)
    }

    /// The adapted count of `limit` at `now`, if it has one.
    pub(super) fn count(&mut self, limit: &Limit, now: Micros) -> Option<u64> {
        Some(self.controller(limit)?.advance(now))
    }

    pub(super) fn limits(&self) -> impl Iterator<Item = Limit> {
        self.dials.iter().map(|dial| *dial.controller.limit())
    }

    /// Keeps it in its table until [`release`](Self::release), and gives its number.
    pub(super) fn hold(&mut self) -> u64 {
        self.held += 1;
        self.number
    }

    pub(super) fn release(&mut self, now: Micros) {
        self.held -= 1;
        self.used = self.used.max(now);
    }

    /// What has changed since this was last called.
    pub(super) fn changes(&mut self) -> Changes {
        let state = self.state();
        let mut changes = Changes { breaker: (state != self.told).then_some(state), counts: Vec::new() };
        self.told = state;
        for Dial { controller, told, .. } in &mut self.dials {
            if controller.count() != *told {
                changes.counts.push((*controller.limit(), *told, controller.count()));
                *told = controller.count();
            }
        }
        changes
    }

    /// What changes when it is forgotten.
    pub(super) fn undone(self) -> Changes {
        let counts = self.dials.iter().map(|dial| (*dial.controller.limit(), dial.told));
        Changes {
            breaker: (self.told != BreakerState::Closed).then_some(BreakerState::Closed),
            counts: counts
                .filter(|(limit, told)| limit.count != *told)
                .map(|(limit, told)| (limit, told, limit.count))
                .collect(),
        }
    }

    pub(super) fn worth(&self) -> Worth {
        if self.held > 0 || self.state() != BreakerState::Closed {
            Worth::Vital
        } else if self.breaker.as_ref().is_some_and(|(_, breaker)| !breaker.is_healthy())
            || self.dials.iter().any(|dial| dial.controller.count() != dial.controller.limit().count)
        {
            Worth::News
        } else {
            Worth::Little
        }
    }

    pub(super) fn unused_for(&self, now: Micros) -> Micros {
        now.saturating_sub(self.used)
    }

    /// Whether it has been unused for so long that it can be forgotten.
    pub(super) fn is_idle(&self, now: Micros) -> bool {
        if self.held > 0 || self.unused_for(now) < IDLE {
            return false;
        }
        let open = self.breaker.as_ref().map_or(0, |(_, breaker)| micros(breaker.settings().open));
        self.worth() == Worth::Little
            || self.unused_for(now) >= open + IDLE_WITH_NEWS
                && self.dials.iter().all(|dial| dial.is_idle(now))
    }

    /// The most that it allocates as it stands.
    pub(super) fn bytes(&self) -> usize {
        let history = self.breaker.as_ref().map_or(0, |(_, breaker)| breaker.settings().window as usize / 4);
        let dials = self.dials.iter().map(|dial| size_of::<Dial>() + dial.controller.heap_bytes());
        size_of::<Self>() + history + dials.sum::<usize>()
    }

    fn state(&self) -> BreakerState {
        self.breaker.as_ref().map_or(BreakerState::Closed, |(_, breaker)| breaker.state())
    }

    fn dial(&mut self, limit: &Limit) -> Option<&mut Dial> {
        limit.adaptive?;
        self.dials.iter_mut().find(|dial| dial.controller.limit() == limit)
    }
}

impl Dial {
    /// A limit with a long period can leave a busy key with nothing to ask for most of it.
    fn is_idle(&self, now: Micros) -> bool {
        now.saturating_sub(self.used) >= IDLE_WITH_NEWS.max(2 * self.controller.lag())
    }
}

impl Changes {
    /// Whether a waiter may now pass sooner than it was told.
    pub(super) fn makes_room(&self) -> bool {
        self.breaker.is_some() || self.counts.iter().any(|(_, old, new)| new > old)
    }

    /// Calls the user's hook, so no lock may be held.
    pub(super) fn tell(self, rule: &Rule, key: &KeyBytes) {
        let name = || rule.scope.rule().as_str();
        if let Some(state) = self.breaker {
            rule.context.emit(Event::Breaker { rule: name(), key, state });
        }
        for (limit, _, count) in &self.counts {
            rule.context.emit(Event::Adapted { rule: name(), key, limit, count: *count });
        }
    }
}
