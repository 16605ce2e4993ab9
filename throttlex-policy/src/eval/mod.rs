//! A policy compiled for evaluation: from a request to the rules, keys and limits that apply.

mod evaluator;
mod explanation;
mod facts;
mod glob;
mod index;
mod key_plan;
mod members;
mod probe;
mod trie;

pub use evaluator::{Evaluator, Flow, Match};
pub use explanation::{Explanation, Finding};
