//! A map by rule and key that costs little to search for a key that is not in it.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use throttlex_core::table::RowId;

const SHARDS: usize = 256;

pub(super) struct Table<V> {
    len: AtomicUsize,
    /// Made at the first insertion, as most limiters never have a waiter.
    shards: OnceLock<Box<[Shard<V>; SHARDS]>>,
}

struct Shard<V> {
    /// So that a search of an empty shard takes no lock.
    len: AtomicUsize,
    entries: Mutex<HashMap<RowId, V, ahash::RandomState>>,
}

impl<V> Table<V> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    /// Calls `read` on the value of `id`, if there is one, with its shard locked.
    #[inline]
    pub(super) fn read<R>(&self, id: RowId, read: impl FnOnce(&V) -> R) -> Option<R> {
        let shard = &self.shards.get()?[shard_of(id)];
        if shard.len.load(SeqCst) == 0 { None } else { shard.entries.lock().get(&id).map(read) }
    }

    /// Lets `update` insert, change or remove the value of `id`, with its shard locked.
    pub(super) fn update<R>(&self, id: RowId, update: impl FnOnce(&mut Option<V>) -> R) -> R {
        let new_shard = |_| Shard { len: AtomicUsize::new(0), entries: Mutex::default() };
        let shard = &self.shards.get_or_init(|| Box::new(std::array::from_fn(new_shard)))[shard_of(id)];
        let mut entries = shard.entries.lock();
        let mut value = entries.remove(&id);
        let result = update(&mut value);
        entries.extend(value.map(|value| (id, value)));
        if entries.len() < entries.capacity() / 8 {
            entries.shrink_to_fit();
        }
        let before = shard.len.swap(entries.len(), SeqCst);
        if before != entries.len() {
            self.len.fetch_add(entries.len().wrapping_sub(before), SeqCst);
        }
        result
    }

    pub(super) fn values(&self) -> Vec<V>
    where
        V: Clone,
    {
        let shards = self.shards.get().into_iter().flat_map(|shards| shards.iter());
        shards.flat_map(|shard| shard.entries.lock().values().cloned().collect::<Vec<_>>()).collect()
    }
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { len: AtomicUsize::new(0), shards: OnceLock::new() }
    }
}

/// A row's key is salted, so the hash needs no secret.
fn shard_of(id: RowId) -> usize {
    const HASHER: ahash::RandomState = ahash::RandomState::with_seeds(1, 2, 3, 4);
    HASHER.hash_one((id.key[0], id.key[1])) as usize % SHARDS
}
