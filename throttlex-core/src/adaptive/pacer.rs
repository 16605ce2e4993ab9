//! Spreading out the admissions of a large sliding window.
//!
//! Under heavy demand a sliding window admits in a burst, and repeats that burst every period, as each admission
//! that expires makes room for the next. Random arrivals spread a small burst out over time. A large one persists,
//! and overloads the service for part of each period.

use crate::time::Micros;

/// Up to this count, bursts spread out without pacing.
const MAX_UNPACED_COUNT: u64 = 1_000;
/// The bits of a microsecond's fraction, as a large count admits many in one.
const FRACTION_BITS: u32 = 32;

/// Holds admissions to 1.1 times the even rate, with a burst of a twentieth of the count.
#[derive(Clone, Debug, Default)]
pub(super) struct Pacer {
    /// When what has been admitted would be done at that rate, with [`FRACTION_BITS`] more bits.
    done: u128,
}

impl Pacer {
    /// How long the next request has to wait, or 0.
    pub fn pause(&self, period: Micros, now: Micros) -> Micros {
        ((self.done >> FRACTION_BITS) as Micros).saturating_sub(now).saturating_sub(period / 20)
    }

    pub fn charge(&mut self, cost: u64, count: u64, period: Micros, now: Micros) {
        if count > MAX_UNPACED_COUNT {
            let each = (u128::from(period - period / 11) << FRACTION_BITS) / u128::from(count);
            self.done = self.done.max(u128::from(now) << FRACTION_BITS) + each * u128::from(cost.min(count));
        }
    }
}
