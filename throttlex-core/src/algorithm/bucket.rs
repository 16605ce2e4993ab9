//! Token buckets and leaky buckets.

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
        self.level_at(quota, now).checked_sub(1).map_or(0, |less| divide(less, quota.period()) + 1)
    }

    #[inline(always)]
    fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        let room = if quota.algorithm() == Algorithm::Leaky { 0 } else { quota.capacity() - cost };
        match self.level_at(quota, now).saturating_sub(times(room, quota.period())) {
            0 => Fit::Now,
            excess => Fit::After(self.time_to_drain(quota, now, excess)),
        }
    }

    #[inline(always)]
    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        let level = self.level_at(quota, now);
        if level == 0 {
            return Standing { remaining: quota.capacity(), reset_after: 0 };
        }
        let remaining = if quota.algorithm() == Algorithm::Leaky {
            0
        } else {
            quota.capacity().saturating_sub(divide(level - 1, quota.period()) + 1)
        };
        Standing { remaining, reset_after: self.time_to_drain(quota, now, level) }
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
        let elapsed = now.max(self.at) - self.at;
        // The same sum twice. Nearly all buckets fit 64 bits, where it takes a third of the instructions.
        match u64::try_from(self.used) {
            Ok(used) => Self::drained(used, elapsed, quota).into(),
            Err(_) => self.used.saturating_sub(times(elapsed, quota.count())),
        }
    }

    /// What is left of a `level` once this much time has `elapsed`.
    #[inline(always)]
    pub(crate) fn drained(level: u64, elapsed: Micros, quota: &Quota) -> u64 {
        level.saturating_sub(elapsed.saturating_mul(quota.count()))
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

    /// `amount` is above 0.
    #[inline(always)]
    fn time_to_drain(&self, quota: &Quota, now: Micros, amount: u128) -> Micros {
        self.at.saturating_sub(now) + divide(amount - 1, quota.count()) + 1
    }
}

#[inline(always)]
fn times(left: u64, right: u64) -> u128 {
    u128::from(left) * u128::from(right)
}

/// Division in 128 bits is a library call, and ordinary limits never need it.
#[inline(always)]
pub(crate) fn divide(dividend: u128, divisor: u64) -> u64 {
    match u64::try_from(dividend) {
        Ok(dividend) => dividend / divisor.max(1),
        Err(_) => (dividend / u128::from(divisor.max(1))) as u64,
    }
}
