//! State by rule and key, in shards, within a budget of bytes.
//!
//! `MemoryStore`, leases and circuit breakers each keep theirs in a [`Table`], and the tables of one limiter
//! divide one [`Budget`]. A table forgets idle entries as a by-product of use. At its budget it takes room
//! from the rule that holds most, so a flood of keys on one rule costs the others nothing.

mod budget;
mod lock;
mod row;
mod shard;
mod sweep;

use ahash::RandomState;

pub use budget::{Budget, Share};
pub use lock::SpinGuard;
use lock::SpinLock;
pub use row::{RowId, RuleId};
pub use shard::{Room, Shard};
use sweep::Sweep;

use crate::time::Micros;

const USUAL_SHARDS: usize = 256;
const LEAST_SHARD_BYTES: usize = 64 << 10;
/// A shard is rehashed under its lock, and at this size that takes a fraction of a millisecond.
const MOST_SHARD_BYTES: usize = 1 << 20;

/// Sharded entries of the type `E`. One row can have several, which share its hash.
pub struct Table<E: Entry> {
    shards: Box<[SpinLock<Shard<E>>]>,
    hasher: RandomState,
    sweep: Sweep,
    share: Share,
}

/// What a [`Table`] has to know of its entries.
pub trait Entry: Sized {
    /// What the entries of one shard have in common.
    type Shared: Default;

    /// How many entries are compared to choose one to evict.
    const CANDIDATES: usize = 8;
    /// The sixteenths of the budget that are set aside for what [`remove`](Self::remove) keeps.
    const RESERVE: usize = 0;

    /// The [`key`](RowId::key) of its row.
    fn key(&self, shared: &Self::Shared) -> [u64; 2];

    /// The [`rule`](RowId::rule) of its row.
    fn rule(&self, shared: &Self::Shared) -> RuleId;

    /// What it has allocated.
    fn heap_bytes(&self, shared: &Self::Shared) -> usize;

    /// Whether forgetting it would lose nothing.
    fn is_idle(&self, shared: &Self::Shared, now: Micros) -> bool;

    /// The entry with the lowest is evicted first. `None` if it must stay.
    fn eviction_priority(&self, shared: &Self::Shared, now: Micros) -> Option<u64>;

    /// Whether [`shrink`](Self::shrink) frees anything. That is tried before any eviction.
    fn can_shrink(&self, _shared: &Self::Shared) -> bool {
        false
    }

    /// Gives up some of its [`heap_bytes`](Self::heap_bytes).
    fn shrink(&mut self, _shared: &mut Self::Shared, _now: Micros) {}

    /// The table has removed it: as idle, or to make the room that `evicted_for` asks for. With that comes
    /// the entry's hash.
    fn remove(self, _shared: &mut Self::Shared, _evicted_for: Option<(&Room, u64)>) {}

    /// What `shared` has allocated outside the [reserve](Self::RESERVE).
    fn shared_bytes(_shared: &Self::Shared) -> usize {
        0
    }

    /// Lets `shared` free the places of entries that have gone, if there are many or the shard lacks bytes.
    fn compact<'e>(
        _shared: &mut Self::Shared,
        _entries: impl Iterator<Item = &'e mut Self>,
        _lacks_bytes: bool,
    ) where
        Self: 'e,
    {
    }

    /// Lets `shared` forget what has expired.
    fn sweep_shared(_shared: &mut Self::Shared, _now: Micros) {}
}

impl<E: Entry> Table<E> {
    /// An empty table that keeps within `share`.
    pub fn new(share: Share) -> Self {
        let bytes = share.most();
        let shards =
            (bytes / LEAST_SHARD_BYTES).clamp(1, USUAL_SHARDS).max(bytes / MOST_SHARD_BYTES).min(4_096);
        Self::with_shards(share, 1 << shards.ilog2())
    }

    /// A table with no budget, which forgets idle entries only when a shard is full.
    pub(crate) fn unswept() -> Self {
        let table = Self::with_shards(Budget::new(usize::MAX).share(1), USUAL_SHARDS);
        table.sweep.stop();
        table
    }

    fn with_shards(share: Share, shards: usize) -> Self {
        let hasher = RandomState::new();
        let shards = (0..shards).map(|_| SpinLock::new(Shard::new(hasher.clone()))).collect();
        Self { shards, hasher, sweep: Sweep::default(), share }
    }

    /// Its part of the budget.
    pub fn share(&self) -> &Share {
        &self.share
    }

    /// The hash of a row's entries.
    #[inline(always)]
    pub fn hash(&self, row: &RowId) -> u64 {
        hash(&self.hasher, row.key)
    }

    /// Which shard has the entries with this hash. Whoever locks several does so in rising order.
    #[inline(always)]
    pub fn shard_of(&self, hash: u64) -> usize {
        // A shard's own table uses the lowest and the highest bits.
        (hash >> 40) as usize & (self.shards.len() - 1)
    }

    /// Locks a shard.
    #[inline(always)]
    pub fn lock(&self, shard: usize) -> SpinGuard<'_, Shard<E>> {
        self.shards[shard].lock()
    }

    /// How many shards it has.
    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Locks each shard in turn.
    pub fn shards(&self) -> impl Iterator<Item = SpinGuard<'_, Shard<E>>> {
        self.shards.iter().map(SpinLock::lock)
    }

    /// Runs `work` on the entry of a row that has at most one, under its lock.
    #[inline]
    pub fn with<R>(&self, row: &RowId, work: impl FnOnce(&mut E) -> R) -> Option<R> {
        let hash = self.hash(row);
        let mut shard = self.lock(self.shard_of(hash));
        let index = shard.find(row, hash, |_, _| true)?;
        Some(shard.update(index, work))
    }

    /// Takes out the entry of a row that has at most one.
    pub fn remove(&self, row: &RowId) -> Option<E> {
        let hash = self.hash(row);
        let mut shard = self.lock(self.shard_of(hash));
        shard.find(row, hash, |_, _| true).map(|index| shard.take(index))
    }

    /// What [`Shard::make_room`] needs to know for an entry of `row`.
    pub fn room(&self, row: &RowId, hash: u64, now: Micros) -> Room {
        // One more part is for the second table that a shard has while it is rehashed.
        let part = self.share.bytes() / (self.shards.len() + 1);
        let reserve = part / 16 * E::RESERVE;
        Room { rule: row.rule, hash, limit: part - reserve, reserve, now, is_urgent: false }
    }

    /// Forgets some idle entries, if that is due. The caller holds no lock.
    #[inline(always)]
    pub fn sweep(&self, now: Micros) {
        if self.sweep.is_due(now) {
            self.sweep.step(&self.shards, now);
        }
    }
}

#[inline(always)]
fn hash(hasher: &RandomState, [low, high]: [u64; 2]) -> u64 {
    hasher.hash_one(u128::from(high) << 64 | u128::from(low))
}
