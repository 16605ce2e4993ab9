//! The grammar, in nom.
//!
//! A parser returns `Err::Error` if its construct does not start here, and `Err::Failure`, with a message,
//! if it starts here and is wrong. Places are slices of the text.

mod body;
mod breaker;
mod duration;
mod limit;
mod number;
mod rate;
mod statements;
mod text;
mod token;
mod validate;

pub use text::parse_duration;
pub(crate) use text::{limits, terms};
