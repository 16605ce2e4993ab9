//! The in-process store.

mod entry;
mod keyless;
mod lane;
mod lock;
mod locks;
mod mask;
mod prefetch;
mod shapes;
mod shard;
mod shards;
mod store;
mod sweep;

pub use lane::Lane;
pub use lock::{SpinGuard, SpinLock};
pub use shards::EvictionListener;
pub use store::{MemoryStats, MemoryStore};
