//! Metrics and `tracing` events. `docs/observability.md` lists them.
//!
//! No key is ever a label or a field. Counters go to the recorder as things happen, through handles that
//! each thread keeps. Gauges are published by a sampler, so they reach a recorder that is installed late.

mod catalog;
mod handles;
mod log;
mod observer;
mod sampler;

pub(crate) use observer::Observer;
