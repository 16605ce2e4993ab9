//! Sliding windows.

use super::log_entries::Entries;
use super::{Fit, Meter, Standing};
use crate::amendment::Refund;
use crate::quota::{MAX_USED, Quota};
use crate::time::Micros;

/// Up to this count, every admission has an entry of its own.
const EXACT: u64 = 1_000;
/// The bytes that a log allocates at first, and is never shrunk below.
const LEAST_BYTES: usize = 56;

/// What a sliding window has used: a log of admissions, oldest first.
///
/// Above a count of 1,000, admissions in the same thousandth of the period share the entry of the latest.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// The time of the last charge.
    pub at: Micros,
    /// The cost of all entries, expired or not.
    total: u64,
    /// When the first entry expires, and when the last does. 0 if there are none.
    oldest: Micros,
    newest: Micros,
    /// The last entry is kept apart, as it can still change.
    newest_cost: u64,
    earlier: Entries,
}

impl Meter for Log {
    #[inline(always)]
    fn used_at(&self, _: &Quota, now: Micros) -> u64 {
        match now {
            now if now < self.oldest => self.total,
            now if now < self.newest => self.total - self.expired_cost(now),
            _ => 0,
        }
    }

    #[inline(always)]
    fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        // What has to expire first is always some of the oldest entries, and every entry holds at least 1.
        let fits_at = match self.total.saturating_sub(quota.count() - cost) {
            0 => return Fit::Now,
            1 => self.oldest,
            excess => self.expiry_of(excess),
        };
        if now < fits_at { Fit::After(fits_at - now) } else { Fit::Now }
    }

    #[inline(always)]
    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        let remaining = quota.count().saturating_sub(self.used_at(quota, now));
        Standing { remaining, reset_after: self.newest.saturating_sub(now) }
    }

    #[inline(always)]
    fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        self.at = self.at.max(now);
        if self.oldest <= self.at {
            self.forget_expired();
        }
        let (expires, amount) = (self.expiry(quota, now), amount.min(MAX_USED.saturating_sub(self.total)));
        if amount > 0 {
            self.push(expires, amount, self.shares_newest(quota, expires), |size| grown(quota, size));
        }
    }

    /// Takes it from the entry that holds the charge, unless the charge has expired.
    fn give_back(&mut self, quota: &Quota, now: Micros, refund: &Refund) {
        let charge_expires = refund.receipt.at.saturating_add(quota.period());
        let mut amount = (charge_expires > now.max(self.at)).then_some(refund.amount);
        let entries = self.entries().map(|(expires, cost)| {
            (expires, cost.saturating_sub(amount.take_if(|_| expires >= charge_expires).unwrap_or(0)))
        });
        *self = Self::with_entries(self.at, self.earlier.capacity(), entries);
    }

    fn rewind(&mut self, now: Micros) {
        let entries = self.entries().map(|(expires, cost)| (expires.saturating_sub(self.at - now), cost));
        *self = Self::with_entries(now, self.earlier.capacity(), entries);
    }
}

impl Log {
    /// A log of these `(expires, cost)` entries, as [`entries`](Self::entries) gave them: times rise, and
    /// no cost is 0.
    pub fn from_entries(at: Micros, entries: impl IntoIterator<Item = (Micros, u64)>) -> Self {
        Self::with_entries(at, LEAST_BYTES, entries)
    }

