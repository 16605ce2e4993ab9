//! Sliding windows.

use std::collections::VecDeque;

use super::{Fit, Standing};
use crate::quota::{MAX_USED, Quota};
use crate::time::Micros;

/// Up to this count, every admission has an entry of its own.
const EXACT: u64 = 1_000;

/// What a sliding window has used: a log of admissions, oldest first.
///
/// Entries hold running totals, so that a question costs a binary search and changes nothing. Above a
/// count of 1,000, admissions in the same thousandth of the period share the entry of the latest.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// The time of the last charge.
    pub at: Micros,
    /// The running total before the first entry. Totals wrap, and only their differences matter.
    before: u64,
    entries: VecDeque<Entry>,
    ends: Ends,
}

/// A copy of what most questions need of the entries, which are seldom in the processor's cache.
#[derive(Clone, Copy, Debug, Default)]
struct Ends {
    /// When the first entry expires, and when the last does. 0 if there are none.
    oldest: Micros,
    newest: Micros,
    /// The running total after the last.
    total: u64,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    expires: Micros,
    total: u64,
}

impl Log {
    /// A log of these `(expires, cost)` entries, as [`entries`](Self::entries) gave them: times rise, and
    /// no cost is 0.
    pub fn from_entries(at: Micros, entries: impl IntoIterator<Item = (Micros, u64)>) -> Self {
        let running = entries.into_iter().scan(0, |total: &mut u64, (expires, cost)| {
            *total = total.wrapping_add(cost);
            Some(Entry { expires, total: *total })
        });
        let mut log = Self { at, before: 0, entries: running.collect(), ends: Ends::default() };
        log.note_ends();
        log
    }

    /// The `(expires, cost)` entries, oldest first.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (Micros, u64)> {
        let entries = self.entries.iter().enumerate();
        entries.map(|(index, entry)| (entry.expires, entry.total.wrapping_sub(self.total_before(index))))
    }

    /// What is in use at `now`.
    #[inline(always)]
    pub(crate) fn used_at(&self, now: Micros) -> u64 {
        self.ends.total.wrapping_sub(self.total_before(self.expired(now)))
    }

    /// Whether `cost`, which is within the quota's capacity, fits at `now`.
    #[inline(always)]
    pub(crate) fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        let room = quota.count() - cost;
        let used = self.used_at(now);
        if used <= room {
            return Fit::Now;
        }
        // Every entry holds at least 1.
        if used == room + 1 && now < self.ends.oldest {
            return Fit::After(self.ends.oldest - now);
        }
        let last_to_go = self.count_while(|entry| self.ends.total.wrapping_sub(entry.total) > room);
        Fit::After(self.entries[last_to_go].expires - now)
    }

    /// What is left at `now`.
    #[inline(always)]
    pub(crate) fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        let reset_after = self.ends.newest.saturating_sub(now);
        Standing { remaining: quota.count().saturating_sub(self.used_at(now)), reset_after }
    }

    /// Charges `amount`, whether or not it fits.
    #[inline(always)]
    pub(crate) fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        self.at = self.at.max(now);
        if self.ends.oldest <= self.at {
            self.forget_expired();
        }
        let total = self.ends.total;
        let amount = amount.min(MAX_USED.saturating_sub(total.wrapping_sub(self.before)));
        if amount == 0 {
            return;
        }
        let entry = Entry { expires: self.at + quota.period(), total: total.wrapping_add(amount) };
        // Debt can put more entries in a log than its count would.
        let coarse = quota.count() > EXACT || self.entries.len() as u64 > EXACT;
        let cell = |expires: Micros| if coarse { expires / quota.period().div_ceil(EXACT) } else { expires };
        if cell(self.ends.newest) == cell(entry.expires) {
            self.entries.pop_back();
        }
        if self.entries.is_empty() {
            self.ends.oldest = entry.expires;
        }
        if self.entries.len() == self.entries.capacity() {
            self.grow(quota);
        }
        self.entries.push_back(entry);
        (self.ends.newest, self.ends.total) = (entry.expires, entry.total);
    }

    /// Takes up to `amount` from the entry that was charged at `since`, unless that charge has expired.
    pub(crate) fn give_back(&mut self, quota: &Quota, now: Micros, since: Micros, amount: u64) {
        let expires = since.saturating_add(quota.period());
        let index = self.count_while(|entry| entry.expires < expires);
        let Some(entry) = self.entries.get(index).filter(|_| expires > now.max(self.at)) else { return };
        let cost = entry.total.wrapping_sub(self.total_before(index));
        for entry in self.entries.range_mut(index..) {
            entry.total = entry.total.wrapping_sub(amount.min(cost));
        }
        if amount >= cost {
            self.entries.remove(index);
        }
        self.note_ends();
    }

    /// Moves the log back to `now`, which is before `at`.
    pub(crate) fn rewind(&mut self, now: Micros) {
        for entry in &mut self.entries {
            entry.expires = entry.expires.saturating_sub(self.at - now);
        }
        self.at = now;
        self.note_ends();
    }

    /// Whether a charge at `now` is sure to need no more memory.
    #[cfg(feature = "stores")]
    #[inline(always)]
    pub(crate) fn has_room(&self, now: Micros) -> bool {
        self.entries.len() < self.entries.capacity() || !self.entries.is_empty() && self.ends.oldest <= now
    }

    #[cfg(feature = "stores")]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>()
    }

    /// Grows in few steps, and no further than the count needs.
    #[cold]
    fn grow(&mut self, quota: &Quota) {
        let (len, most) = (self.entries.len(), quota.count().min(EXACT + 2) as usize);
        let step = (8 * len).max(8);
        let capacity = match most {
            most if most <= len => 2 * len + 1,
            most if most <= 2 * step => most,
            _ => step,
        };
        self.entries.reserve_exact(capacity - len);
    }

    #[inline(always)]
    fn expired(&self, now: Micros) -> usize {
        if now < self.ends.oldest { 0 } else { self.count_while(|entry| entry.expires <= now) }
    }

    fn forget_expired(&mut self) {
        while let Some(oldest) = self.entries.front().filter(|oldest| oldest.expires <= self.at) {
            self.before = oldest.total;
            self.entries.pop_front();
        }
        self.note_ends();
    }

    fn note_ends(&mut self) {
        let expires = |entry: Option<&Entry>| entry.map_or(0, |entry| entry.expires);
        let (oldest, newest) = (expires(self.entries.front()), expires(self.entries.back()));
        self.ends = Ends { oldest, newest, total: self.total_before(self.entries.len()) };
    }

    /// How many of the oldest entries `holds` is true of. Mostly none.
    #[inline(always)]
    fn count_while(&self, holds: impl Fn(&Entry) -> bool) -> usize {
        if self.entries.front().is_some_and(&holds) { self.entries.partition_point(holds) } else { 0 }
    }

    #[inline(always)]
    fn total_before(&self, index: usize) -> u64 {
        self.entries.get(index.wrapping_sub(1)).map_or(self.before, |entry| entry.total)
    }
}
