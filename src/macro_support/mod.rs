//! What the expansion of `#[throttle]` calls. It is no part of the public API, and the macro's crate is
//! pinned to this one's exact version.

mod outcome;
mod registry;
mod site;

pub use outcome::{Output, Refusable, Succeeds, admitted, cost, failed_by, once, refuse};
pub(crate) use registry::Registry;
pub use site::{Recipe, Site};
