//! The short way to spend from a slice.

use throttlex_core::{Micros, Quota, Standing};

/// Units of one slice of a lone limit, which can be spent with no other bookkeeping: until they run out or
/// the tap closes, no slice expires or runs low and no half term ends.
pub(super) struct Tap {
    pub(super) quota: Quota,
    pub(super) term: Micros,
    pub(super) opens: Micros,
    pub(super) closes: Micros,
    pub(super) left: u64,
    /// What is left of the limit apart from `left`, and when nothing will be used.
    pub(super) elsewhere: u64,
    pub(super) resets: Micros,
    /// What its account has yet to hear of: how many requests it has served, out of how many units.
    pub(super) requests: u64,
    pub(super) units: u64,
    /// The index of the slice.
    pub(super) slice: usize,
}

impl Tap {
    /// `None` means that nothing was spent.
    #[inline(always)]
    pub(super) fn draw(&mut self, quota: &Quota, term: Micros, cost: u64, now: Micros) -> Option<Standing> {
        if self.quota != *quota || self.term != term || !(self.opens..self.closes).contains(&now) {
            return None;
        }
        self.left = self.left.checked_sub(cost)?;
        self.requests += 1;
        let remaining = (self.elsewhere + self.left).min(quota.capacity());
        Some(Standing { remaining, reset_after: self.resets.saturating_sub(now) })
    }
}
