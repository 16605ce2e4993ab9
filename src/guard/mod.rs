//! A rule's circuit breakers and adaptive counts: one of each for a key, kept in this process.
//!
//! A request gets an [`Entry`] from its rule's [`Guard`]. The guard has a table, with a watch for each key
//! that has lately had a permit. The watch holds the pure state machines.

mod entry;
mod gate;
mod health;
mod table;
mod watch;

pub(crate) use entry::Entry;
pub(crate) use gate::Guard;
pub use health::Health;
