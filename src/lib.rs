//! Exact, fast rate limiting for any executor.
//!
//! | To | Use |
//! |---|---|
//! | limit a function | [`#[throttle("10/min sliding")]`](throttle) |
//! | limit by key, wait, reserve and settle | [`Limiter`] and [`Permit`] |
//! | load rules from a file at run time | [`Policy`] and [`PolicyLimiter`] |
//! | share limits across a fleet | `redis::RedisStore` (feature `redis`) |
//! | count by an algorithm of your own | [`plugin`] |
//! | keep limits across restarts, with no server | `SqliteStore` (feature `sqlite`) |
//! | keep limits in a database of your own | [`cas`] or [`Store`], and `testkit` (feature `testkit`) |
//!
//! ```
//! use throttlex::Limiter;
//!
//! # futures::executor::block_on(async {
//! let limiter = Limiter::new("10/s burst 20, 1000/day fixed")?;
//! match limiter.check("alice").await {
//!     Ok(allowed) => println!("{} left", allowed.remaining()),
//!     Err(denied) => println!("try again in {:?}", denied.retry_after()),
//! }
//! limiter.check("alice").cost(5).wait().await?;
//! # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
//! ```
//!
//! Nothing is spawned on your executor: ThrottleX's own threads, started when first needed, run timers and the
//! clean-up that `Drop` cannot await. Every future is `Send`.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `macros` (default) | `#[throttle]` |
//! | `redis`, `redis-tls` | the Redis store, and TLS for it |
//! | `sqlite` | a store in a SQLite file |
//! | `http` | a gate for HTTP servers on any framework |
//! | `tower` | `http`, and middleware for axum, hyper and tonic servers and for clients |
//! | `reqwest` | `http`, and middleware for reqwest. It chooses no TLS |
//! | `actix` | `http`, and middleware for actix-web |
//! | `tonic` | `tower`, and finding the client's address under tonic |
//! | `watch` | reloading a policy when its file changes |
//! | `metrics` | metrics through the `metrics` facade, and `tracing` events |
//! | `serde` | policies and limits as configuration, and decisions as data |
//! | `testkit` | property tests for stores and algorithms |
//! | `tokio` | a clock that follows `tokio::time::pause`, and [pacing](pace) for tokio's readers and writers |
//! | `zones` | windows in a time zone, with the time zone database compiled in |

mod builder;
mod call;
mod decision;
mod engine;
mod event;
mod health;
mod hook_thread;
#[cfg(feature = "http")]
pub mod http;
mod into_terms;
mod lease;
mod limiter;
#[cfg(feature = "macros")]
mod macro_support;
pub mod pace;
mod permit;
mod policy_limiter;
mod remote;
mod runtime;
#[cfg(feature = "serde")]
mod serialize;
#[cfg(feature = "sqlite")]
mod sqlite;
mod status;
mod telemetry;
#[cfg(feature = "macros")]
pub mod testing;
#[cfg(feature = "tokio")]
mod tokio_clock;
mod usage;
#[cfg(feature = "watch")]
mod watch;

pub use builder::Builder;
pub use call::Call;
pub use decision::{Allowed, Denied};
pub use event::Event;
pub use health::Health;
pub use into_terms::IntoTerms;
pub use limiter::{ByKey, Limiter, LimiterBuilder, Observation};
pub use permit::Permit;
pub use policy_limiter::{ByRequest, PolicyLimiter, PolicyLimiterBuilder, PolicySetup, RuleHandle};
#[cfg(feature = "sqlite")]
pub use sqlite::{SqliteError, SqliteStore};
pub use status::LimitStatus;
pub use throttlex_core::breaker::BreakerState;
#[cfg(feature = "testkit")]
pub use throttlex_core::testkit;
pub use throttlex_core::{
    Adaptive, Algorithm, Anchor, BreakerError, BreakerSettings, Clock, Cost, Key, KeyBytes, KeyWriter, Limit,
    LimitError, ManualClock, MemoryStats, MemoryStore, Name, OnFailure, Period, Reason, Setting, Store,
    StoreError, SystemClock, Zone, async_trait, cas,
};
/// ```
/// use throttlex::{Denied, throttle};
///
/// #[throttle("10/min sliding")]
/// async fn fetch(url: &str) -> String {
///     format!("the page at {url}")
/// }
///
/// #[throttle("5/s burst 20", key = user, reject)]
/// async fn search(user: &str) -> Result<String, Denied> {
///     Ok(fetch("/search").await)
/// }
/// # assert!(futures::executor::block_on(search("alice")).is_ok());
/// ```
///
#[cfg(feature = "macros")]
pub use throttlex_macros::throttle;
pub use throttlex_policy::{AsValue, Error, Limits, Policy, Request, Terms, Value};
#[cfg(feature = "redis")]
pub use throttlex_redis as redis;
#[cfg(feature = "tokio")]
pub use tokio_clock::TokioClock;
pub use usage::{LimitUsage, Usage};
#[cfg(feature = "watch")]
pub use watch::Watcher;

/// The parts of a [`Policy`], for tools that look into one.
pub mod policy {
    pub use throttlex_policy::{
        Diagnostic, Environment, Evaluator, Expectation, Explanation, Finding, Flow, Given, Match,
        PolicyTest, Rule, StoreSettings, TestFile, TestStep, parse_duration,
    };
}

/// What an algorithm of your own is made of. [`Builder::algorithm`] registers one.
pub mod plugin {
    pub use throttlex_core::algorithm::Meter;
    pub use throttlex_core::{Fit, Micros, Persist, Plugin, Quota, Refund, Standing};
    pub use throttlex_policy::{Algorithms, ArgumentError, Arguments};
}

/// The data of the [`Store`] contract, for a store that decides next to its data.
pub mod store {
    pub use throttlex_core::{
        Action, Amendment, Ban, Bans, Charge, Charges, Few, Fit, Micros, Mode, Outcome, Page, Part, Place,
        Quota, Receipt, Record, Refund, Ruling, Scope, Standing, Tally, Ticket, Verdict, algorithm,
    };
}

#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod __private {
    pub use crate::macro_support::*;
}
