//! What goes between an annotated function's own types and the limiter's.

use throttlex_core::Reason;

use crate::decision::{Decision, Denied};

/// A return type that can carry a denial.
#[diagnostic::on_unimplemented(
    message = "this `#[throttle]` can refuse a call, but the function cannot return the denial",
    label = "`{Self}` cannot hold a `Denied`",
    note = "return a `Result` whose error implements `From<throttlex::Denied>`"
)]
pub trait Refusable {
    /// What the caller gets.
    fn refused(denied: Denied) -> Self;
}

/// What a function returned. The inherent `failed` is picked for a `Result`, under any alias, and the
/// trait's for everything else.
pub struct Output<'a, T>(pub &'a T);

/// An [`Output`] that is no `Result`.
pub trait Succeeds {
    /// Never.
    fn failed(&self) -> bool {
        false
    }
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Denied>> Refusable for Result<T, E> {
    #[inline]
    fn refused(denied: Denied) -> Self {
        Err(denied.into())
    }
}

impl<T, E> Output<'_, Result<T, E>> {
    /// Whether it is an error.
    pub fn failed(&self) -> bool {
        self.0.is_err()
    }
}

impl<T> Succeeds for Output<'_, T> {}

/// The function's answer to a denial.
#[inline]
pub fn refuse<R: Refusable>(denied: Denied) -> R {
    R::refused(denied)
}

/// The grant of a call that waits however long it takes.
#[inline(always)]
pub fn admitted<T>(answer: Result<T, Denied>) -> T {
    // `expect` would print the denial, and so make every caller build the whole decision.
    answer.unwrap_or_else(|_| unreachable!("an unbounded wait ends only in an admission"))
}

/// Any integer as a cost.
///
/// # Errors
///
/// `invalid`, if it is negative or wider than 64 bits.
#[inline(always)]
pub fn cost(cost: impl TryInto<u64>) -> Result<u64, Denied> {
    let refusal = || Decision { bad_cost: true, ..Decision::refusal(Reason::Invalid) };
    cost.try_into().or_else(|_| refusal().into_result().map(|_| 0))
}

/// Whether `result` is an error that `picks` counts as a failure.
pub fn failed_by<T, E>(result: &Result<T, E>, picks: impl FnOnce(&E) -> bool) -> bool {
    result.as_ref().is_err_and(picks)
}

/// Calls a synchronous body. The bound lets it return what it has borrowed mutably.
#[inline(always)]
pub fn once<T>(body: impl FnOnce() -> T) -> T {
    body()
}
