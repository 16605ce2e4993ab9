//! A rule's watches by key, within a budget of bytes.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use parking_lot::Mutex;
use throttlex_core::{KeyBytes, Micros};

use super::watch::{Watch, Worth};

const SHARDS: usize = 16;
/// After this many visits to a shard, as many watches of some shard are looked at. That is one look for
/// each new key, and they get another of their own, so idle keys go faster than new ones come.
const SWEEP: usize = 16;
/// How many watches are compared to find one to evict.
const CANDIDATES: usize = 64;
/// What a key takes in a shard's map, which may be half empty.
const SLOT_BYTES: usize = 2 * (size_of::<(KeyBytes, Box<Watch>)>() + 2 * size_of::<usize>());

pub(super) struct Table {
    shards: Box<[Mutex<Shard>]>,
    hasher: ahash::RandomState,
    /// The shard to sweep next.
    turn: AtomicUsize,
}

/// The budget is spent on keys that must not be forgotten.
pub(super) struct Full;

#[derive(Default)]
struct Shard {
    watches: IndexMap<KeyBytes, Box<Watch>, ahash::RandomState>,
    budget: usize,
    bytes: usize,
    /// The position that was looked at last.
    cursor: usize,
    visits: usize,
    /// The watches that it has ever made.
    made: u64,
}

impl Table {
    pub(super) fn new(budget: usize) -> Self {
        let shard = |_| Mutex::new(Shard { budget: budget / SHARDS, ..Shard::default() });
        Self {
            shards: (0..SHARDS).map(shard).collect(),
            hasher: Default::default(),
            turn: AtomicUsize::new(0),
        }
    }

    /// Runs `visit` on the key's watch, if it has one.
    pub(super) fn visit<T>(&self, key: &KeyBytes, visit: impl FnOnce(&mut Watch) -> T) -> Option<T> {
        let mut shard = self.shard(key).lock();
        let index = shard.watches.get_index_of(key)?;
        Some(shard.visit(index, visit))
    }

    /// Runs `visit` on the key's watch, which is new if it had none. Also gives the number of keys evicted.
    pub(super) fn visit_or_insert<T>(
        &self,
        key: &KeyBytes,
        now: Micros,
        visit: impl FnOnce(&mut Watch) -> T,
    ) -> (Result<T, Full>, u64) {
        let (mut shard, mut evicted) = (self.shard(key).lock(), 0);
        let index = shard.watches.get_index_of(key).map_or_else(|| shard.insert(key, now, &mut evicted), Ok);
        let result = index.map(|index| shard.visit(index, visit));
        shard.visits += 1;
        if shard.visits.is_multiple_of(SWEEP) {
            drop(shard);
            self.shards[self.turn.fetch_add(1, Relaxed) % SHARDS].lock().sweep(SWEEP, now);
        }
        (result, evicted)
    }

    pub(super) fn remove(&self, key: &KeyBytes) -> Option<Box<Watch>> {
        let mut shard = self.shard(key).lock();
        let index = shard.watches.get_index_of(key)?;
        shard.remove(index)
    }

    /// Runs `visit` on every watch, and holds up the keys of one shard at a time.
    pub(super) fn for_each(&self, mut visit: impl FnMut(&KeyBytes, &mut Watch)) {
        for shard in &self.shards {
            shard.lock().watches.iter_mut().for_each(|(key, watch)| visit(key, watch));
        }
    }

    fn shard(&self, key: &KeyBytes) -> &Mutex<Shard> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }
}

impl Shard {
    fn visit<T>(&mut self, index: usize, visit: impl FnOnce(&mut Watch) -> T) -> T {
        let watch = &mut self.watches[index];
        self.bytes -= watch.bytes();
        let result = visit(watch);
        self.bytes += watch.bytes();
        result
    }

    fn insert(&mut self, key: &KeyBytes, now: Micros, evicted: &mut u64) -> Result<usize, Full> {
        self.sweep(1, now);
        while self.bytes >= self.budget {
            let victim = self.victim(now).ok_or(Full)?;
            *evicted += self.remove(victim).map_or(0, |watch| u64::from(!watch.is_idle(now)));
        }
        self.made += 1;
        let watch = Box::new(Watch::new(self.made, now));
        self.bytes += SLOT_BYTES + watch.bytes();
        Ok(self.watches.insert_full(*key, watch).0)
    }

    /// Looks at the next `looks` watches, and forgets the idle ones.
    fn sweep(&mut self, looks: usize, now: Micros) {
        for _ in 0..looks.min(self.watches.len()) {
            if let Some(index) = self.next().filter(|index| self.watches[*index].is_idle(now)) {
                self.remove(index);
            }
        }
        if self.watches.len() < self.watches.capacity() / 4 {
            self.watches.shrink_to(2 * self.watches.len());
        }
    }

    /// The least loss among the next watches. Never an open breaker, so a flood of keys closes none.
    fn victim(&mut self, now: Micros) -> Option<usize> {
        let mut best = None;
        for _ in 0..CANDIDATES.min(self.watches.len()) {
            let index = self.next()?;
            let watch = &self.watches[index];
            let worth = if watch.is_idle(now) { Worth::Little } else { watch.worth() };
            if worth == Worth::Little {
                return Some(index);
            }
            if worth == Worth::News {
                best = best.max(Some((watch.unused_for(now), index)));
            }
        }
        best.map(|(_, index)| index)
    }

    /// Walks from the last watch to the first, as a removal moves the last one.
    fn next(&mut self) -> Option<usize> {
        let last = self.watches.len().checked_sub(1)?;
        self.cursor = self.cursor.wrapping_sub(1).min(last);
        Some(self.cursor)
    }

    fn remove(&mut self, index: usize) -> Option<Box<Watch>> {
        let (_, watch) = self.watches.swap_remove_index(index)?;
        self.bytes -= SLOT_BYTES + watch.bytes();
        Some(watch)
    }
}
