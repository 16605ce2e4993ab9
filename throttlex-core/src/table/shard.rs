//! The entries behind one lock, and making room among them.

use std::cmp::Reverse;

use ahash::RandomState;
use hashbrown::HashTable;

use super::{Entry, RowId, RuleId, hash};
use crate::time::Micros;

/// How many entries one call evicts or shrinks at most.
const MOST_VICTIMS: usize = 4;
/// From this many buckets in a shard, a whole table is too large for a processor's own caches.
const LARGE: usize = 256;

/// One hash table of a [`Table`](super::Table). An index names an entry until the next one is inserted or
/// room is made.
#[repr(C)]
pub struct Shard<E: Entry> {
    entries: HashTable<E>,
    /// What its entries have in common.
    pub shared: E::Shared,
    /// How many entries it has evicted that its user has not counted yet.
    pub evicted: u64,
    /// What the entries have allocated.
    heap: usize,
    /// The bytes that each rule's entries take, sorted by rule.
    by_rule: Vec<(RuleId, usize)>,
    /// How many more entries it has than rows.
    siblings: usize,
    hasher: RandomState,
}

/// For whom room is wanted, and how much a shard may take. [`Table::room`](super::Table::room) gives it.
pub struct Room {
    pub(crate) rule: RuleId,
    pub(crate) hash: u64,
    pub(crate) limit: usize,
    /// The bytes of the shard's [reserve](Entry::RESERVE).
    pub reserve: usize,
    /// The time.
    pub now: Micros,
    /// Whether the entry has to be stored at once. Otherwise its own rule's small entries may go first, which frees
    /// bytes only when the table shrinks.
    pub is_urgent: bool,
}

/// How an entry can give way, the best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Sacrifice {
    Shrink(Reverse<usize>),
    Evict(u64),
}

impl<E: Entry> Shard<E> {
    pub(super) fn new(hasher: RandomState) -> Self {
        let (entries, shared) = (HashTable::new(), E::Shared::default());
        Self { entries, shared, evicted: 0, heap: 0, by_rule: Vec::new(), siblings: 0, hasher }
    }

