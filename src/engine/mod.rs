//! The one mechanism behind `Limiter`, `PolicyLimiter` and the macro.
//!
//! A request becomes one [`Step`] for each [`Rule`] that applies. An [`Attempt`] takes the steps to their
//! stores, [`verdict`] makes one decision of the answers, and [`wait`] repeats attempts in a queue.

mod attempt;
mod backend;
mod context;
mod direct;
mod holding;
mod queue;
mod rule;
mod step;
mod subject;
mod verdict;
mod wait;

pub(crate) use attempt::{Attempt, Conclusion, Verb};
pub(crate) use backend::Backend;
pub(crate) use context::{Context, Hook};
pub(crate) use direct::Direct;
pub(crate) use holding::{Holding, Settles};
pub(crate) use rule::{Answer, Rule};
pub(crate) use step::{Costs, Site, Step};
pub(crate) use subject::Subject;
pub(crate) use wait::{Patience, wait};
