//! The one mechanism behind `Limiter`, `PolicyLimiter` and the macro.
//!
//! A [`Subject`] makes a [`Plan`] of the [`Rule`]s that apply to a request. One store in memory decides that
//! on the spot. Otherwise an [`Attempt`] takes a [`Step`] for each rule to its store. [`verdict`] makes one
//! decision of the answers, and [`wait()`] repeats attempts in a queue.

mod attempt;
mod backend;
mod context;
mod costs;
mod direct;
mod holding;
mod plan;
mod queue;
mod rule;
mod step;
mod subject;
mod verdict;
mod wait;

pub(crate) use attempt::{Attempt, Conclusion, Verb};
pub(crate) use backend::Backend;
pub(crate) use context::{Context, Hook};
pub(crate) use costs::Costs;
pub(crate) use direct::Direct;
pub(crate) use holding::{Holding, Settles};
pub(crate) use plan::{Claim, Plan};
pub(crate) use rule::{Answer, Rule};
pub(crate) use step::Site;
use step::Step;
pub(crate) use subject::Subject;
pub(crate) use wait::{Patience, wait};
