//! Leases by key, within a byte budget.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use ahash::RandomState;
use hashbrown::HashTable;
use throttlex_core::time::SECOND;
use throttlex_core::{KeyBytes, Micros, Scope, SpinLock};

use super::account::Account;
use super::tap::Tap;

const MOST_SHARDS: usize = 32;
const LEAST_SHARD_BYTES: usize = 256 << 10;

/// A key that finds no room here has no lease, which is slower and never wrong.
pub(super) struct Table {
    shards: Box<[SpinLock<Shard>]>,
    hasher: RandomState,
    /// The bytes that one shard may take.
    budget: usize,
    closed: AtomicBool,
}

/// One key's entry. What a check reads comes first, so that it touches few cache lines.
#[repr(C)]
pub(super) struct Lease {
    id: [u64; 2],
    pub(super) tap: Option<Tap>,
    account: Account,
    pub(super) scope: Scope,
    pub(super) key: KeyBytes,
    hash: u64,
}

#[derive(Default)]
struct Shard {
    leases: HashTable<Box<Lease>>,
    bytes: usize,
    swept: Micros,
}

impl Table {
    pub(super) fn new(budget: usize) -> Self {
        let shards = 1 << (budget / LEAST_SHARD_BYTES).clamp(1, MOST_SHARDS).ilog2();
        Self {
            shards: (0..shards).map(|_| SpinLock::default()).collect(),
            hasher: RandomState::new(),
            budget: budget / shards,
            closed: AtomicBool::new(false),
        }
    }

    /// Runs `work` on a key's account, under a lock.
    pub(super) fn with<R>(
        &self,
        scope: &Scope,
        key: &KeyBytes,
        work: impl FnOnce(&mut Account) -> R,
    ) -> Option<R> {
        self.with_lease(scope, key, |lease| work(lease.account()))
    }

    #[inline(always)]
    pub(super) fn with_lease<R>(
        &self,
        scope: &Scope,
        key: &KeyBytes,
        work: impl FnOnce(&mut Lease) -> R,
    ) -> Option<R> {
        let (id, hash, shard) = self.address(scope, key);
        Some(work(shard.lock().leases.find_mut(hash, |lease| lease.id == id)?))
    }

    /// Does nothing if the key has an account, there is no room, or the table is closed.
    pub(super) fn insert(&self, scope: Scope, key: KeyBytes, account: Account, now: Micros) {
        let (id, hash, shard) = self.address(&scope, &key);
        let lease = Box::new(Lease { id, tap: None, account, scope, key, hash });
        let mut shard = shard.lock();
        shard.sweep(now);
        // A table that grows has the old one beside one of twice the size.
        let room = shard.bytes + lease.bytes() + 3 * shard.leases.allocation_size() <= self.budget;
        if room && !self.closed.load(SeqCst) && shard.leases.find(hash, |lease| lease.id == id).is_none() {
            shard.bytes += lease.bytes();
            shard.leases.insert_unique(hash, lease, |lease| lease.hash);
        }
    }

    pub(super) fn remove(&self, scope: &Scope, key: &KeyBytes) -> Option<Box<Lease>> {
        let (id, hash, shard) = self.address(scope, key);
        let mut shard = shard.lock();
        let (lease, _) = shard.leases.find_entry(hash, |lease| lease.id == id).ok()?.remove();
        shard.bytes -= lease.bytes();
        Some(lease)
    }

    /// Removes every lease, and takes no more.
    pub(super) fn close(&self) -> impl Iterator<Item = Box<Lease>> {
        self.closed.store(true, SeqCst);
        self.shards.iter().flat_map(|shard| std::mem::take(&mut *shard.lock()).leases)
    }

    #[inline(always)]
    fn address(&self, scope: &Scope, key: &KeyBytes) -> ([u64; 2], u64, &SpinLock<Shard>) {
        let id = scope.mask(key);
        let hash = self.hasher.hash_one(u128::from(id[1]) << 64 | u128::from(id[0]));
        // The table uses the lowest and the highest bits.
        (id, hash, &self.shards[(hash >> 40) as usize & (self.shards.len() - 1)])
    }
}

impl Lease {
    /// Closes the tap first.
    pub(super) fn account(&mut self) -> &mut Account {
        if let Some(tap) = self.tap.take() {
            self.account.close_tap(&tap);
        }
        &mut self.account
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.account.most_heap_bytes()
    }
}

impl Shard {
    /// Forgets idle keys, at most ten times a second.
    fn sweep(&mut self, now: Micros) {
        if now.abs_diff(self.swept) >= SECOND / 10 {
            self.swept = now;
            for lease in self.leases.extract_if(|lease| lease.account.is_idle(now)) {
                self.bytes -= lease.bytes();
            }
            self.leases.shrink_to(2 * self.leases.len(), |lease| lease.hash);
        }
    }
}
