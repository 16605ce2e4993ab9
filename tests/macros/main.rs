//! `#[throttle]`. Its compile errors are tested in `throttlex-macros`, and a renamed crate by
//! `scripts/check-consumer`.

mod forms;
mod outcomes;
mod scopes;
mod shapes;
#[path = "../memory/waiting/stage.rs"]
mod stage;
mod stores;
