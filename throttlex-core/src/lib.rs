//! The algorithms, the store contract and the in-memory store behind
//! [ThrottleX](https://docs.rs/throttlex), which is the crate to depend on.
//!
//! With no features this is the pure half: limits, keys, and state machines in integers with time passed
//! in. The feature `stores` adds clocks, the `Store` contract, `MemoryStore` and the compare-and-swap
//! adapter. `testkit` adds property tests for stores, and `zones` time zones.
//!
//! Without the default feature `std` the pure half is `no_std` with `alloc`. Run a [`Tally`] for one limit, or a
//! [`Record`] for a list with bans, by your own clock. You then pick your own [`Ticket`]s, and a plug-in's panic is
//! not caught.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

pub mod adaptive;
mod address;
pub mod algorithm;
mod alignment;
mod amendment;
mod anchor;
mod ban;
pub mod breaker;
mod key;
mod key_bytes;
mod limit;
mod limit_check;
mod mutex;
mod name;
mod plugin;
mod quota;
mod reason;
mod record;
mod request;
mod tally;
pub mod time;
mod troughs;
mod zone;

pub use address::client_address;
pub use algorithm::{Fit, Standing};
pub use amendment::{Action, Amendment, Refund};
pub use anchor::Anchor;
pub use ban::{Ban, Bans};
pub use breaker::settings::{BreakerError, BreakerSettings};
pub use key::Key;
pub use key_bytes::{KeyBytes, KeyWriter};
pub use limit::{Adaptive, Algorithm, Cost, Limit, Period, Setting};
pub use limit_check::{CompiledCharge, LimitCheck};
pub use name::Name;
pub use plugin::{Persist, Plugin};
pub use quota::{LimitError, MAX_COUNT, MAX_PERIOD, MAX_USED, Quota};
pub use reason::{OnFailure, Reason};
pub use record::Record;
pub use request::{Charge, Charges, Few, Mode, Outcome, Part, Receipt, Ruling, Scope, Ticket, Verdict};
pub use tally::Tally;
pub use time::Micros;
pub use zone::Zone;

#[cfg(feature = "stores")]
pub mod cas;
#[cfg(feature = "stores")]
mod clock;
#[cfg(feature = "stores")]
mod divisor;
#[cfg(feature = "stores")]
pub mod memory;
#[cfg(feature = "stores")]
mod silence;
#[cfg(feature = "stores")]
mod store;
#[cfg(feature = "stores")]
pub mod table;
#[cfg(feature = "testkit")]
pub mod testkit;

#[cfg(feature = "stores")]
pub use {
    async_trait::async_trait,
    clock::{AnyClock, Clock, ManualClock, PerProcess, SystemClock},
    memory::{MemoryStats, MemoryStore},
    silence::Silence,
    store::{Page, Place, Store, StoreError},
};
