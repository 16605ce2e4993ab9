//! Which node serves which slot.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

use ahash::AHashMap;

/// The route of each slot. The store's thread writes them, and callers read them to place their keys.
pub(crate) struct Routes(Box<[Route]>);

#[derive(Default)]
struct Route {
    node: AtomicU32,
    shard: AtomicU16,
}

impl Routes {
    /// The node of slots whose server is not known, as none is at first. It has no server itself, and holds
    /// their calls until they have one.
    pub(crate) const UNKNOWN: usize = 0;

    pub(crate) fn new(slots: u16) -> Self {
        Self((0..slots).map(|_| Route::default()).collect())
    }

    pub(crate) fn node(&self, slot: u16) -> usize {
        self.0.get(usize::from(slot)).map_or(Self::UNKNOWN, |route| route.node.load(Relaxed) as usize)
    }

    /// The lowest slot of the node that serves `slot`, by which limiters keep their circuit breakers.
    ///
    /// Unlike a node's index it passes to a replica that takes over. So the replica closes the breaker that
    /// its primary opened, which would otherwise be reported as open for good.
    pub(crate) fn shard(&self, slot: u16) -> u16 {
        self.0.get(usize::from(slot)).map_or(0, |route| route.shard.load(Relaxed))
    }

    pub(crate) fn set(&self, slot: u16, node: usize) {
        if let Some(route) = self.0.get(usize::from(slot)) {
            route.node.store(node as u32, Relaxed);
        }
    }

    /// Brings each slot's [shard](Self::shard) up to date, and returns the shard of each node that has one.
    pub(crate) fn number_shards(&self) -> AHashMap<usize, u16> {
        let mut shards = AHashMap::new();
        for (route, slot) in self.0.iter().zip(0..) {
            route.shard.store(*shards.entry(self.node(slot)).or_insert(slot), Relaxed);
        }
        shards
    }
}
