//! A limiter of one rule.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use arc_swap::ArcSwap;
use throttlex_core::time::micros;
use throttlex_core::{Action, BreakerSettings, Key, KeyBytes, Lane, Level, Name, Quota, StoreError};
use throttlex_policy::{Error, Limits, Terms};

use crate::builder::{Builder, completed};
use crate::call::Call;
use crate::decision::Brief;
use crate::engine::{Attempt, Backend, Context, Costs, Direct, Rule, Step, Subject, Verb};
use crate::guard::Health;
use crate::into_terms::IntoTerms;
use crate::permit::Permit;

/// Enforces one list of limits, for each key apart. Clones are cheap and share their state.
///
/// ```
/// use throttlex::{Limiter, Reason};
///
/// # smol::block_on(async {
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
    /// The limit that it was built with, if that is a [lone](Rule::lone) one.
    lone: Option<Quota>,
    /// The way to that limit, if it is in memory.
    lane: Option<Lane>,
    current: Arc<Current>,
}

/// The builder of a [`Limiter`].
pub type LimiterBuilder = Builder<Result<Terms, Error>>;

/// Marks a [`Call`] to a [`Limiter`].
#[derive(Clone, Copy, Debug)]
pub struct ByKey<'a> {
    limiter: &'a Limiter,
    key: KeyBytes,
    pub(crate) limits: Option<&'a Limits>,
}

struct Current {
    /// Whether the limits have been set since it was built. Until then a check need not load them.
    changed: AtomicBool,
    limits: ArcSwap<Limits>,
    terms: Terms,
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
        Call::new(ByKey { limiter: self, key: key.to_key_bytes(), limits: None }, Verb::Check)
    }

    /// As [`check`](Self::check), and gives a [`Permit`], which holds concurrency and can be settled.
    #[inline]
    pub fn acquire<'a>(&'a self, key: impl Key) -> Call<'a, ByKey<'a>, Permit> {
        Call::new(ByKey { limiter: self, key: key.to_key_bytes(), limits: None }, Verb::Acquire)
    }

    /// What [`check`](Self::check) would say. It charges nothing, starts no ban and raises no event.
    #[inline]
    pub fn peek<'a>(&'a self, key: impl Key) -> Call<'a, ByKey<'a>> {
        Call::new(ByKey { limiter: self, key: key.to_key_bytes(), limits: None }, Verb::Peek)
    }

    /// Refuses `key` as `banned` for `duration`, in every process on the store. It only ever lengthens a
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

    /// The state of a key's circuit breaker and its adaptive counts, in this process.
    pub fn health(&self, key: impl Key) -> Health {
        self.rule.guard.health(key.to_key_bytes(), &self.limits(), self.rule.context.now())
    }

    /// The [`health`](Self::health) of every key that has lately had a permit, in no order. It is empty if
    /// there is no breaker and no adaptive limit.
    pub fn health_by_key(&self) -> Vec<Health> {
        self.rule.guard.health_by_key(self.rule.context.now())
    }

    /// Admits a cost of 1 where that takes a few instructions. `false` means that nothing was done. The
    /// macro asks this before it makes a [`Call`].
    #[doc(hidden)]
    #[inline(always)]
    pub fn admits_at_once(&self, key: KeyBytes, waits: bool) -> bool {
        let subject = ByKey { limiter: self, key, limits: None };
        // Told that the caller waits, the check leaves a denial to the call that follows.
        (!waits || self.rule.context.queues.is_empty()) && subject.check(1, true).is_some()
    }

    /// Whether it is known to have a [lone](Rule::lone) limit, without a look at its limits.
    #[cfg(feature = "tower")]
    pub(crate) fn is_plain(&self) -> bool {
        self.lone.is_some() && !self.current.changed.load(SeqCst)
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        Limits::clone(&self.current.limits.load())
    }

    /// Replaces the limits, in all clones and for those who are waiting. What a key has used is kept where
    /// a new limit has the algorithm, period and cost name of an old one.
    ///
    /// # Errors
    ///
    /// If the limits are not valid, or the text would change another statement, such as `ban`. The old
    /// limits then stay.
    pub fn set_limits(&self, limits: impl IntoTerms) -> Result<(), Error> {
        let (mut others, terms) = (limits.into_terms()?, &self.current.terms);
        let limits = std::mem::replace(&mut others.limits, terms.limits.clone());
        if others != *terms && others != Terms::from(terms.limits.clone()) {
            return Err(Error::new(
                "`set_limits` changes only the limits; for other statements, build a new limiter",
            ));
        }
        terms.accepts(&limits)?;
        self.current.limits.store(Arc::new(limits));
        self.current.changed.store(true, SeqCst);
        self.rule.context.queues.nudge_all();
        Ok(())
    }

    /// Gives back what leases have not spent, and completes once the store has that and every release and
    /// settlement so far, or has failed. Call it before the process exits. The limiter still works
    /// afterwards, without leases.
    ///
    /// Dropping the last handle does the same in the background, which an exit may cut short.
    pub async fn shutdown(&self) {
        self.rule.backend.end_leases();
        self.rule.context.chores_done().await;
    }
}

