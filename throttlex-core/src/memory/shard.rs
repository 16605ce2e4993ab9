//! One table of keys, and its share of the byte budget.

use ahash::RandomState;
use hashbrown::HashTable;

use super::entry::{Entry, Id, State};
use super::prefetch::Hint;
use super::shapes::Shapes;
use crate::record::Record;
use crate::time::{Micros, SECOND};

pub(super) const MOST_SHARDS: usize = 64;

/// What the shards of a store have in common.
pub(super) struct Common {
    pub(super) hasher: RandomState,
    /// The bytes at which one shard has to make room. It lies below the shard's share of the budget by
    /// what one more request can take.
    pub(super) budget: usize,
    pub(super) shapes: Shapes,
    /// One for each shard.
    pub(super) hints: [Hint; MOST_SHARDS],
}

#[derive(Default)]
pub(super) struct Shard {
    pub(super) table: HashTable<Entry>,
    /// Which of the store's shards it is.
    index: usize,
    /// The bytes of the full records.
    heap: usize,
    /// When it last looked for room in vain, and how many more keys it refuses before it looks again.
    barren: (Micros, usize),
    /// Evictions that nobody has been told of yet.
    pub(super) evicted: u64,
}

impl Common {
    #[inline(always)]
    pub(super) fn hash(&self, [low, high]: Id) -> u64 {
        self.hasher.hash_one(u128::from(high) << 64 | u128::from(low))
    }
}

impl Shard {
    pub(super) fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.table.allocation_size() + self.heap
    }

    #[inline]
    pub(super) fn state(&self, hash: u64, id: Id) -> Option<&State> {
        self.table.find(hash, |entry| entry.id == id).map(|entry| &entry.state)
    }

    /// Lends a key's record to `change`, and keeps it if anything is in it. A new key needs
    /// [room](Self::has_room), or the table grows past the budget.
    #[inline]
    pub(super) fn update<R>(
        &mut self,
        common: &Common,
        hash: u64,
        id: Id,
        change: impl FnOnce(&mut Record) -> R,
    ) -> R {
        let is_empty = |record: &Record| record.tallies.is_empty() && record.bans.is_none();
        let Ok(mut found) = self.table.find_entry(hash, |entry| entry.id == id) else {
            let mut record = Record::default();
            let result = change(&mut record);
            if !is_empty(&record) {
                let state =
                    State::pack(&record, &common.shapes).unwrap_or_else(|| State::Full(Box::new(record)));
                self.heap += state.heap_bytes();
                self.table.insert_unique(hash, Entry { id, state }, |entry| common.hash(entry.id));
                if common.hints[self.index].is_blank() {
                    common.hints[self.index].note(&self.table);
                }
            }
            return result;
        };
        let state = &mut found.get_mut().state;
        state.prefetch();
        self.heap -= state.heap_bytes();
        let result = state.update(&common.shapes, change);
        if matches!(state, State::Full(record) if is_empty(record)) {
            found.remove();
        } else {
            self.heap += state.heap_bytes();
        }
        result
    }

    /// Whether `keys` new keys, or the growth of known ones, fit as things are.
    #[inline]
    pub(super) fn has_room(&self, common: &Common, keys: usize) -> bool {
        self.table.capacity() - self.table.len() >= keys && self.bytes() <= common.budget
    }

    /// Makes [room](Self::has_room): by forgetting spent keys, then by growing, then by evicting. Each
    /// step frees enough to pay for its pass over the table.
    #[cold]
    pub(super) fn make_room(&mut self, common: &Common, keys: usize, now: Micros) -> bool {
        if self.barren.1 > 0 && now.abs_diff(self.barren.0) < SECOND / 10 {
            self.barren.1 -= 1;
            return false;
        }
        self.remove_where(|state| state.is_stale(&common.shapes, now));
        let wanted = self.table.len() + self.table.len() / 4 + keys;
        if table_bytes(wanted) + self.heap + self.heap / 16 <= common.budget {
            self.resize(common, wanted);
        } else {
            self.evict(common, now);
            let wanted = self.table.len() + keys;
            if table_bytes(wanted) + self.heap <= common.budget {
                self.resize(common, wanted);
            }
        }
        let found = self.has_room(common, keys);
        self.barren = (now, if found { 0 } else { self.table.len() / 8 });
        found
    }

    /// Forgets the stale keys in up to `most` buckets from `start`. Returns where to go on, or `None` at
    /// the end of the table, which it then shrinks if it is mostly empty.
    pub(super) fn sweep(&mut self, common: &Common, start: usize, most: usize, now: Micros) -> Option<usize> {
        let end = self.table.num_buckets().min(start + most);
        for bucket in start..end {
            if let Ok(found) = self.table.get_bucket_entry(bucket)
                && found.get().state.is_stale(&common.shapes, now)
            {
                self.heap -= found.remove().0.state.heap_bytes();
            }
        }
        if end < self.table.num_buckets() {
            return Some(end);
        }
        if self.table.len() < self.table.num_buckets().div_ceil(8) {
            self.resize(common, 2 * self.table.len());
        }
        None
    }

    /// Evicts an eighth of the keys, or as many as may be, those that have used least first.
    fn evict(&mut self, common: &Common, now: Micros) {
        let rank = |state: &State| state.eviction_rank(&common.shapes, now);
        let mut victims = [0_usize; 9];
        self.table.iter().filter_map(|entry| rank(&entry.state)).for_each(|rank| victims[rank] += 1);
        // Rank 0 is spent state. All of it goes, and that is no eviction.
        let mut wanted = self.table.len().div_ceil(8).saturating_sub(victims[0]);
        for count in &mut victims[1..] {
            *count = wanted.min(*count);
            wanted -= *count;
            self.evicted += *count as u64;
        }
        self.remove_where(|state| {
            let left = rank(state).map(|rank| &mut victims[rank]).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_some()
        });
    }

    fn remove_where(&mut self, mut goes: impl FnMut(&State) -> bool) {
        for entry in self.table.extract_if(|entry| goes(&entry.state)) {
            self.heap -= entry.state.heap_bytes();
        }
    }

    /// Left to itself the table would double to be rid of its tombstones.
    fn resize(&mut self, common: &Common, capacity: usize) {
        for entry in std::mem::replace(&mut self.table, HashTable::with_capacity(capacity)) {
            self.table.insert_unique(common.hash(entry.id), entry, |entry| common.hash(entry.id));
        }
        common.hints[self.index].note(&self.table);
    }
}

/// What a table with room for `capacity` keys takes: a power of two of buckets, at most 7/8 full, each
/// with a control byte.
fn table_bytes(capacity: usize) -> usize {
    (capacity * 8 / 7).next_power_of_two() * (size_of::<Entry>() + 1)
}
