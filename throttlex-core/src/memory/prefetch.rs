//! Asking the processor early for memory that a check is about to need.
//!
//! A check touches a shard's lock, its control bytes and an entry, and each address is known only once the
//! one before has arrived. A guess at the last two lets all three travel at once.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;

use super::entry::Entry;

/// Where a shard's table lies, readable without its lock. A stale hint costs time and nothing else.
#[derive(Default)]
pub(super) struct Hint {
    /// The table keeps its control bytes from here up, and its entries from here down.
    base: AtomicUsize,
    mask: AtomicUsize,
}

impl Hint {
    /// Notes where `table` lies. Only an entry tells that, so an empty table has to be noted when it gets one:
    /// a prefetch of unmapped memory walks the page tables every time, which takes longer than a check.
    pub(super) fn note(&self, table: &HashTable<Entry>) {
        let first = table.iter_buckets().next().and_then(|index| Some((index, table.get_bucket(index)?)));
        if let Some((index, entry)) = first {
            self.base.store(std::ptr::from_ref(entry).addr() + (index + 1) * size_of::<Entry>(), Relaxed);
        }
        self.mask.store(first.map_or(0, |_| table.num_buckets() - 1), Relaxed);
    }

    /// Whether the table was empty when it was last noted.
    #[inline]
    pub(super) fn is_blank(&self) -> bool {
        self.mask.load(Relaxed) == 0
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u64) {
        let (base, home) = (self.base.load(Relaxed), hash as usize & self.mask.load(Relaxed));
        prefetch(base.wrapping_add(home));
        prefetch(base.wrapping_sub((home + 1) * size_of::<Entry>()));
    }
}

/// Starts to load the cache line at `address`, which need not be valid.
#[inline(always)]
#[allow(unsafe_code, unused_unsafe, unused_variables)]
pub(super) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither faults nor reads as far as the
    // language is concerned, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
}
