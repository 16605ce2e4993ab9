//! The circuit breaker, as a pure state machine.
//!
//! ```
//! use throttlex_core::breaker::{Breaker, BreakerState};
//! use throttlex_core::{BreakerSettings, time::SECOND};
//!
//! let mut breaker = Breaker::new(BreakerSettings::new(100, 1));
//! let call = breaker.admit(0).unwrap();
//! breaker.record(call, true, SECOND);
//! assert_eq!(breaker.admit(11 * SECOND), Err(20 * SECOND));
//!
//! let probe = breaker.admit(31 * SECOND).unwrap();
//! breaker.record(probe, false, 32 * SECOND);
//! assert_eq!(breaker.state(), BreakerState::Closed);
//! ```

mod history;
mod machine;
mod probes;
pub(crate) mod settings;
mod state;
#[cfg(test)]
mod tests;

pub use machine::{Breaker, Pass};
pub use state::BreakerState;
