//! Fixed windows.

use super::calendar::window_end;
use super::{Fit, Standing};
use crate::quota::{MAX_USED, Quota};
use crate::time::Micros;

/// What a fixed window has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// The time of the last charge. `used` belongs to the window that holds it.
    pub at: Micros,
    /// The cost admitted in that window.
    pub used: u64,
}

impl Window {
    /// What is in use at `now`.
    #[inline(always)]
    pub(crate) fn used_at(&self, quota: &Quota, now: Micros) -> u64 {
        if now < self.end(quota) { self.used } else { 0 }
    }

    /// Whether `cost`, which is within the quota's capacity, fits at `now`.
    #[inline(always)]
    pub(crate) fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        if self.used_at(quota, now) + cost <= quota.count() {
            Fit::Now
        } else {
            Fit::After(self.end(quota) - now)
        }
    }

    /// What is left at `now`.
    #[inline(always)]
    pub(crate) fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        let used = self.used_at(quota, now);
        let reset_after = if used == 0 { 0 } else { self.end(quota) - now };
        Standing { remaining: quota.count().saturating_sub(used), reset_after }
    }

    /// Charges `amount`, whether or not it fits.
    #[inline(always)]
    pub(crate) fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        self.used = self.used_at(quota, now).saturating_add(amount).min(MAX_USED);
        self.at = self.at.max(now);
    }

    #[inline(always)]
    fn end(&self, quota: &Quota) -> Micros {
        window_end(quota.period(), self.at)
    }
}
