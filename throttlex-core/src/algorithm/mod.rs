//! The five algorithms, as pure state machines in integers with time passed in.
//!
//! Each state knows `at`, the time of its last change. A clock that reads earlier than that is taken to
//! stand still at `at`, and waits are given from the clock's own reading, so they stay exact.
//!
//! The states are public so that a store can write a [`Record`](crate::Record) down and build it again. The
//! record, or one [`Tally`](crate::Tally) of it, runs them.

mod any_meter;
mod bucket;
pub(crate) mod calendar;
mod concurrent;
mod custom;
mod fixed;
mod log_entries;
mod sliding;
mod usage;

pub(crate) use any_meter::AnyMeter;
pub use bucket::Bucket;
pub(crate) use bucket::Divide;
#[cfg(feature = "stores")]
pub(crate) use bucket::{Level, Width};
#[cfg(feature = "stores")]
pub(crate) use concurrent::Counter;
pub use concurrent::{Slot, Slots};
pub use custom::Custom;
pub use fixed::Window;
#[cfg(feature = "stores")]
pub(crate) use fixed::WindowNow;
pub use sliding::Log;
pub use usage::Usage;

use crate::amendment::Refund;
use crate::quota::Quota;
use crate::time::Micros;

/// What one key has used of one limit, under some algorithm. Every store decides by these functions.
///
/// The built-in algorithms implement it, and a plug-in implements it and [`Persist`](crate::Persist). The methods
/// must be pure and quick, as they may run under a lock and more than once for a request. For a plug-in, `now`
/// never goes back, the count is above 0, and state that is past its [`ttl`](Self::ttl) is replaced by unused state.
pub trait Meter {
    /// Whether `cost`, which is within the quota's capacity, fits at `now`. A rate says [`Fit::Now`] or
    /// [`Fit::After`].
    fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit;

    /// What is left at `now`.
    fn standing(&self, quota: &Quota, now: Micros) -> Standing;

    /// Charges `amount`, whether or not it fits.
    fn add(&mut self, quota: &Quota, now: Micros, amount: u64);

    /// Gives back what it can of a charge that was added to this very state.
    fn give_back(&mut self, quota: &Quota, now: Micros, refund: &Refund);

    /// The time from `now` until the state is the same as none. By default, that is when nothing is used.
    fn ttl(&self, quota: &Quota, now: Micros) -> Micros {
        self.standing(quota, now).reset_after
    }

    // The rest is for the stores, which never ask it of a plug-in.

    /// What is in use at `now`, rounded up. State with nothing in use is the same as none.
    #[doc(hidden)]
    fn used_at(&self, quota: &Quota, now: Micros) -> u64 {
        quota.capacity().saturating_sub(self.standing(quota, now).remaining)
    }

    /// Moves the state back to `now`, which is before its last change, and keeps what is used.
    #[doc(hidden)]
    fn rewind(&mut self, _now: Micros) {}

    /// As [`fit`](Self::fit), for any cost.
    #[doc(hidden)]
    #[inline(always)]
    fn judge(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        if cost > quota.capacity() { Fit::Never } else { self.fit(quota, now, cost) }
    }
}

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
