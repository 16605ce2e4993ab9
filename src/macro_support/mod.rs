//! What the expansion of `#[throttle]` calls. It is no part of the public API, and the macro's crate is
//! pinned to this one's exact version.

mod function_limiter;
mod outcome;
mod registry;

pub use function_limiter::{FunctionLimiter, LimiterConfig};
pub use outcome::{Output, Refusable, Succeeds, admitted, cost, failed_by, once, refuse};
pub(crate) use registry::Registry;
