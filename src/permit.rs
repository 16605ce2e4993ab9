//! The permit of an admitted request.

use std::fmt;
use std::ops::Deref;

use crate::decision::Allowed;
use crate::engine::{Grant, Reservations, Settles, Verb};
use crate::health::HealthPass;

/// An admitted request that is still under way. It dereferences to its [`Allowed`].
///
/// It holds the request's concurrency slots, lets you replace an estimated cost with the true one, and
/// tells breakers and adaptive limits how the work went. Dropping it keeps the charge, frees the slots and
/// reports no outcome. On a shared store its slots are renewed in the background, and expire 30 s after a
/// crash.
///
/// Once polled, a settlement is seen through even if its future is dropped. If the store fails, the error
/// goes to the event hook, and the call is not repeated.
#[must_use = "dropping a permit frees its concurrency slots at once"]
#[repr(C)] // For the same reason as `Decision`.
pub struct Permit {
    allowed: Allowed,
    reservations: Reservations,
}

impl Grant for Permit {
    const VERB: Verb = Verb::Acquire;

    #[inline(always)]
    fn new(allowed: Allowed, reservations: Reservations) -> Self {
        Self { allowed, reservations }
    }
}

impl Permit {
    /// Replaces the request's own cost with `actual`, in every rate limit that has no `cost` of its own.
    /// It can be repeated.
    ///
    /// More is charged now, even past the limit, and later requests wait out the debt. Less is given back
    /// as far as the key is then no better off than if `actual` had been charged at first. A cost above
    /// 10^15 counts as that.
    pub async fn settle(&self, actual: u64) {
        self.reservations.settle(&Settles::Own, actual).await;
    }

    /// As [`settle`](Self::settle), for the rate limits written with `cost NAME`. A name that none has is
    /// [reported](crate::Event::UnknownCost).
    pub async fn settle_of(&self, name: &str, actual: u64) {
        self.reservations.settle(&Settles::Named(name.into()), actual).await;
    }

    /// As [`settle`](Self::settle), but when the permit is dropped. It does no I/O, so a stream that may be
    /// cut off can call it for every chunk.
    pub fn set_cost(&self, actual: u64) {
        self.reservations.set_cost(&Settles::Own, actual);
    }

    /// As [`set_cost`](Self::set_cost), for the rate limits written with `cost NAME`.
    pub fn set_cost_of(&self, name: &str, actual: u64) {
        self.reservations.set_cost(&Settles::Named(name.into()), actual);
    }

    /// Settles every cost to 0, and frees the slots.
    pub async fn refund(self) {
        self.reservations.settle(&Settles::All, 0).await;
    }

    /// Settles every cost of one rule to 0. It does nothing if that rule charged nothing.
    pub async fn refund_rule(&self, name: &str) {
        self.reservations.settle(&Settles::Rule(name.into()), 0).await;
    }

    /// Tells rules with `count when` the request's status. Those for which it does not count start to give back
    /// their charge at once. Only the first status matters, and a permit that ends with none counts.
    #[inline]
    pub fn set_status(&self, status: u16) {
        self.reservations.set_status(status);
    }

    /// Ends the permit, and tells breakers and adaptive limits that the work went well, and how long it took.
    pub fn succeed(mut self) {
        self.finish(false);
    }

    /// Ends the permit, and tells breakers and adaptive limits that the work failed.
    pub fn fail(mut self) {
        self.finish(true);
    }

    /// [`succeed`](Self::succeed) on `Ok`, and [`fail`](Self::fail) on `Err`.
    pub fn record<T, E>(mut self, result: &Result<T, E>) {
        self.finish(result.is_err());
    }

    /// Its limits, as they would stand had the true costs been charged at first.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn settled_limits(&self) -> std::borrow::Cow<'_, [crate::LimitStatus]> {
        self.reservations.settled(self.limits())
    }

    #[cfg(any(feature = "tower", feature = "reqwest"))]
    pub(crate) fn ledgers(&self) -> crate::engine::Ledgers {
        self.reservations.ledgers()
    }

    pub(crate) fn health_pass(&self) -> Option<HealthPass> {
        self.reservations.health_pass()
    }

    pub(crate) fn finish(&mut self, failed: bool) {
        self.reservations.record(failed);
    }
}

impl Deref for Permit {
    type Target = Allowed;

    fn deref(&self) -> &Allowed {
        &self.allowed
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permit").field(&self.allowed).finish()
    }
}
