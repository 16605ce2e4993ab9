//! A store from two methods over bytes.
//!
//! Implement [`Backend`] for anything that can load a value and replace it if it has not changed.
//! [`CasStore`] then runs ThrottleX's own state machines on those bytes, which gives every algorithm, lists,
//! bans, permits and leases. `docs/custom-stores.md` has a walk-through and the byte format.

mod backend;
mod format;
mod store;
mod worker;

pub use backend::{Backend, BackendError};
pub use format::{FormatError, split_key};
pub use store::CasStore;