impl LimiterBuilder {
    /// As the statement `ban`: refuses a key for `duration` once a rate limit has denied it.
    pub fn ban(self, duration: Duration) -> Self {
        self.with(|terms| terms.ban = Some(duration))
    }

    /// As the statement `lease`: lets this process take slices of a shared limit and spend each for up to
    /// `duration`.
    pub fn lease(self, duration: Duration) -> Self {
        self.with(|terms| terms.lease = Some(duration))
    }

    /// As the statement `breaker`: gives each key a circuit breaker, which learns from permits.
    pub fn breaker(self, breaker: BreakerSettings) -> Self {
        self.with(|terms| terms.breaker = Some(breaker))
    }

    /// Makes the limiter. It does no I/O, so it works while the store is down.
    ///
    /// # Errors
    ///
    /// If the limits or a setting are not valid, or there is a store but no name.
    pub fn build(self) -> Result<Limiter, Error> {
        let (terms, setup) = (self.rules?, self.setup);
        terms.validate()?;
        let (context, store) = (setup.context(setup.store.is_some())?, Name::new("default"));
        let backend = match &setup.store {
            Some(given) => Backend::new(&context, store, given.clone(), setup.budget),
            None => setup.own_memory(&context),
        };
        backend.remote().inspect(|remote| remote.link.tune(&setup.defaults));
        let rule =
            Rule::new(&context, context.name, &completed(&terms, &setup.defaults), (store, backend), None);
        let (lone, limits) = (rule.lone(&terms.limits), ArcSwap::from_pointee(terms.limits.clone()));
        let in_memory = lone.filter(|_| rule.backend.remote().is_none());
        let lane = in_memory.map(|quota| Lane::new(rule.backend.memory(), rule.scope, quota));
        Ok(Limiter {
            lane,
            rule,
            lone,
            current: Arc::new(Current { changed: AtomicBool::new(false), limits, terms }),
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Terms)) -> Self {
        self.rules.iter_mut().next().map(change);
        self
    }
}

impl ByKey<'_> {
    /// Whether the limits are those that the limiter was built with.
    #[inline(always)]
    fn has_first_limits(&self) -> bool {
        self.limits.is_none() && !self.limiter.current.changed.load(SeqCst)
    }

    /// Works the decision out again, so that a check which is not reported needs only what its caller reads.
    #[inline(never)]
    fn report(self, lane: &Lane, level: Level) {
        self.limiter.rule.decide(&self.key, (*lane.quota(), lane.answer(level), false), false);
    }
}

impl<'a> Subject<'a> for ByKey<'a> {
    #[inline(always)]
    fn context(&self) -> &Context {
        &self.limiter.rule.context
    }

    #[inline(always)]
    fn check(&self, cost: u64, waits: bool) -> Option<Brief> {
        let lane = self.limiter.lane.as_ref().filter(|_| self.has_first_limits())?;
        let (rule, level) = (&self.limiter.rule, lane.check_bucket(&self.key, cost)?);
        let brief = rule.brief((*lane.quota(), lane.answer(level), false), waits)?;
        if rule.context.wants_report(brief.reason.is_none()) {
            Self::report(*self, lane, level);
        }
        Some(brief)
    }

    #[inline(never)]
    fn check_further(&self, cost: u64, waits: bool) -> Option<Brief> {
        let Limiter { rule, lone, lane, .. } = self.limiter;
        let quota = lone.as_ref().filter(|_| self.has_first_limits())?;
        match lane {
            Some(lane) => rule.decide(&self.key, (*quota, lane.check(&self.key, cost)?, false), waits),
            None => rule.check(&self.key, quota, cost, waits),
        }
    }

    fn direct(&self, cost: u64) -> Option<Direct<'a>> {
        let Limiter { rule, lone, current, .. } = self.limiter;
        Direct::new(rule, &current.terms.limits, self.key, lone.filter(|_| self.has_first_limits())?, cost)
    }

    fn plan(&self, costs: &Costs<'_>, attempt: &mut Attempt, _first: bool, hurries: bool) -> Option<Brief> {
        let Limiter { rule, current, .. } = self.limiter;
        let changed = current.changed.load(SeqCst).then(|| current.limits.load());
        let given = self.limits.or(changed.as_ref().map(|limits| &***limits));
        let limits = given.unwrap_or(&current.terms.limits);
        // The limit that it was built with has had its turn.
        if hurries
            && given.is_some()
            && let Some(quota) = rule.lone(limits)
            && let Some(decision) = rule.check(&self.key, &quota, costs.own.unwrap_or(1), attempt.waits)
        {
            return Some(decision);
        }
        attempt.steps.push(Step::new(rule, limits, self.key, costs, None));
        None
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
