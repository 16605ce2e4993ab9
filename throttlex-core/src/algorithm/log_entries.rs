//! The entries of a sliding log, packed into bytes.
//!
//! An entry is its distance from the one before, and its cost unless that is 1. Each number takes from one to
//! eight bytes, so most entries take two to four.

use alloc::vec::Vec;

use crate::time::Micros;

/// How many bytes of the latest entries lie inline.
const RECENT: usize = 31;

/// A queue of `(expires, cost)` with rising times.
///
/// The latest entries lie inline, and move to the heap when there is no room for another. So a short log allocates
/// nothing, and a long one seldom writes to its allocation, which is likely to miss the cache.
#[derive(Clone, Debug, Default)]
pub(super) struct Entries {
    /// When the last one expires.
    last: Micros,
    /// Where the first begins in `older`.
    start: u32,
    len: u32,
    older: Vec<u8>,
    recent: [u8; RECENT],
    recent_len: u8,
}

impl Entries {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    /// The bytes in use.
    pub(super) fn size(&self) -> usize {
        self.parts().iter().map(|part| part.len()).sum()
    }

    /// The bytes allocated.
    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.older.capacity()
    }

    /// Only distances are kept, so the caller says when the `first` expires.
    #[inline]
    pub(super) fn iter(&self, first: Micros) -> impl ExactSizeIterator<Item = (Micros, u64)> {
        let ([mut older, mut recent], mut expires) = (self.parts(), first);
        (0..self.len).map(move |index| {
            let (distance, cost) = read_entry(if older.is_empty() { &mut recent } else { &mut older });
            expires += if index == 0 { 0 } else { distance };
            (expires, cost)
        })
    }

    /// Whether the recent entries have to move to the heap before another of `cost` is pushed.
    #[inline(always)]
    pub(super) fn must_spill(&self, cost: u64) -> bool {
        usize::from(self.recent_len) + if cost == 1 { 8 } else { 16 } > RECENT
    }

    /// Whether its allocation has no room at its end for them.
    #[inline(always)]
    pub(super) fn lacks_space(&self) -> bool {
        self.capacity() - self.older.len() < RECENT
    }

    /// If its allocation is full, that grows to the capacity that `grown` gives for its size.
    #[inline(always)]
    pub(super) fn push(&mut self, expires: Micros, cost: u64, grown: impl FnOnce(usize) -> usize) {
        if self.must_spill(cost) {
            self.spill(grown);
        }
        let distance = if self.len == 0 { 0 } else { expires.saturating_sub(self.last) };
        self.write(distance << 1 | u64::from(cost != 1));
        if cost != 1 {
            self.write(cost);
        }
        (self.last, self.len) = (expires, self.len + 1);
    }

    /// Removes the first entry. Gives its cost, and its distance to the next if there is one.
    #[inline]
    pub(super) fn pop(&mut self) -> (u64, Option<Micros>) {
        let ([older, recent], mut cost) = (self.parts(), 0);
        let mut size_of_first = |mut bytes: &[u8]| {
            let before = bytes.len();
            cost = read_entry(&mut bytes).1;
            before - bytes.len()
        };
        if older.is_empty() {
            let size = size_of_first(recent);
            self.recent.copy_within(size.., 0);
            self.recent_len -= size as u8;
        } else {
            self.start += size_of_first(older) as u32;
        }
        self.len -= 1;
        let next = self.parts().into_iter().find(|part| !part.is_empty());
        (cost, next.map(|mut bytes| read_entry(&mut bytes).0))
    }

    pub(super) fn clear(&mut self) {
        self.older.clear();
        (self.start, self.len, self.recent_len) = (0, 0, 0);
    }

    /// Moves the older entries to the front of `capacity` bytes, or as many as the recent ones will need.
    #[cold]
    pub(super) fn reallocate(&mut self, capacity: usize) {
        self.older.drain(..core::mem::take(&mut self.start) as usize);
        let capacity = capacity.max(self.older.len() + RECENT);
        self.older.shrink_to(capacity);
        self.older.reserve_exact(capacity - self.older.len());
    }

    /// The older entries and the recent ones.
    #[inline(always)]
    fn parts(&self) -> [&[u8]; 2] {
        [&self.older[self.start as usize..], &self.recent[..self.recent_len.into()]]
    }

    /// Moves the recent entries to the heap. Moving the older ones to the front makes enough room for that, where it
    /// frees a quarter of the bytes.
    #[inline(never)]
    fn spill(&mut self, grown: impl FnOnce(usize) -> usize) {
        if self.lacks_space() {
            let is_full = (self.start as usize) < RECENT.max(self.older.len() / 4);
            self.reallocate(if is_full { grown(self.size()) } else { self.capacity() });
        }
        let end = self.older.len() + usize::from(core::mem::take(&mut self.recent_len));
        self.older.extend_from_slice(&self.recent);
        self.older.truncate(end);
    }

    /// Writes a number below 2^61. Its lowest three bits say how many bytes follow the first, so that neither
    /// writing nor reading branches on the length.
    #[inline(always)]
    fn write(&mut self, number: u64) {
        let more = (number << 3 | 1).ilog2() / 8;
        self.recent[self.recent_len.into()..][..8]
            .copy_from_slice(&(number << 3 | u64::from(more)).to_le_bytes());
        self.recent_len += 1 + more as u8;
    }
}

#[inline(always)]
fn read_entry(bytes: &mut &[u8]) -> (Micros, u64) {
    let first = read(bytes);
    (first >> 1, if first & 1 == 0 { 1 } else { read(bytes) })
}

#[inline(always)]
fn read(bytes: &mut &[u8]) -> u64 {
    let word = match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    let more = (word & 7) as usize;
    *bytes = &bytes[1 + more..];
    (word & u64::MAX >> (56 - 8 * more)) >> 3
}
