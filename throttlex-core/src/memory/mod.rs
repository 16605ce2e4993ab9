//! The in-process store.
//!
//! It has one [`Table`](crate::table::Table) entry for each limit of each key, and one for a key's bans. What
//! it evicts at its budget goes into a sketch, from which a key with no entry starts.

mod amend;
mod bans;
mod check;
mod check_in_full;
mod decide;
mod entry;
mod labels;
mod packed;
mod pass;
mod sketch;
mod store;
mod unpacked;

pub(crate) use check::Checker;
pub use decide::{Answers, Outcomes, RuleCheck};
pub use store::{MemoryStats, MemoryStore};
