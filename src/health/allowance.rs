//! What a vendor has said is left of one of its quotas, less what this process has sent since.
//!
//! A charge to the store cannot keep a client within a quota that it shares: the local limit refills at the full
//! rate, of which others take a part. So admissions are also held to the vendor's last word until its reset.

use throttlex_core::time::{MILLISECOND, SECOND};
use throttlex_core::{Algorithm, Cost, LimitCheck, Micros, Name};
use throttlex_policy::Limits;

/// How many of a key's costs can have an allowance, such as requests and three kinds of token.
pub(super) const MOST_ALLOWANCES: usize = 4;
const MINUTE: Micros = 60 * SECOND;
/// Requests that were admitted this close together may have reached the vendor in any order.
const REORDERING: Micros = 250 * MILLISECOND;
/// The periods for which it is remembered that others use the quota.
const MEMORY: u64 = 10;
/// Corrections of this part of the limit within a period are more than jitter.
const SHARED_FROM: u64 = 25;
/// At most this part of the quota is left for what others use before a request arrives, or twice that where it is
/// only a few requests.
const WIDEST_MARGIN: u64 = 50;
/// A quota that refills bit by bit is tried again after this part of its period.
const PROBE_AFTER: u64 = 16;

/// A vendor's word on one quota.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) remaining: u64,
    pub(crate) reset: Option<Micros>,
    /// The longest that it may hold requests back.
    pub(crate) longest: Micros,
    /// The capacity and the period of the local limit that stands for the quota.
    pub(crate) local: Option<(u64, Micros)>,
    /// What had to be charged to that limit.
    pub(crate) correction: u64,
    /// Whether the vendor refused the request for going over a quota.
    pub(crate) refused: bool,
}

/// A request's place among those of its key.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) at: Micros,
    /// [`Allowance::spent`] with this request in it.
    pub(super) spent: u64,
}

#[derive(Default)]
pub(super) struct Allowance {
    pub(super) cost_name: Option<Name>,
    /// The cost of all admissions. It wraps around.
    pub(super) spent: u64,
    last_cost: u64,
    /// The latest request that the vendor has answered, and what it said was left.
    latest: Option<(Sent, u64)>,
    hold: Option<Hold>,
    /// When the store was last corrected, and to what.
    corrected: Option<(Micros, u64)>,
    /// Recent corrections, fading over a period.
    corrections: u64,
    /// Until then others are taken to use the quota too.
    shared_until: Micros,
    /// What others have lately used in the time of one call, less what the quota refilled.
    drift: u64,
    margin: u64,
    /// The earliest and the latest moment that a reset which is still to come may be at.
    reset_between: (Micros, Micros),
    /// Set once a reset has moved back as more was used: the quota is no fixed window.
    refills_gradually: bool,
    /// The answers in a row that have left no room.
    exhausted: u32,
}

struct Hold {
    /// The cost that may still be admitted.
    room: u64,
    /// When a request that finds no room may go all the same.
    until: Micros,
    /// On a shared quota, how many requests go then, and how long the others wait for an answer to them. Otherwise
    /// the hold ends.
    probes: Option<(u64, Micros)>,
}

impl Allowance {
    pub(super) fn new(cost_name: Option<Name>) -> Self {
        Self { cost_name, ..Self::default() }
    }

    /// What a request with these `checks` takes of the quota. A request that no rate limit charges counts as one.
    pub(super) fn cost(&self, limits: &Limits, checks: &[LimitCheck]) -> u64 {
        let cost = self.cost_name.map_or(Cost::Request, Cost::Named);
        let mut rates =
            limits.iter().zip(checks).filter(|(limit, _)| limit.algorithm != Algorithm::Concurrent);
        rates
            .find(|(limit, _)| limit.cost == cost)
            .map_or(self.cost_name.is_none().into(), |(_, check)| check.charge.cost)
    }

    /// How long a request has to wait, or 0.
    pub(super) fn pause(&self, cost: u64, now: Micros) -> Micros {
        self.hold.as_ref().filter(|hold| cost > hold.room).map_or(0, |hold| hold.until.saturating_sub(now))
    }

    /// Sets room aside for a request that has no [`pause`](Self::pause), while the store decides it.
    pub(super) fn reserve(&mut self, cost: u64, now: Micros) {
        self.hold.take_if(|hold| now >= hold.until && (hold.probes.is_none() || now >= self.shared_until));
        let Some(hold) = &mut self.hold else { return };
        if let Some((probes, timeout)) = &mut hold.probes {
            if cost > hold.room {
                // They double, so probes that get no answer hold nobody back for long.
                (hold.room, *probes) = (cost.saturating_mul(*probes), probes.saturating_mul(2));
            }
            hold.until = hold.until.max(now + *timeout);
        }
        hold.room = hold.room.saturating_sub(cost);
    }

    pub(super) fn decided(&mut self, cost: u64, admitted: bool) {
        if admitted {
            (self.spent, self.last_cost) = (self.spent.wrapping_add(cost), cost);
        } else if let Some(hold) = &mut self.hold {
            hold.room = hold.room.saturating_add(cost);
        }
    }

    /// What the store was corrected to after a request's admission. Its response says nothing new down to that.
    pub(super) fn corrected_since(&self, admitted: Micros) -> Option<u64> {
        self.corrected.filter(|(at, _)| *at >= admitted).map(|(_, remaining)| remaining)
    }

