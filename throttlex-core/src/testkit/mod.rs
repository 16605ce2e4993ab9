//! Property tests for stores, and for [plug-in algorithms](check_algorithm).
//!
//! The kit plays generated timelines on a store and on a naive model, and compares every answer. A failure
//! is shrunk to a short timeline and printed as a table, with the seed that repeats it.
//!
//! ```
//! # use throttlex_core::{MemoryStore, testkit};
//! # futures::executor::block_on(async {
//! testkit::check(|clock| async { MemoryStore::new().clock(clock) }).await;
//! # });
//! ```
//!
//! [`store_tests!`] does the same with one named test for each [`Property`], and [`Kit`] has the settings.
//! For tests of your own there are the kit's [strategies](strategy), and [`Faulty`].

mod faulty;
mod harness;
mod kit;
mod laws;
mod limit_model;
mod macros;
mod model;
mod player;
mod property;
mod quotas;
mod report;
mod shrink;
pub mod strategy;
mod timeline;
mod wording;

pub use faulty::{Fault, Faulty};
pub use kit::{Kit, check};
pub use laws::check_algorithm;
pub use property::Property;
pub use proptest;
pub use quotas::{check_calendars, check_listing};
pub use report::{Failure, Row};
pub use timeline::{Step, Timeline};

#[doc(inline)]
pub use crate::__store_tests as store_tests;

#[doc(hidden)]
pub mod __private {
    pub use futures::executor::block_on;
    pub use futures::lock::Mutex;
}
