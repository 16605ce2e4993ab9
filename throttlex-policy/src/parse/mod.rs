//! The grammar, in nom.
//!
//! A parser returns `Err::Error` if its construct does not start here, so that the next alternative is tried. It
//! returns `Err::Failure`, with a message, if the construct starts here and is wrong. A message points at its place
//! with a slice of the text.

mod block;
mod breaker;
mod combinator;
mod condition;
mod count;
mod duration;
mod file;
mod limit;
mod literal;
mod number;
mod plugin;
mod rate;
mod statements;
mod test_block;
mod text;
mod token;
mod validate;
mod warnings;

pub(crate) use file::{policy, test_file};
pub(crate) use plugin::{Argument, PluginCall, plugin_call};
pub use text::parse_duration;
pub(crate) use text::{MAX_TEXT, check_length, limits, plugin_calls, terms};
pub(crate) use token::is_name;
