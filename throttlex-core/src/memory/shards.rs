//! All shards of a store: finding a key's, and working under their locks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{OnceLock, Weak};

use ahash::RandomState;
use parking_lot::Mutex;

use super::entry::Id;
use super::lock::SpinLock;
use super::locks::{Address, Locks};
use super::prefetch::Hint;
use super::shapes::Shapes;
use super::shard::{Common, MOST_SHARDS, Shard};
use super::sweep::Sweep;
use crate::clock::{AnyClock, Clock, SystemClock};
use crate::key_bytes::KeyBytes;
use crate::request::{Mode, Part, Ruling, Scope};
use crate::time::Micros;

const LEAST_SHARD_BYTES: usize = 256 << 10;
/// The most that one charge allocates, which is a full sliding log.
const MOST_GROWTH: usize = 32 << 10;

/// Hears how many keys a [`MemoryStore`](super::MemoryStore) has just evicted.
pub type EvictionListener = dyn Fn(u64) + Send + Sync;

#[repr(C)]
pub(super) struct Shards {
    pub(super) shards: Box<[SpinLock<Shard>]>,
    pub(super) clock: OnceLock<AnyClock>,
    pub(super) common: Common,
    pub(super) sweep: Sweep,
    pub(super) evictions: AtomicU64,
    pub(super) listeners: Mutex<Vec<Weak<EvictionListener>>>,
}

impl Shards {
    pub(super) fn new(bytes: usize) -> Self {
        let shards = 1 << (bytes / LEAST_SHARD_BYTES).clamp(1, MOST_SHARDS).ilog2();
        // One more share is for the second table that a shard has while it resizes.
        let share = bytes / (shards + 1);
        // Calibrates the clock now rather than in the first check.
        SystemClock.now();
        Self {
            shards: (0..shards).map(|index| SpinLock::new(Shard::new(index))).collect(),
            clock: OnceLock::new(),
            common: Common {
                hasher: RandomState::new(),
                budget: share - MOST_GROWTH.min(share / 4),
                shapes: Shapes::new(),
                hints: std::array::from_fn(|_| Hint::default()),
            },
            sweep: Sweep::default(),
            evictions: AtomicU64::new(0),
            listeners: Mutex::default(),
        }
    }

    #[inline(always)]
    pub(super) fn now(&self) -> Micros {
        match self.clock.get() {
            Some(clock) if !clock.is_system() => clock.now(),
            _ => SystemClock.now(),
        }
    }

    #[inline(always)]
    pub(super) fn address(&self, scope: &Scope, key: &KeyBytes) -> Address {
        self.locate(scope.mask(key))
    }

    #[inline(always)]
    pub(super) fn locate(&self, id: Id) -> Address {
        let hash = self.common.hash(id);
        // The table uses the lowest and the highest bits.
        let shard = (hash >> 40) as usize & (self.shards.len() - 1);
        self.common.hints[shard % MOST_SHARDS].prefetch(hash);
        Address { id, hash, shard }
    }

    #[inline(always)]
    pub(super) fn sweep(&self, now: Micros) {
        if self.sweep.is_due(now) {
            self.sweep.step(&self.shards, &self.common, now);
        }
    }

    /// Decides a request's only part, unless its shard has to make room first.
    #[inline]
    pub(super) fn decide_alone(&self, mode: Mode, part: &Part, ruling: &mut Ruling) -> bool {
        let Address { id, hash, shard } = self.address(&part.scope, &part.key);
        let mut shard = self.shards[shard].lock();
        if !shard.has_room(&self.common, 1) {
            return false;
        }
        // Under the lock: a stale reading would look like a clock that has stepped back.
        let now = self.now();
        shard.update(&self.common, hash, id, |record| record.rule(part, mode, now, ruling));
        drop(shard);
        self.sweep(now);
        true
    }

    /// Runs `work` with the shards locked, and then does what must wait until they are not.
    #[inline]
    pub(super) fn locked<R>(
        &self,
        addresses: &[Address],
        work: impl FnOnce(&mut Locks<'_>, Micros) -> R,
    ) -> R {
        let mut locks = Locks::take(&self.shards, addresses);
        let now = self.now();
        let result = work(&mut locks, now);
        let evicted = locks.release();
        if evicted > 0 {
            self.report(evicted);
        }
        self.sweep(now);
        result
    }

    #[cold]
    fn report(&self, evicted: u64) {
        self.evictions.fetch_add(evicted, Relaxed);
        let listeners: Vec<_> = self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
        listeners.iter().for_each(|listener| listener(evicted));
    }
}
