//! The `#[throttle]` attribute of [ThrottleX](https://docs.rs/throttlex), which is the crate to depend on.
//!
//! The attribute's options are parsed, checked into a form, and expanded into an admission, which goes ahead
//! of the function's own body.

mod admission;
mod arguments;
mod body;
mod dependency;
mod expand;
mod form;
mod options;

use proc_macro::TokenStream;

/// Limits how often a function runs, or how many calls of it run at once.
///
/// The first argument says what is enforced: a literal such as `"10/min sliding"`, which is checked at
/// compile time, or `limiter = EXPR`, or `policy = EXPR`. Callers wait their turn unless an option says
/// otherwise.
///
/// | Option | Effect |
/// |---|---|
/// | `key = EXPR` | Counts each key apart. It is borrowed, as is each part of a tuple. |
/// | `cost = EXPR` | What the call costs, as any integer. |
/// | `cost(NAME = EXPR, ..)` | What it costs under limits written with `cost NAME`. |
/// | `reject` | Returns `Err(denied.into())` at once instead of waiting. |
/// | `timeout = "2s"` | Waits at most this long, then returns the error. Also takes a `Duration`. |
/// | `priority = EXPR` | The call's place among those that wait, as an `i32`. Higher goes first. |
/// | `name = "vendor"` | Functions with the same name share their limits. |
/// | `store = EXPR` | Keeps the state in this store, which is made at the first call. Needs `name`. |
/// | `on_event = EXPR` | The event hook. |
/// | `attrs(NAME = EXPR, ..)` | The request that a `policy` sees, or the time zone and the anchor that limits read. |
/// | `permit = NAME` | Gives the body its `&Permit` under this name, to settle a cost. |
/// | `failure = EXPR` | Picks the errors that count as failures for breakers and adaptive limits. |
/// | `crate = PATH` | Where ThrottleX is, if another crate re-exports it. |
///
/// A function that can be refused must return a `Result` whose error implements `From<Denied>`. A literal's
/// limits are shared by all callers, instances and generic instantiations of the function. A synchronous
/// function blocks its thread while it waits.
///
/// Dropping the future of a call that is waiting charges nothing. Dropping it later keeps the charge, frees
/// its concurrency slots and reports no outcome.
#[proc_macro_attribute]
pub fn throttle(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    let expanded = expand::expand(options.into(), item.clone());
    // The item stays, so that its callers raise no errors of their own and editors go on working.
    expanded.unwrap_or_else(|error| error.into_compile_error().into_iter().chain(item).collect()).into()
}
