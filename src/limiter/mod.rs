//! A limiter of one rule.

mod builder;
mod by_key;
mod current_limits;
mod observation;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use throttlex_core::time::micros;
use throttlex_core::{Action, Key, StoreError};
use throttlex_policy::{Error, Limits, Terms};

pub use builder::LimiterBuilder;
pub use by_key::ByKey;
use current_limits::CurrentLimits;
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub(crate) use observation::Figure;
pub use observation::Observation;

use crate::builder::Builder;
use crate::call::Call;
use crate::engine::{Handle, Rule, Verb};
use crate::health::Health;
use crate::into_terms::IntoTerms;
use crate::permit::Permit;
use crate::usage::Usage;

/// Enforces one list of limits, for each key apart. Clones are cheap and share their state.
///
/// ```
/// use throttlex::{Limiter, Reason};
///
/// # futures::executor::block_on(async {
/// let limiter = Limiter::new("2/min sliding")?;
/// assert_eq!(limiter.check("alice").await?.remaining(), 1);
/// assert_eq!(limiter.check("alice").await?.remaining(), 0);
/// assert_eq!(limiter.check("alice").await.unwrap_err().reason(), Reason::Limited);
/// assert!(limiter.check("bob").await.is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Limiter {
    pub(crate) rule: Arc<Rule>,
    limits: Arc<CurrentLimits>,
    _handle: Arc<Handle>,
}

impl Limiter {
    /// A limiter in memory. Text may go on with a rule's other statements: `"100/min; ban 1h"`.
    ///
    /// # Errors
    ///
    /// If the limits are not valid. The error names the cause and, in text, shows the place.
    pub fn new(limits: impl IntoTerms) -> Result<Self, Error> {
        Self::builder(limits).build()
    }

    /// A limiter with a store, a clock or other settings.
    pub fn builder(limits: impl IntoTerms) -> LimiterBuilder {
        Builder::new(limits.into_terms())
    }

