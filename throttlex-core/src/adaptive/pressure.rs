//! How long the limit has been saturated, which decides whether the count may rise.

use super::ratio::Ratio;
use crate::time::Micros;

/// The ticks of pressure before the count starts to rise. A shorter surge does not raise it at all.
const WARM_UP: u64 = 8;
/// The ticks of pressure after which it rises at full speed.
const FULL_SPEED: u64 = 12;
/// The ticks of pressure that are left after a cut.
const AFTER_CUT: u64 = 5;
/// The weight of one request in the share that is denied.
const REQUEST_WEIGHT: Ratio = Ratio::per_mille(30);

#[derive(Clone, Debug, Default)]
pub(super) struct DemandPressure {
    saturated_until: Micros,
    /// Grows with the time that the limit is saturated, and shrinks twice as fast while it is not.
    pressure: Micros,
    /// The share of the latest requests that were denied.
    denied: Ratio,
}

impl DemandPressure {
    pub fn admitted(&mut self) {
        self.denied = self.denied.times(REQUEST_WEIGHT.complement());
    }

    /// Notes a denial by a limit that admits `burst` at once. With a small burst, random arrivals get some
    /// requests denied even while most of the limit is unused, so a larger share must be denied to count as saturation.
    pub fn denied(&mut self, burst: u64, until: Micros) {
        self.denied = self.denied.complement().times(REQUEST_WEIGHT.complement()).complement();
        if self.denied >= Ratio::share(1, 2 * burst + 1) {
            self.saturated_until = self.saturated_until.max(until);
        }
    }

    pub fn is_saturated(&self, now: Micros) -> bool {
        now <= self.saturated_until && self.saturated_until > 0
    }

    /// Accounts for the time from `then` to `now`.
    pub fn advance(&mut self, then: Micros, now: Micros, tick: Micros) {
        let released = self.saturated_until.clamp(then, now);
        let gained = self.pressure.saturating_add(released - then).min(FULL_SPEED * tick);
        self.pressure = gained.saturating_sub((now - released).saturating_mul(2));
    }

    pub fn on_cut(&mut self, tick: Micros) {
        self.pressure = self.pressure.min(AFTER_CUT * tick);
    }

    /// How much of its full speed the count may rise at.
    pub fn speed(&self, now: Micros, tick: Micros) -> Ratio {
        if !self.is_saturated(now) {
            return Ratio::ZERO;
        }
        Ratio::share(self.pressure.saturating_sub(WARM_UP * tick), (FULL_SPEED - WARM_UP) * tick)
    }
}
