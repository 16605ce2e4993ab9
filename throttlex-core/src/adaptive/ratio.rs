//! Fractions in integers.

/// A fraction, in millionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ratio(u64);

impl Ratio {
    pub const ZERO: Self = Self(0);
    pub const HALF: Self = Self::per_mille(500);
    pub const ONE: Self = Self::per_mille(1_000);

    pub const fn per_mille(thousandths: u64) -> Self {
        Self(thousandths * 1_000)
    }

    /// `part / whole`, and at most 1. `0 / 0` is 0.
    pub fn share(part: u64, whole: u64) -> Self {
        Self(scale(Self::ONE.0, part.min(whole), whole.max(1)))
    }

    /// This much of `amount`, rounded down.
    pub fn of(self, amount: u64) -> u64 {
        scale(amount, self.0, Self::ONE.0)
    }

    pub fn times(self, other: Self) -> Self {
        Self(self.of(other.0))
    }

    pub fn doubled(self) -> Self {
        Self(self.0 * 2).min(Self::ONE)
    }

    /// 1 less this.
    pub fn complement(self) -> Self {
        Self(Self::ONE.0 - self.0)
    }

    /// The point that lies this much of the way from `from` to `to`.
    pub fn interpolate(self, from: u64, to: u64) -> u64 {
        if to >= from { from + self.of(to - from) } else { from - self.of(from - to) }
    }
}

/// `amount * part / whole`, where `part` is at most `whole`.
fn scale(amount: u64, part: u64, whole: u64) -> u64 {
    match amount.checked_mul(part) {
        Some(product) => product / whole,
        None => (u128::from(amount) * u128::from(part) / u128::from(whole)) as u64,
    }
}