    /// Takes in the response to a `known` request, or else to the oldest of those `under_way`.
    pub(super) fn observe(&mut self, reading: &Reading, known: Option<Sent>, under_way: u64, now: Micros) {
        let later = under_way.saturating_sub(1).saturating_mul(self.last_cost);
        let sent = known.unwrap_or(Sent { at: now, spent: self.spent.wrapping_sub(later) });
        let (capacity, local_period) = reading.local.unwrap_or_default();
        let (reset, latency) = (reading.reset.unwrap_or(0), now.saturating_sub(sent.at));
        let period = local_period.max(reset).max(SECOND);
        self.note_sharing(reading, capacity, period, now);
        self.note_reset(sent.at + reset, now + reset, now);

        match self.latest {
            Some((latest, remaining)) if known.is_some() && is_before(sent.spent, latest.spent) => {
                if latest.at > sent.at + REORDERING || reading.remaining >= remaining {
                    return;
                }
                self.latest = Some((latest, reading.remaining));
            }
            latest => {
                if let Some((latest, remaining)) =
                    latest.filter(|(latest, _)| is_before(latest.spent, sent.spent))
                {
                    let expected = i128::from(remaining) - i128::from(sent.spent.wrapping_sub(latest.spent));
                    let elapsed = sent.at.saturating_sub(latest.at);
                    let drift = fade(self.drift, elapsed, latency.max(period / 50));
                    self.drift = (i128::from(drift) + expected - i128::from(reading.remaining)).max(0) as u64;
                    let part = capacity.max(reading.remaining) / WIDEST_MARGIN;
                    let widest = self.last_cost.saturating_mul(4).clamp(part, 2 * part);
                    self.margin = self.margin.max(self.drift.saturating_mul(2)).min(widest.max(self.margin));
                }
                self.latest = Some((sent, reading.remaining));
            }
        }

        let is_shared = now < self.shared_until && (known.is_some() || self.margin > 0);
        // A limit that the vendor agrees with needs no help, and news that took half a period is too old.
        let is_enough =
            known.is_some() && reset <= local_period + SECOND && (!is_shared || 2 * latency > period);
        if is_enough || reading.reset.is_none() && !is_shared {
            self.hold.take_if(|_| known.is_some());
            return;
        }
        let unseen = self.latest.map_or(0, |(latest, _)| self.spent.wrapping_sub(latest.spent));
        let room = reading.remaining.saturating_sub(if is_shared { self.margin } else { 0 });
        let (mut pause, mut probes) = (reset, None);
        if is_shared {
            let timeout = (2 * latency).max(SECOND).min(reading.longest);
            self.exhausted = if room < self.last_cost && self.margin > 0 {
                self.exhausted + u32::from(unseen == 0)
            } else {
                0
            };
            if !reading.refused && (self.refills_gradually || reading.reset.is_none()) {
                pause = reading.reset.unwrap_or(period).min(period / PROBE_AFTER);
            }
            // Each probe takes from the margin, so those that find no room get rarer.
            let backoff =
                (period.min(MINUTE) / PROBE_AFTER) * u64::from(self.exhausted.saturating_sub(1).min(3));
            pause = pause.max(if unseen > 0 && !reading.refused { timeout } else { backoff });
            probes = Some((1, timeout));
        }
        let until = now + pause.min(reading.longest);
        self.hold = Some(Hold { room: room.saturating_sub(unseen), until, probes });
    }

    /// Ends the hold once a probe has gone, as the vendor no longer says what is left.
    #[cfg(any(feature = "tower", feature = "reqwest"))]
    pub(super) fn observe_nothing(&mut self) {
        self.hold.take_if(|hold| hold.probes.is_some_and(|(probes, _)| probes > 1));
    }

    /// Whether it knows anything that a new one would not.
    pub(super) fn is_in_force(&self, now: Micros) -> bool {
        now < self.shared_until || self.hold.as_ref().is_some_and(|hold| now < hold.until)
    }

    fn note_sharing(&mut self, reading: &Reading, capacity: u64, period: Micros, now: Micros) {
        if now >= self.shared_until && self.shared_until > 0 {
            (self.shared_until, self.margin) = (0, 0);
        }
        if reading.correction > 0 {
            let elapsed = now.saturating_sub(self.corrected.map_or(now, |(at, _)| at));
            self.corrections = fade(self.corrections, elapsed, period).saturating_add(reading.correction);
            self.corrected = Some((now, reading.remaining));
        }
        if reading.refused || reading.correction > 0 && self.corrections > capacity / SHARED_FROM {
            self.shared_until = now.saturating_add(period.saturating_mul(MEMORY));
        }
    }

    /// Headers give whole seconds, and may have been written at any moment of the call.
    fn note_reset(&mut self, earliest: Micros, latest: Micros, now: Micros) {
        let between = (earliest.saturating_sub(SECOND), latest + SECOND);
        if now >= self.reset_between.0 {
            self.reset_between = between;
        } else if between.0 > self.reset_between.1 {
            self.refills_gradually = true;
        }
    }
}

/// Compares two readings of a counter that wraps around.
fn is_before(one: u64, other: u64) -> bool {
    (other.wrapping_sub(one) as i64) > 0
}

/// What is left of `amount` after `elapsed`, if it fades evenly to nothing over `memory`.
fn fade(amount: u64, elapsed: Micros, memory: Micros) -> u64 {
    (u128::from(amount) * u128::from(memory.saturating_sub(elapsed))).div_ceil(memory.into()) as u64
}
