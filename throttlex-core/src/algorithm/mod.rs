//! The five algorithms, as pure state machines in integers with time passed in.
//!
//! Each state knows `at`, the time of its last change. A clock that reads earlier than that is taken to
//! stand still at `at`, and waits are given from the clock's own reading, so they stay exact.
//!
//! The states are public so that a store can write a [`Record`](crate::Record) down and build it again. The
//! record, or one [`Tally`](crate::Tally) of it, runs them.

mod bucket;
mod calendar;
mod concurrent;
mod fixed;
#[cfg(feature = "stores")]
pub(crate) mod narrow;
mod sliding;
mod usage;

pub use bucket::Bucket;
pub use concurrent::{Slot, Slots};
pub use fixed::Window;
#[cfg(feature = "stores")]
pub(crate) use narrow::{Level, Narrow};
pub use sliding::Log;
pub use usage::Usage;

use crate::time::Micros;

/// Whether a cost fits a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fit {
    /// It fits now.
    #[default]
    Now,
    /// It fits after this long if nothing else arrives, and not a microsecond earlier.
    After(Micros),
    /// It fits once other permits are released.
    Busy,
    /// It is more than the limit can hold.
    Never,
}

/// What is left of a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// The largest cost that would pass.
    pub remaining: u64,
    /// The time until nothing is used. 0 if nothing is, and for concurrency, where nobody can know.
    pub reset_after: Micros,
}