    /// Charges a request if it fits, and answers at once unless told to [`wait`](Call::wait). The key `()`
    /// is one limit for everybody. A concurrency limit must have room, but is held for no time.
    #[inline(always)]
    pub fn check<'a>(&'a self, key: impl Key) -> Call<'a, ByKey<'a>> {
        Call::new(ByKey::new(self, key.to_key_bytes()), Verb::Check)
    }

    /// As [`check`](Self::check), and gives a [`Permit`], which holds concurrency and can be settled.
    #[inline(always)]
    pub fn acquire<'a>(&'a self, key: impl Key) -> Call<'a, ByKey<'a>, Permit> {
        Call::new(ByKey::new(self, key.to_key_bytes()), Verb::Acquire)
    }

    /// What [`check`](Self::check) would say. It charges nothing, starts no ban and raises no event.
    #[inline]
    pub fn peek<'a>(&'a self, key: impl Key) -> Call<'a, ByKey<'a>> {
        Call::new(ByKey::new(self, key.to_key_bytes()), Verb::Peek)
    }

    /// Refuses `key` with the reason `banned` for `duration`, in every process on the store. It only ever lengthens a
    /// ban, and waiters wait it out.
    ///
    /// # Errors
    ///
    /// If the store fails. Under `on failure local` this process obeys the block during the outage anyway.
    pub fn block<K: Key>(
        &self,
        key: K,
        duration: Duration,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<'_, K> {
        self.rule.administer(key.to_key_bytes(), Action::Block(micros(duration)))
    }

    /// Tells the limiter what a vendor says is left of `key`'s quotas, which others may be using too.
    pub fn observe(&self, key: impl Key) -> Observation<'_> {
        Observation::new(self, key.to_key_bytes())
    }

    /// Lifts a ban or a block, and keeps what the key has used.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn unblock<K: Key>(
        &self,
        key: K,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<'_, K> {
        self.rule.administer(key.to_key_bytes(), Action::Unblock)
    }

    /// Forgets all about a key: its usage, its slots, its ban and its breaker. Its live permits give
    /// nothing back afterwards.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn reset<K: Key>(&self, key: K) -> impl Future<Output = Result<(), StoreError>> + Send + use<'_, K> {
        self.rule.administer(key.to_key_bytes(), Action::Reset)
    }

    /// What a key has used of each limit, and its ban. It charges nothing, and needs no cost, zone or anchor.
    ///
    /// # Errors
    ///
    /// If the store fails. There is no stand-in for it, whatever `on failure` says.
    pub fn usage<K: Key>(
        &self,
        key: K,
    ) -> impl Future<Output = Result<Usage, StoreError>> + Send + use<'_, K> {
        let key = key.to_key_bytes();
        async move { self.rule.usage(key, self.limits().entries()).await }
    }

    /// The keys that are banned or blocked, the longest first, with no [`limits`](Usage::limits). It scans the store
    /// in small steps, so it takes time in proportion to the keys and is no snapshot.
    ///
    /// # Errors
    ///
    /// If the store fails, or [cannot list](StoreError::CannotList) its keys.
    pub async fn bans(&self) -> Result<Vec<Usage>, StoreError> {
        self.rule.bans().await
    }

    /// The `most` keys that have used the most of any one limit, the highest first. It scans as [`bans`](Self::bans)
    /// does, in memory that depends only on `most`.
    ///
    /// # Errors
    ///
    /// If the store fails, or [cannot list](StoreError::CannotList) its keys.
    pub async fn top(&self, most: usize) -> Result<Vec<Usage>, StoreError> {
        self.rule.top(self.limits().entries(), most).await
    }

    /// The state of a key's circuit breaker and its adaptive counts, in this process.
    pub fn health(&self, key: impl Key) -> Health {
        self.rule.context.health.of_key(&self.rule.target(&key.to_key_bytes()), &self.limits())
    }

    /// The [`health`](Self::health) of every key that has lately had a permit, in no order. It is empty if
    /// there is no breaker and no adaptive limit.
    pub fn health_by_key(&self) -> Vec<Health> {
        self.rule.health_by_key()
    }

    #[cfg(feature = "http")]
    pub(crate) fn context(&self) -> &crate::engine::Context {
        &self.rule.context
    }

    /// Whether its store answers with no I/O.
    #[cfg(feature = "tower")]
    pub(crate) fn is_in_memory(&self) -> bool {
        self.rule.backend.remote().is_none()
    }

    /// Whether a request has slots to hold or an outcome to give.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn needs_permit(&self) -> bool {
        self.rule.needs_permit(self.limits.load(&mut None))
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.limits.load(&mut None).clone()
    }

    /// Replaces the limits, in all clones and for those who are waiting. What a key has used is kept where
    /// a new limit has the algorithm, period and cost name of an old one.
    ///
    /// # Errors
    ///
    /// If the limits are not valid, or the text would change another statement, such as `ban`. The old
    /// limits then stay.
    pub fn set_limits(&self, limits: impl IntoTerms) -> Result<(), Error> {
        let (mut others, terms) = (limits.into_terms()?, &self.limits.terms);
        let limits = std::mem::replace(&mut others.limits, terms.limits.clone());
        if others != *terms && others != Terms::from(terms.limits.clone()) {
            return Err(Error::new(
                "`set_limits` changes only the limits; for other statements, build a new limiter",
            ));
        }
        self.limits.algorithms.define_all(&limits)?;
        terms.accepts(&limits)?;
        self.rule.backend.accepts(&limits)?;
        self.limits.store(limits);
        self.rule.context.queues.nudge_all();
        Ok(())
    }

    /// Gives back what leases have not spent, and completes once the store has that and every release and
    /// settlement so far, or has failed. Call it before the process exits. The limiter still works
    /// afterwards, without leases.
    ///
    /// Dropping the last handle waits up to a second for settlements, and does the rest in the background, which
    /// an exit may cut short.
    pub async fn shutdown(&self) {
        self.rule.backend.end_leases();
        self.rule.end_corrections(|| u64::MAX);
        self.rule.context.tasks_done().await;
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("name", &self.rule.context.name)
            .field("limits", &self.limits())
            .finish()
    }
}
