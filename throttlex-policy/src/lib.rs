//! The limit grammar and the policy language of [ThrottleX](https://docs.rs/throttlex), which is the crate
//! to depend on.
//!
//! Text is parsed and validated into a [`Policy`], which is compiled against the program's [`Environment`]
//! into an [`Evaluator`], which says what applies to a [`Request`]. Nothing here keeps usage or reads a
//! clock.
//!
//! ```
//! use throttlex_policy::{Environment, Policy, Request};
//!
//! let policy: Policy = r#"rule login { when path == "/login"; per ip; limit 5/min }"#.parse()?;
//! let evaluator = policy.compile(&Environment::default())?;
//!
//! let mut applied = Vec::new();
//! let request = Request::new().with("path", "/login").with("ip", "192.0.2.7");
//! evaluator.evaluate(&request, |rule| applied.push(format!("{} for {}", rule.limits, rule.key)));
//! assert_eq!(applied, ["5/min sliding for 192.0.2.7"]);
//! # Ok::<(), throttlex_policy::Error>(())
//! ```

mod algorithms;
mod arguments;
mod built_in;
mod condition;
mod diagnostic;
mod environment;
mod error;
mod eval;
mod fault;
mod limits;
mod named;
mod overrides;
mod parse;
mod policy;
mod reading;
mod request;
mod rule;
mod scalar;
mod sent_forms;
#[cfg(feature = "serde")]
mod serde_text;
mod terms;
mod test_file;
mod value;

pub use algorithms::Algorithms;
pub use arguments::{ArgumentError, Arguments};
pub use diagnostic::Diagnostic;
pub use environment::{Environment, is_http_attribute};
pub use error::Error;
pub use eval::{Evaluator, Explanation, Finding, Flow, Match};
pub use limits::Limits;
pub use parse::parse_duration;
pub use policy::Policy;
pub use request::Request;
pub use rule::{Rule, StoreSettings};
pub use terms::Terms;
pub use test_file::{Expectation, Given, PolicyTest, TestFile, TestStep};
pub use value::{AsValue, Value};

/// Only configuration is ever put into these, so they need no hash that strangers cannot flood.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
type Set<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;