    /// Every entry, in no order.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &E> {
        self.entries.iter()
    }

    /// How many rows have entries.
    pub fn rows(&self) -> usize {
        self.entries.len() - self.siblings
    }

    /// The index of every entry.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.entries.iter_buckets()
    }

    /// The bytes that it takes, apart from its reserve.
    pub fn bytes(&self) -> usize {
        let rules = self.by_rule.capacity() * size_of::<(RuleId, usize)>();
        self.entries.allocation_size() + self.heap + rules + E::shared_bytes(&self.shared)
    }

    /// The index of an entry of `row` that is `wanted`.
    #[inline(always)]
    pub fn find(&self, row: &RowId, hash: u64, wanted: impl Fn(&E, &E::Shared) -> bool) -> Option<usize> {
        self.entries.find_bucket_index(hash, |entry| {
            is_of(entry.key(&self.shared), row) && wanted(entry, &self.shared)
        })
    }

    /// The entry with this hash that is `wanted`, for a change that leaves its size as it is.
    #[inline(always)]
    pub fn find_mut(&mut self, hash: u64, wanted: impl Fn(&E) -> bool) -> Option<(&mut E, &mut E::Shared)> {
        // A search waits for the table's tags before it reads an entry, which in a large table is one cache miss after
        // another. Most entries lie in the bucket that their hash names, so that is fetched meanwhile.
        if self.buckets() >= LARGE {
            std::hint::black_box(
                self.entries.get_bucket(hash as usize & (self.buckets() - 1)).is_some_and(&wanted),
            );
        }
        Some((self.entries.find_mut(hash, wanted)?, &mut self.shared))
    }

    /// An entry, for a change that leaves its size as it is.
    #[inline(always)]
    pub fn get(&mut self, index: usize) -> (&mut E, &mut E::Shared) {
        (self.entries.get_bucket_mut(index).expect("the index is that of an entry"), &mut self.shared)
    }

    /// Makes any change to an entry.
    #[inline]
    pub fn update<R>(&mut self, index: usize, change: impl FnOnce(&mut E) -> R) -> R {
        self.resize(index, |entry, _| change(entry))
    }

    #[inline]
    fn resize<R>(&mut self, index: usize, change: impl FnOnce(&mut E, &mut E::Shared) -> R) -> R {
        let (entry, shared) = self.get(index);
        let (before, result, after) =
            (entry.heap_bytes(shared), change(entry, shared), entry.heap_bytes(shared));
        if after != before {
            let rule = entry.rule(shared);
            self.account(rule, after as isize - before as isize, 0);
        }
        result
    }

    /// Adds an entry. Unless there is [room](Self::make_room) for it, the shard may pass its budget.
    pub fn insert(&mut self, room: &Room, entry: E) -> usize {
        self.account(room.rule, entry.heap_bytes(&self.shared) as isize, 1);
        self.siblings += usize::from(self.has_row(entry.key(&self.shared), room.hash));
        self.entries
            .insert_unique(room.hash, entry, |entry| hash(&self.hasher, entry.key(&self.shared)))
            .bucket_index()
    }

    /// Takes an entry out, and does not call its [`remove`](Entry::remove).
    pub fn take(&mut self, index: usize) -> E {
        let found = self.entries.get_bucket_entry(index).ok().expect("the index is that of an entry");
        let (entry, _) = found.remove();
        self.account(entry.rule(&self.shared), -(entry.heap_bytes(&self.shared) as isize), -1);
        if self.siblings > 0 {
            let key = entry.key(&self.shared);
            self.siblings -= usize::from(self.has_row(key, hash(&self.hasher, key)));
        }
        entry
    }

    /// Whether it is within its budget, and its table need not grow.
    #[inline]
    pub(crate) fn is_within(&self, room: &Room) -> bool {
        self.bytes() <= room.limit && !self.is_crowded()
    }

    /// A little below the table's own bound, which leaves slack for tombstones and for a search for room.
    #[inline]
    fn is_crowded(&self) -> bool {
        self.entries.len() >= self.buckets() * 13 / 16
    }

    /// Makes room for an entry that has allocated `bytes`, and says whether there is now. It takes that from
    /// rules that hold more than the entry's own and, if it `displaces_own`, from that rule too.
    pub fn make_room(&mut self, room: &Room, bytes: usize, displaces_own: bool) -> bool {
        for victim in 0..=MOST_VICTIMS {
            let (len, buckets, table) = (self.entries.len(), self.buckets(), self.entries.allocation_size());
            let free = room.limit.checked_sub(self.bytes() + bytes).or_else(|| {
                E::compact(&mut self.shared, self.entries.iter_mut(), true);
                room.limit.checked_sub(self.bytes() + bytes)
            });
            match free {
                Some(_) if !self.is_crowded() => break,
                Some(free) if free >= table.max(8 * size_of::<E>()) => {
                    self.rehash(room.now, |live| live + live / 4 + 1);
                    break;
                }
                None if len < buckets * 5 / 16 => self.rehash(room.now, |live| live + live / 4 + 1),
                _ if victim < MOST_VICTIMS && self.sacrifice(room, victim, displaces_own, free.is_none()) => {
                }
                None if victim == MOST_VICTIMS && 2 * table > room.limit && self.halve(room, bytes) => break,
                // What is free is kept for a larger table, if that could ever fit.
                _ if !displaces_own && 2 * table < room.limit => return false,
                _ => break,
            }
        }
        let len = self.entries.len();
        if len == self.entries.capacity() && len < self.buckets() * 27 / 32 {
            self.rehash(room.now, |live| live + live / 32 + 1);
        }
        self.entries.len() < self.entries.capacity() && self.bytes() + bytes <= room.limit
    }

    pub(super) fn buckets(&self) -> usize {
        self.entries.num_buckets()
    }

    /// Forgets the idle entries in up to `most` buckets from `start`. Returns where to go on, or `None` at
    /// the end of the table, which it then shrinks if it is mostly empty.
    pub(super) fn sweep(&mut self, start: usize, most: usize, now: Micros) -> Option<usize> {
        let end = self.buckets().min(start + most);
        (start..end).for_each(|index| _ = self.forget_if_idle(index, now));
        if end < self.buckets() {
            return Some(end);
        }
        E::sweep_shared(&mut self.shared, now);
        E::compact(&mut self.shared, self.entries.iter_mut(), false);
        if self.entries.len() < self.buckets().div_ceil(8) {
            self.rehash(now, |live| 2 * live);
            self.by_rule.shrink_to_fit();
        }
        None
    }

    /// Frees an entry among a few that lie near the new one's place, or some of its bytes. An idle one goes
    /// first, if it frees what is lacking, and otherwise one of the rule that holds most. Where the shard
    /// `lacks_bytes`, another rule's entry that has allocated some goes before one that would free only its bucket,
    /// unless it is of those that go last. Returns whether another `round` may help.
    fn sacrifice(&mut self, room: &Room, round: usize, displaces_own: bool, lacks_bytes: bool) -> bool {
        let (buckets, own) = (self.buckets(), self.held_by(room.rule));
        let start = (room.hash as usize).wrapping_add(round * 8 * E::CANDIDATES);
        let (mut best, mut left, mut has_met_larger) = (None, E::CANDIDATES, false);
        for index in (0..buckets.min(8 * E::CANDIDATES)).map(|step| start.wrapping_add(step) & (buckets - 1))
        {
            let heap = self.heap;
            if self.forget_if_idle(index, room.now) && (!lacks_bytes || self.heap < heap) {
                return true;
            }
            let Some(entry) = self.entries.get_bucket(index) else { continue };
            let rule = entry.rule(&self.shared);
            let held = self.held_by(rule);
            has_met_larger |= held > own;
            let sacrifice = match entry.can_shrink(&self.shared) {
                _ if !(if rule == room.rule { displaces_own } else { held > own }) => None,
                true => Some(Sacrifice::Shrink(Reverse(entry.heap_bytes(&self.shared)))),
                false => entry.eviction_priority(&self.shared, room.now).map(Sacrifice::Evict),
            };
            let is_poor = lacks_bytes
                && (rule != room.rule || room.is_urgent)
                && (entry.heap_bytes(&self.shared) == 0 || sacrifice == Some(Sacrifice::Evict(u64::MAX)));
            left -= usize::from(!is_poor && (sacrifice.is_some() || !displaces_own));
            if let Some(candidate) = sacrifice.map(|sacrifice| ((Reverse(held), is_poor), sacrifice, index))
                && best.as_ref().is_none_or(|best| candidate < *best)
            {
                best = Some(candidate);
            }
            if left == 0 {
                break;
            }
        }
        // Evictions and expiry leave gaps in a table, so a rule that holds more may have no entry just here.
        if !has_met_larger && round + 1 < MOST_VICTIMS && self.by_rule.iter().any(|(_, held)| *held > own) {
            return true;
        }
        match best {
            Some((_, Sacrifice::Shrink(_), index)) => {
                self.resize(index, |entry, shared| entry.shrink(shared, room.now))
            }
            Some((_, Sacrifice::Evict(_), index)) => self.evict(index, room),
            None => return false,
        }
        true
    }

    /// An entry that has allocated nothing frees bytes only when the table shrinks. So if a rule holds over twice what
    /// the new entry's would with these `bytes`, this evicts that rule's entries until half the table will do. It says
    /// whether it does now.
    #[cold]
    fn halve(&mut self, room: &Room, bytes: usize) -> bool {
        let (own, most) = (self.held_by(room.rule) + bytes, self.buckets() * 3 / 8);
        let largest = self.by_rule.iter().max_by_key(|(_, held)| *held).filter(|(_, held)| *held > 2 * own);
        let Some(&(largest, _)) = largest else { return false };
        for index in 0..self.buckets() {
            if self.entries.len() <= most {
                self.rehash(room.now, |live| live + 1);
                return true;
            }
            let entry = self.entries.get_bucket(index).filter(|entry| entry.rule(&self.shared) == largest);
            if entry.and_then(|entry| entry.eviction_priority(&self.shared, room.now)).is_some() {
                self.evict(index, room);
            }
        }
        false
    }

    fn evict(&mut self, index: usize, room: &Room) {
        let entry = self.take(index);
        let hash = hash(&self.hasher, entry.key(&self.shared));
        entry.remove(&mut self.shared, Some((room, hash)));
        self.evicted += 1;
    }

    #[inline]
    fn forget_if_idle(&mut self, index: usize, now: Micros) -> bool {
        let idle = self.entries.get_bucket(index).is_some_and(|entry| entry.is_idle(&self.shared, now));
        if idle {
            self.take(index).remove(&mut self.shared, None);
        }
        idle
    }

    /// Moves the entries that are not idle to a table with the `capacity` for their number. Left to itself, the
    /// table would double to be rid of its tombstones.
    fn rehash(&mut self, now: Micros, capacity: impl FnOnce(usize) -> usize) {
        (0..self.buckets()).for_each(|index| _ = self.forget_if_idle(index, now));
        let (table, hash) = (HashTable::with_capacity(capacity(self.entries.len())), |entry: &E| {
            hash(&self.hasher, entry.key(&self.shared))
        });
        for entry in std::mem::replace(&mut self.entries, table) {
            self.entries.insert_unique(hash(&entry), entry, hash);
        }
    }

    fn has_row(&self, key: [u64; 2], hash: u64) -> bool {
        self.entries.find(hash, |entry| entry.key(&self.shared) == key).is_some()
    }

    fn held_by(&self, rule: RuleId) -> usize {
        self.by_rule.binary_search_by_key(&rule, |(rule, _)| *rule).map_or(0, |index| self.by_rule[index].1)
    }

    /// Notes that a rule has `heap` more bytes and `entries` more entries.
    pub(crate) fn account(&mut self, rule: RuleId, heap: isize, entries: isize) {
        self.heap = self.heap.wrapping_add_signed(heap);
        let index = self.by_rule.binary_search_by_key(&rule, |(rule, _)| *rule).unwrap_or_else(|index| {
            self.by_rule.insert(index, (rule, 0));
            index
        });
        let held = &mut self.by_rule[index].1;
        *held = held.wrapping_add_signed(heap + entries * size_of::<E>() as isize);
        if *held == 0 {
            self.by_rule.remove(index);
        }
    }
}

/// Word by word, as a comparison of the two arrays would go through memory.
#[inline(always)]
fn is_of([low, high]: [u64; 2], row: &RowId) -> bool {
    low == row.key[0] && high == row.key[1]
}
