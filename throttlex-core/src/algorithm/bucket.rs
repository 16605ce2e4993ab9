//! Token buckets and leaky buckets.

use super::{Fit, Standing};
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

impl Bucket {
    /// What is in use at `now`, times the period.
    #[inline(always)]
    pub(crate) fn used_at(&self, quota: &Quota, now: Micros) -> u128 {
        self.used.saturating_sub(times(now.saturating_sub(self.at), quota.count()))
    }

    /// Whether `cost`, which is within the quota's capacity, fits at `now`.
    #[inline(always)]
    pub(crate) fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        let room = if quota.algorithm() == Algorithm::Leaky { 0 } else { quota.capacity() - cost };
        match self.used_at(quota, now).saturating_sub(times(room, quota.period())) {
            0 => Fit::Now,
            excess => Fit::After(self.time_to_drain(quota, now, excess)),
        }
    }

    /// What is left at `now`.
    #[inline(always)]
    pub(crate) fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        let used = self.used_at(quota, now);
        if used == 0 {
            return Standing { remaining: quota.capacity(), reset_after: 0 };
        }
        let remaining = if quota.algorithm() == Algorithm::Leaky {
            0
        } else {
            divide(times(quota.capacity(), quota.period()).saturating_sub(used), quota.period())
        };
        Standing { remaining, reset_after: self.time_to_drain(quota, now, used) }
    }

    /// Charges `amount`, whether or not it fits. See [`cap_debt`](Self::cap_debt).
    #[inline(always)]
    pub(crate) fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        self.drain(quota, now);
        self.used += times(amount, quota.period());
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

    /// Gives back `amount` of the `charged` that was added at `since`, less what may have drained of it.
    pub(crate) fn give_back(&mut self, quota: &Quota, now: Micros, since: Micros, charged: u64, amount: u64) {
        self.drain(quota, now);
        let left =
            times(charged, quota.period()).saturating_sub(times(self.at.saturating_sub(since), self.peak));
        self.used = self.used.saturating_sub(left.min(times(amount, quota.period())));
    }

    #[inline(always)]
    fn drain(&mut self, quota: &Quota, now: Micros) {
        self.used = self.used_at(quota, now);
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
fn divide(dividend: u128, divisor: u64) -> u64 {
    match u64::try_from(dividend) {
        Ok(dividend) => dividend / divisor.max(1),
        Err(_) => (dividend / u128::from(divisor.max(1))) as u64,
    }
}
