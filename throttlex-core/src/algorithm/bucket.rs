//! Token buckets and leaky buckets.

use core::ops::{Add, Mul, Sub};

use super::{Fit, Meter, Standing};
use crate::amendment::Refund;
use crate::limit::Algorithm;
use crate::quota::{MAX_USED, Quota};
use crate::time::{CENTURY, Micros};

/// What a token bucket or a leaky bucket has used.
///
/// `used` is scaled by the period, so each microsecond drains exactly `count` and nothing is rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    /// When `used` was right.
    pub at: Micros,
    /// The cost in use, times the period.
    pub used: u128,
    /// The highest count that it has drained at since its first receipt, which bounds what can be given back.
    pub peak: u64,
}

impl Meter for Bucket {
    fn used_at(&self, quota: &Quota, now: Micros) -> u64 {
        self.level_at(quota, now).checked_sub(1).map_or(0, |less| quota.period().quotient(less) + 1)
    }

    #[inline(always)]
    fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        match Level::wide(quota, self.level_at(quota, now)).judge(cost) {
            Fit::After(wait) => Fit::After(self.at.saturating_sub(now) + wait),
            fit => fit,
        }
    }

    #[inline(always)]
    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        let Standing { remaining, reset_after } = Level::wide(quota, self.level_at(quota, now)).standing();
        let standstill = if reset_after > 0 { self.at.saturating_sub(now) } else { 0 };
        Standing { remaining, reset_after: standstill + reset_after }
    }

    /// An amount that may not fit has to be followed by `cap_debt`.
    #[inline(always)]
    fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        self.drain(quota, now);
        self.used += times(amount, quota.period());
    }

    /// Keeps back as much of the charge as may have drained since it was made.
    fn give_back(&mut self, quota: &Quota, now: Micros, refund: &Refund) {
        self.drain(quota, now);
        let drained = times(self.at.saturating_sub(refund.receipt.at), self.peak);
        let left = times(refund.charged, quota.period()).saturating_sub(drained);
        self.used = self.used.saturating_sub(left.min(times(refund.amount, quota.period())));
    }

    fn rewind(&mut self, now: Micros) {
        self.at = now;
    }
}

impl Bucket {
    /// What is in use at `now`, times the period.
    #[inline(always)]
    pub(crate) fn level_at(&self, quota: &Quota, now: Micros) -> u128 {
        self.used.saturating_sub(times(now.saturating_sub(self.at), quota.count()))
    }

    /// Forgets debt past the stated bounds.
    pub(crate) fn cap_debt(&mut self, quota: &Quota) {
        self.used = self.used.min(times(MAX_USED, quota.period())).min(times(CENTURY, quota.count()));
    }

    /// Drains at the old count until `now`, and at the new one from then on.
    pub(crate) fn change_count(&mut self, old: &Quota, new: &Quota, now: Micros) {
        self.drain(old, now);
        self.peak = self.peak.max(new.count());
        self.cap_debt(new);
        if self.used == 0 {
            *self = Self::default();
        }
    }

    #[inline(always)]
    fn drain(&mut self, quota: &Quota, now: Micros) {
        self.used = self.level_at(quota, now);
        self.at = self.at.max(now);
    }
}

/// A bucket at one moment, in integers of the type `W`, with divisors of the type `D`. Nearly all buckets fit 64 bits,
/// which take far fewer instructions than 128.
pub(crate) struct Level<W, D> {
    /// The cost in use, times the period.
    pub(crate) used: W,
    capacity: u64,
    period: Micros,
    is_leaky: bool,
    /// The count and the period.
    divisors: [D; 2],
}

impl Level<u128, u64> {
    #[inline(always)]
    pub(crate) fn wide(quota: &Quota, used: u128) -> Self {
        Self::new(quota, quota.algorithm() == Algorithm::Leaky, used, [quota.count(), quota.period()])
    }
}

impl<W: Width, D: Divide<W>> Level<W, D> {
    #[inline(always)]
    pub(crate) fn new(quota: &Quota, is_leaky: bool, used: W, divisors: [D; 2]) -> Self {
        // A bucket has no calendar, so that word is its capacity.
        Self { used, capacity: quota.word(), period: quota.period(), is_leaky, divisors }
    }

    #[inline(always)]
    pub(crate) fn judge(&self, cost: u64) -> Fit {
        let Some(room) = self.capacity.checked_sub(cost) else { return Fit::Never };
        let room = self.scaled(if self.is_leaky { 0 } else { room });
        if self.used <= room { Fit::Now } else { Fit::After(self.time_to_drain(self.used - room)) }
    }

    #[inline(always)]
    pub(crate) fn standing(&self) -> Standing {
        if self.used == W::from(0) {
            return Standing { remaining: self.capacity, reset_after: 0 };
        }
        let used =
            if self.is_leaky { self.capacity } else { self.divisors[1].quotient(self.used - W::from(1)) + 1 };
        Standing { remaining: self.capacity.saturating_sub(used), reset_after: self.time_to_drain(self.used) }
    }

    #[cfg(feature = "stores")]
    #[inline(always)]
    pub(crate) fn add(&mut self, cost: u64) {
        self.used = self.used + self.scaled(cost);
    }

    #[inline(always)]
    fn scaled(&self, cost: u64) -> W {
        W::from(cost) * W::from(self.period)
    }

    /// `amount` is above 0.
    #[inline(always)]
    fn time_to_drain(&self, amount: W) -> Micros {
        self.divisors[0].quotient(amount - W::from(1)) + 1
    }
}

/// An integer for a bucket's level.
pub(crate) trait Width:
    Copy + Ord + From<u64> + TryInto<u64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
}

impl Width for u64 {}
impl Width for u128 {}

/// A divisor of integers of the type `W`. 0 counts as 1.
pub(crate) trait Divide<W> {
    fn quotient(&self, dividend: W) -> u64;
}

impl Divide<u128> for u64 {
    /// Division in 128 bits is a library call, and ordinary limits never need it.
    #[inline(always)]
    fn quotient(&self, dividend: u128) -> u64 {
        let divisor = *self.max(&1);
        u64::try_from(dividend)
            .map_or_else(|_| (dividend / u128::from(divisor)) as u64, |narrow| narrow / divisor)
    }
}

#[cfg(feature = "stores")]
impl Divide<u64> for &crate::divisor::Divisor {
    #[inline(always)]
    fn quotient(&self, dividend: u64) -> u64 {
        self.divide(dividend).0
    }
}

#[inline(always)]
fn times(left: u64, right: u64) -> u128 {
    u128::from(left) * u128::from(right)
}
