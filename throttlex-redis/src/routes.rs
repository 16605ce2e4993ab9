//! Which node serves which slot.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The node of each slot. The store's thread writes it, and callers read it to place their keys.
pub(crate) struct Routes(Box<[AtomicU32]>);

impl Routes {
    /// The node of slots whose server is not known. It has none itself, and holds their calls until it is.
    pub(crate) const UNKNOWN: usize = 0;

    pub(crate) fn new(slots: u16) -> Self {
        Self((0..slots).map(|_| AtomicU32::new(Self::UNKNOWN as u32)).collect())
    }

    pub(crate) fn node(&self, slot: u16) -> usize {
        self.0.get(usize::from(slot)).map_or(Self::UNKNOWN, |node| node.load(Relaxed) as usize)
    }

    pub(crate) fn set(&self, slot: u16, node: usize) {
        if let Some(route) = self.0.get(usize::from(slot)) {
            route.store(node as u32, Relaxed);
        }
    }

    /// Which of `nodes` nodes serve a slot.
    pub(crate) fn in_use(&self, nodes: usize) -> Vec<bool> {
        let mut used = vec![false; nodes];
        self.0.iter().for_each(|node| used[node.load(Relaxed) as usize] = true);
        used
    }
}
