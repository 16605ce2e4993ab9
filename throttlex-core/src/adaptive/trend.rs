//! The long view of demand, which decides whether the count may rise.

use super::ratio::Ratio;
use crate::time::Micros;

/// The beats of pressure before the count starts to rise. A shorter surge does not raise it at all.
const WARM_UP: u64 = 8;
/// The beats of pressure after which it rises at full speed.
const FULL_SPEED: u64 = 12;
/// The beats of pressure that are left after a cut.
const AFTER_CUT: u64 = 5;
/// The weight of one request in the share that is denied.
const REQUEST_WEIGHT: Ratio = Ratio::per_mille(30);

/// How long demand has been pressing on the limit.
#[derive(Clone, Debug, Default)]
pub(super) struct Trend {
    pressed_until: Micros,
    /// Grows with the time under pressure, and shrinks twice as fast without.
    pressure: Micros,
    /// The share of the latest requests that were denied.
    denied: Ratio,
}

impl Trend {
    pub fn admitted(&mut self) {
        self.denied = self.denied.times(REQUEST_WEIGHT.rest());
    }

    /// Notes a denial by a limit that admits `burst` at once. Where that is few, chance alone gets some
    /// requests denied while most of the limit goes unused, so it takes more of them to be pressure.
    pub fn denied(&mut self, burst: u64, until: Micros) {
        self.denied = self.denied.rest().times(REQUEST_WEIGHT.rest()).rest();
        if self.denied >= Ratio::share(1, 2 * burst + 1) {
            self.pressed_until = self.pressed_until.max(until);
        }
    }

    pub fn is_pressed(&self, now: Micros) -> bool {
        now <= self.pressed_until && self.pressed_until > 0
    }

    /// Accounts for the time from `then` to `now`.
    pub fn pass(&mut self, then: Micros, now: Micros, beat: Micros) {
        let released = self.pressed_until.clamp(then, now);
        let gained = self.pressure.saturating_add(released - then).min(FULL_SPEED * beat);
        self.pressure = gained.saturating_sub((now - released).saturating_mul(2));
    }

    pub fn set_back(&mut self, beat: Micros) {
        self.pressure = self.pressure.min(AFTER_CUT * beat);
    }

    /// How much of its full speed the count may rise at.
    pub fn speed(&self, now: Micros, beat: Micros) -> Ratio {
        if !self.is_pressed(now) {
            return Ratio::ZERO;
        }
        Ratio::share(self.pressure.saturating_sub(WARM_UP * beat), (FULL_SPEED - WARM_UP) * beat)
    }
}
