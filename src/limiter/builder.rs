//! Setting up a [`Limiter`].

use std::sync::Arc;
use std::time::Duration;

use throttlex_core::{BreakerSettings, Name};
use throttlex_policy::{Error, Terms};

use super::{CurrentLimits, Limiter};
use crate::builder::{Builder, completed};
use crate::engine::{Backend, Rule};

/// The builder of a [`Limiter`].
pub type LimiterBuilder = Builder<Result<Terms, Error>>;

impl LimiterBuilder {
    /// As the statement `ban`: refuses a key for `duration` once a rate limit has denied it.
    pub fn ban(self, duration: Duration) -> Self {
        self.with(|terms| terms.ban = Some(duration))
    }

    /// As the statement `warn`: raises [`Event::Threshold`](crate::Event::Threshold) when a key reaches `percent` of
    /// a limit. Each call adds a threshold.
    pub fn warn(self, percent: u8) -> Self {
        self.with(|terms| terms.warn.push(percent))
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
        setup.algorithms.define_all(&terms.limits)?;
        let (context, store) = (setup.context(setup.store.is_some())?, Name::new("default"));
        let backend = match &setup.store {
            Some(given) => Backend::new(&context, store, given.clone()),
            None => Backend::Memory(context.new_memory()),
        };
        backend.accepts(&terms.limits)?;
        backend.remote().inspect(|remote| remote.link.tune(&setup.defaults));
        let enforced = (&completed(&terms, &setup.defaults), std::iter::empty());
        let rule =
            Rule::new(&context, setup.rule_name.unwrap_or(context.name), enforced, (store, backend), None);
        Ok(Limiter {
            rule,
            limits: Arc::new(CurrentLimits::new(terms, setup.algorithms)),
            _handle: Arc::new(context.settlements.handle()),
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Terms)) -> Self {
        if let Ok(terms) = &mut self.rules {
            change(terms);
        }
        self
    }
}
