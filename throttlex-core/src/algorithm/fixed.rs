//! Fixed windows.

use super::{Fit, Meter, Standing};
use crate::amendment::Refund;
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

impl Meter for Window {
    #[inline(always)]
    fn used_at(&self, quota: &Quota, now: Micros) -> u64 {
        if now < self.end(quota) { self.used } else { 0 }
    }

    #[inline(always)]
    fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        self.at_time(quota, now).judge(cost)
    }

    #[inline(always)]
    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        self.at_time(quota, now).standing()
    }

    #[inline(always)]
    fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        self.used = self.used_at(quota, now).saturating_add(amount).min(MAX_USED);
        self.at = self.at.max(now);
    }

    fn give_back(&mut self, _: &Quota, _: Micros, refund: &Refund) {
        self.used = self.used.saturating_sub(refund.amount);
    }

    fn rewind(&mut self, now: Micros) {
        self.at = now;
    }
}

impl Window {
    /// Where the last charge belongs once the clock has stepped back to `now`: in the present window if that lasts
    /// as long as its own had left, and otherwise at the start of the next, where it then stays.
    pub(crate) fn time_after_step_back(&self, quota: &Quota, now: Micros) -> Micros {
        let next = quota.window_end(now);
        let lasts = self.at != next && self.end(quota) - self.at <= next - now;
        if lasts || self.used == 0 { now } else { next }
    }

    /// When the window that holds the last charge ends.
    #[inline(always)]
    pub(crate) fn end(&self, quota: &Quota) -> Micros {
        quota.window_end(self.at)
    }

    #[inline(always)]
    fn at_time(&self, quota: &Quota, now: Micros) -> WindowNow {
        let left = self.end(quota).saturating_sub(now);
        WindowNow { used: if left > 0 { self.used } else { 0 }, count: quota.count(), left }
    }
}

/// A window at one moment.
pub(crate) struct WindowNow {
    pub(crate) used: u64,
    pub(crate) count: u64,
    /// The time until it ends.
    pub(crate) left: Micros,
}

impl WindowNow {
    #[inline(always)]
    pub(crate) fn judge(&self, cost: u64) -> Fit {
        match self.count.checked_sub(cost) {
            None => Fit::Never,
            Some(room) if self.used <= room => Fit::Now,
            Some(_) => Fit::After(self.left),
        }
    }

    #[inline(always)]
    pub(crate) fn standing(&self) -> Standing {
        let reset_after = if self.used == 0 { 0 } else { self.left };
        Standing { remaining: self.count.saturating_sub(self.used), reset_after }
    }
}
