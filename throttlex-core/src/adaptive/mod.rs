//! The controller of adaptive limits, as a pure state machine.
//!
//! Three things move the count, each on its own time scale:
//!
//! - A **rise**, by a small step a second, once the limit has been denying requests for some time and while
//!   latency shows no queue. After an outage it doubles, up to the count that was last good. While a queue
//!   builds toward a rate's target, the count *eases* down instead, by a few percent.
//! - A **cut**, at once and by up to half, when more calls fail or miss the target than chance explains.
//! - A **trim**, for rates with a target, which lowers the count while a queue builds and restores it as the queue
//!   drains. A rate sets how fast a queue grows, not how long it is, so without the trim the count would oscillate.
//!
//! A large sliding window is also paced after a cut, which leaves its count alone. The source uses these terms:
//!
//! | Term | Is |
//! |---|---|
//! | level | The count before the trim, with a fraction. |
//! | bad call | One that failed or missed the target. |
//! | saturated | Demand is above the count, so that the limit denies requests. |
//! | lag | How long a change of the count takes to show in latency. At least a second. |
//! | tick | The unit of time: a second, or a quarter of the lag if that is longer. |
//! | round | A thirty-second of a tick, after which the count is worked out again. |
//!
//! ```
//! use core::time::Duration;
//! use throttlex_core::{Limit, adaptive::Controller};
//!
//! let limit = Limit::bucket(100, Duration::from_secs(1)).adaptive(20, 500, None);
//! let mut controller = Controller::new(&limit, 0).unwrap();
//! for _ in 0..10 {
//!     controller.admitted(0);
//!     controller.record(0, true, 5_000);
//! }
//! assert_eq!(controller.count(), 50);
//! ```

mod controller;
mod latency;
mod overload;
mod pacer;
mod period_latency;
mod pressure;
mod ratio;
mod recovery;
#[cfg(test)]
mod tests;

pub use controller::Controller;
