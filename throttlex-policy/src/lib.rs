//! The limit grammar and the policy language of [ThrottleX](https://docs.rs/throttlex), which is the crate
//! to depend on.

mod diagnostic;
mod error;
mod fault;
mod limits;
mod parse;
#[cfg(feature = "serde")]
mod serde_text;
mod terms;

pub use diagnostic::Diagnostic;
pub use error::Error;
pub use limits::Limits;
pub use parse::parse_duration;
pub use terms::Terms;
