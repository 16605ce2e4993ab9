//! The in-process store.

mod entry;
mod lock;
mod locks;
mod mask;
mod shapes;
mod shard;
mod store;
mod sweep;

pub use lock::{SpinGuard, SpinLock};
pub use store::{EvictionListener, MemoryStats, MemoryStore};
