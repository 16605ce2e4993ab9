//! Spreading out the admissions of a large sliding window.
//!
//! Under heavy demand a sliding window admits in a clump, and then repeats that clump every period, as each
//! admission makes room for the next. Chance wears a small clump down. A large one lasts, and overloads the
//! service for part of each period at any count that would use it fully.

use crate::time::Micros;

/// Up to this count, chance does the spreading.
const LEAST_COUNT: u64 = 1_000;
/// The bits of a microsecond's fraction, as a large count admits many in one.
const FRACTION: u32 = 32;

/// Holds admissions to 1.1 times the even rate, with a twentieth of a period's at once.
#[derive(Clone, Debug, Default)]
pub(super) struct Pacer {
    /// When what has been admitted would be done at that rate, with [`FRACTION`] more bits.
    done: u128,
}

impl Pacer {
    /// How long the next request has to wait, or 0.
    pub fn pause(&self, period: Micros, now: Micros) -> Micros {
        ((self.done >> FRACTION) as Micros).saturating_sub(now).saturating_sub(period / 20)
    }

    pub fn charge(&mut self, cost: u64, count: u64, period: Micros, now: Micros) {
        if count > LEAST_COUNT {
            let each = (u128::from(period - period / 11) << FRACTION) / u128::from(count);
            self.done = self.done.max(u128::from(now) << FRACTION) + each * u128::from(cost.min(count));
        }
    }
}
