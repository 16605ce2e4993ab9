//! The one way in which `Limiter`, `PolicyLimiter`, the macro and the HTTP gate decide.
//!
//! A [`Subject`] lends a [`Plan`] of the [`Rule`]s that apply to a request, and [`decide()`] charges them. A store in
//! memory answers at once. Where there are more to ask (leases, remote stores, breakers), an `Attempt` asks them in
//! turn. Both end in a `Verdict`, and keep a `Reservation` for each rule of a permit. [`wait()`] decides again
//! in a queue.

mod attempt;
mod context;
mod correction;
mod costs;
mod counting;
mod decide;
mod in_memory;
mod ledger;
mod partial;
mod plan;
mod queue;
mod report;
mod reservation;
mod rule;
mod settlements;
mod suspended;
mod threshold;
mod verdict;
mod wait;

pub(crate) use context::Context;
pub(crate) use correction::Correction;
pub(crate) use costs::Costs;
pub(crate) use decide::{Ask, Conclusion, Grant, decide};
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub(crate) use ledger::Ledgers;
pub(crate) use ledger::Settles;
pub(crate) use plan::{Claim, Plan, Subject};
pub(crate) use reservation::Reservations;
pub(crate) use rule::{Backend, Rule};
pub(crate) use settlements::Handle;
pub(crate) use wait::{WaitMode, decide_behind_kept_room, wait};

pub(crate) use crate::decision::Verb;
