//! Raising the level again after an outage.

use crate::time::Micros;

/// The good calls in a row that show an outage to be over.
const FIRST_STREAK: u64 = 2;
/// How many it takes once a probe has failed.
const LONGEST_STREAK: u64 = 16;

/// The level that was good before an outage, and whether the service answers again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recovery {
    goal: u64,
    /// The good calls since the last bad one.
    streak: u64,
    /// How many of them start a probe. It then goes on until the goal or the next cut.
    needed: u64,
    /// When the first call of the streak was admitted, or with no streak the last bad call. Outcomes of calls
    /// that were admitted earlier are ignored.
    since: Micros,
}

impl Recovery {
    pub fn new(goal: u64, now: Micros) -> Self {
        Self { goal, streak: 0, needed: FIRST_STREAK, since: now }
    }

    /// The level to rise to, while a probe is under way.
    pub fn goal(&self) -> Option<u64> {
        (self.streak >= self.needed).then_some(self.goal)
    }

    /// Whether a call belongs to an outage that is over, as one does that hung until its timeout.
    pub fn is_stale(&self, admitted: Micros) -> bool {
        self.goal().is_some() && admitted < self.since
    }

    /// Says whether this outcome starts a probe.
    pub fn record(&mut self, admitted: Micros, bad: bool) -> bool {
        let is_recent = self.goal().is_none() && admitted >= self.since;
        if is_recent {
            if bad || self.streak == 0 {
                self.since = admitted;
            }
            self.streak = if bad { 0 } else { self.streak + 1 };
        }
        is_recent && self.goal().is_some()
    }

    /// Ends a probe that was cut at `level`. After a short streak the outage may simply not be over, so the next
    /// probe needs a long one. After a long streak the service has less capacity than before, so the goal moves
    /// half-way to `level`.
    pub fn on_cut(&mut self, level: u64, now: Micros) {
        if self.goal().is_some() {
            if self.needed == LONGEST_STREAK {
                self.goal = self.goal.midpoint(level).min(self.goal);
            }
            self.needed = LONGEST_STREAK;
        }
        (self.streak, self.since) = (0, now);
    }
}
