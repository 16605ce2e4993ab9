//! What stands between a rule and a store that can fail.

mod census;
mod failover;
mod link;
mod node;
mod releases;
mod renewals;
mod routine;

pub(crate) use failover::Remote;
pub(crate) use link::{Errand, Link};
pub(crate) use renewals::SLOT_TTL;