    /// The `(expires, cost)` entries, oldest first.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (Micros, u64)> {
        let mut earlier = self.earlier.iter(self.oldest);
        let len = earlier.len() + usize::from(self.total > 0);
        (0..len).map(move |_| earlier.next().unwrap_or((self.newest, self.newest_cost)))
    }

    /// If the entries do not fit inline, it allocates `capacity` bytes, and more if need be.
    fn with_entries(at: Micros, capacity: usize, entries: impl IntoIterator<Item = (Micros, u64)>) -> Self {
        let mut log = Self { at, ..Self::default() };
        for (expires, cost) in entries.into_iter().filter(|(_, cost)| *cost > 0) {
            log.push(expires, cost, expires == log.newest, |size| capacity.max(2 * size));
        }
        log
    }

    /// Appends an entry, which takes in the last one if it `merges`.
    #[inline(always)]
    fn push(&mut self, expires: Micros, cost: u64, merges: bool, grown: impl FnOnce(usize) -> usize) {
        if self.total > 0 && !merges {
            self.earlier.push(self.newest, core::mem::take(&mut self.newest_cost), grown);
        }
        if self.earlier.len() == 0 {
            self.oldest = expires;
        }
        (self.newest, self.newest_cost, self.total) = (expires, self.newest_cost + cost, self.total + cost);
    }

    /// When a charge at `now` expires. That is never before the last entry does, so times keep rising.
    #[inline(always)]
    fn expiry(&self, quota: &Quota, now: Micros) -> Micros {
        (self.at.max(now) + quota.period()).max(self.newest)
    }

    /// Whether a charge that `expires` then shares the last entry.
    #[inline(always)]
    fn shares_newest(&self, quota: &Quota, expires: Micros) -> bool {
        // Debt can put more entries in a log than its count would.
        if quota.count() <= EXACT && (self.earlier.len() as u64) < EXACT {
            return expires == self.newest;
        }
        let width = quota.period().div_ceil(EXACT);
        expires - self.newest <= expires % width
    }

    /// When the oldest entries that hold `cost` between them have expired.
    fn expiry_of(&self, mut cost: u64) -> Micros {
        let last = self.earlier.iter(self.oldest).find(|(_, held)| {
            cost = cost.saturating_sub(*held);
            cost == 0
        });
        last.map_or(self.newest, |(expires, _)| expires)
    }

    fn expired_cost(&self, now: Micros) -> u64 {
        self.earlier.iter(self.oldest).take_while(|(expires, _)| *expires <= now).map(|(_, cost)| cost).sum()
    }

    #[inline]
    fn forget_expired(&mut self) {
        if self.newest <= self.at {
            self.earlier.clear();
            (self.total, self.oldest, self.newest, self.newest_cost) = (0, 0, 0, 0);
            return;
        }
        while self.oldest <= self.at {
            let (cost, distance) = self.earlier.pop();
            self.total -= cost;
            self.oldest = distance.map_or(self.newest, |distance| self.oldest + distance);
        }
    }
}

/// What a store with a byte budget needs.
#[cfg(feature = "stores")]
impl Log {
    #[inline(always)]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.earlier.capacity()
    }

    /// Whether a charge may change its [`heap_bytes`](Self::heap_bytes).
    #[inline(always)]
    pub(crate) fn may_allocate(&self) -> bool {
        self.earlier.must_spill(self.newest_cost) && self.earlier.lacks_space()
    }

    /// A log with one admission, of `cost`.
    #[inline]
    pub(crate) fn single(quota: &Quota, at: Micros, cost: u64) -> Self {
        let expires = at + quota.period();
        Self { at, total: cost, oldest: expires, newest: expires, newest_cost: cost, ..Self::default() }
    }

    /// How long after its last charge it holds exactly the count.
    #[inline(always)]
    pub(crate) fn full_for(&self, quota: &Quota) -> Option<Micros> {
        let is_full = self.total == quota.count() && self.newest == self.at + quota.period();
        is_full.then(|| self.oldest.saturating_sub(self.at))
    }

    /// The cost of its only entry, if it has no other and that was charged at `at`.
    #[inline]
    pub(crate) fn single_cost(&self, quota: &Quota) -> Option<u64> {
        (self.earlier.len() == 0 && self.newest == self.at + quota.period()).then_some(self.total)
    }

    /// Whether [`shrink`](Self::shrink) frees anything.
    pub(crate) fn can_shrink(&self) -> bool {
        self.earlier.capacity() > LEAST_BYTES
    }

    /// Frees spare bytes or, if it has few, merges neighbouring entries into the later one, which only ever
    /// remembers an admission longer. After a merge it gives the time until which its answers are approximate.
    pub(crate) fn shrink(&mut self, quota: &Quota) -> Option<Micros> {
        let (size, capacity) = (self.earlier.size(), self.earlier.capacity());
        let snug = LEAST_BYTES.max(size + size / 4 + 16);
        if snug < capacity {
            self.earlier.reallocate(snug);
            return None;
        }
        // Entries merge within spans of the clock that double in width, so however often this is repeated, no
        // admission is remembered longer by more than the last width.
        let mut width = (quota.period() / self.entries().len().max(1) as u64).next_power_of_two();
        while self.earlier.size() > size / 2 {
            let mut merged = Self { at: self.at, ..Self::default() };
            for (expires, cost) in self.entries() {
                merged.push(expires, cost, expires / width == merged.newest / width, |_| capacity);
            }
            (*self, width) = (merged, 2 * width);
        }
        self.earlier.reallocate(LEAST_BYTES.max(capacity * 3 / 4));
        Some(self.newest)
    }
}

/// The capacity for a log that is full at `size` bytes. It grows in few steps, and no further than a count's
/// worth of evenly spread admissions needs unless those take more.
fn grown(quota: &Quota, size: usize) -> usize {
    let entries = quota.count().clamp(1, EXACT);
    let entry_bytes = ((quota.period() / entries) << 4 | 1).ilog2() as usize / 8 + 1;
    let expected = entries as usize * entry_bytes * 11 / 8 + 16;
    LEAST_BYTES.max(expected.min(5 * size)).max(size + size / 2 + 16)
}
