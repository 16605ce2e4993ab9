//! Exact, fast rate limiting for any executor.

pub use throttlex_core::*;
