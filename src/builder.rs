//! The settings that both kinds of limiter have.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use throttlex_core::algorithm::Meter;
use throttlex_core::{AnyClock, BreakerSettings, Clock, MemoryStore, Name, OnFailure, Persist, Store};
use throttlex_policy::{Algorithms, ArgumentError, Arguments, Error, StoreSettings, Terms};

use crate::engine::Context;
use crate::event::{Event, Hook};
use crate::runtime::Runtime;

/// Sets up a [`Limiter`](crate::Limiter) or a [`PolicyLimiter`](crate::PolicyLimiter). Mistakes are
/// reported by `build`.
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder<R> {
    pub(crate) rules: R,
    pub(crate) setup: Setup,
}

pub(crate) struct Setup {
    pub(crate) store: Option<Arc<dyn Store>>,
    pub(crate) defaults: StoreSettings,
    pub(crate) algorithms: Algorithms,
    budget: usize,
    name: Option<Name>,
    /// The name of a `Limiter`'s one rule, where that is not the limiter's.
    pub(crate) rule_name: Option<Name>,
    clock: AnyClock,
    hook: Option<Hook>,
    max_waiters: usize,
}

impl<R> Builder<R> {
    pub(crate) fn new(rules: R) -> Self {
        let setup = Setup {
            store: None,
            defaults: StoreSettings::default(),
            algorithms: Algorithms::default(),
            budget: MemoryStore::DEFAULT_BUDGET,
            name: None,
            rule_name: None,
            clock: AnyClock::default(),
            hook: None,
            max_waiters: 100_000,
        };
        Self { rules, setup }
    }

    /// Limiters with the same name on the same store share their limits. Required with a
    /// [`store`](Self::store).
    ///
    /// Each distinct name is kept for the life of the process, so what varies by request belongs in the key.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.setup.name = Some(Name::new(name.as_ref()));
        self
    }

    /// Where state is kept. The default is a [`MemoryStore`] of the limiter's own.
    pub fn store(mut self, store: impl Store) -> Self {
        self.setup.store = Some(Arc::new(store));
        self
    }

    /// Registers an algorithm that limits can name, as in `100/s using warmup(over = 30s)`. `make` reads the
    /// arguments, and gives the state of a key that has used nothing.
    ///
    /// A name with its arguments means one algorithm in the whole process. So `make` must capture nothing, and
    /// every limiter must register the same function under the name.
    pub fn algorithm<M: Meter + Persist>(
        mut self,
        name: &str,
        make: impl Fn(&Arguments<'_>) -> Result<M, ArgumentError> + Send + Sync + 'static,
    ) -> Self {
        self.setup.algorithms.add(name, make);
        self
    }

    /// The clock for waiting, timeouts, leases and state in memory. A remote store decides by its own.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.setup.clock = AnyClock::new(clock);
        self
    }

    /// Calls `hook` with every [`Event`], on the thread where it arises, with no lock held. It delays the
    /// request that raised it, so keep it short. A second hook is called after the first.
    pub fn on_event(mut self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        let earlier = self.setup.hook.take();
        self.setup.hook = Some(Arc::new(move |event| {
            earlier.iter().for_each(|earlier| earlier(event));
            hook(event);
        }));
        self
    }

    /// How many callers may wait for one key before more are denied with `queue_full`. 100,000 by default.
    pub fn max_waiters(mut self, waiters: usize) -> Self {
        self.setup.max_waiters = waiters;
        self
    }

    /// The bytes that the limiter may keep about its keys: in its own store in memory, in leases, for outages, and
    /// in breakers and adaptive counts, all together. 256 MiB by default. Only what is needed is allocated.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.setup.budget = bytes;
        self
    }

    /// How long a store may give no reply at all before it counts as failed. By default that follows its round
    /// trip, and is at least 100 ms. A policy's `store` block overrides this and the three settings that follow.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.setup.defaults.timeout = Some(timeout);
        self
    }

    /// The circuit breaker in front of each store. `50% of 10, open 1s` by default.
    pub fn store_breaker(mut self, breaker: BreakerSettings) -> Self {
        self.setup.defaults.breaker = Some(breaker);
        self
    }

    /// What rules with no `on failure` of their own do while their store has failed.
    /// [`Local`](OnFailure::Local) by default.
    pub fn on_failure(mut self, mode: OnFailure) -> Self {
        self.setup.defaults.on_failure = Some(mode);
        self
    }

    /// How many processes share the limits while the store has failed, for rules with no `nodes` of their
    /// own. By default a heartbeat finds that out. With this there is no heartbeat.
    pub fn nodes(mut self, nodes: u64) -> Self {
        self.setup.defaults.nodes = Some(nodes);
        self
    }
}

impl Setup {
    /// Checks the settings. `shares` says whether any store was given.
    pub(crate) fn context(&self, shares: bool) -> Result<Arc<Context>, Error> {
        if shares && self.name.is_none() {
            return Err(Error::new(
                "a limiter with a store needs a name, by which processes share its limits",
            ));
        }
        if self.name.is_some_and(|name| name.as_str().is_empty()) {
            return Err(Error::new("the limiter's name is empty"));
        }
        if self.defaults.timeout == Some(Duration::ZERO) {
            return Err(Error::new("the store timeout is zero"));
        }
        if self.defaults.nodes == Some(0) {
            return Err(Error::new("the number of nodes is zero"));
        }
        if self.budget < LEAST_BUDGET {
            return Err(Error::new(format!(
                "a memory budget of {} bytes is below the bound of 64 KiB",
                self.budget
            )));
        }
        self.defaults.breaker.iter().try_for_each(BreakerSettings::validate)?;
        let name = self.name.unwrap_or_else(|| Name::new("default"));
        Ok(Arc::new(Context::new(
            Runtime::new(name, self.clock.clone(), self.hook.clone()),
            self.max_waiters,
            self.budget,
        )))
    }
}

const LEAST_BUDGET: usize = 64 << 10;

/// A rule's terms, with what it leaves open taken from its store's settings.
pub(crate) fn completed(terms: &Terms, store: &StoreSettings) -> Terms {
    Terms {
        on_failure: terms.on_failure.or(store.on_failure),
        nodes: terms.nodes.or(store.nodes),
        ..terms.clone()
    }
}

impl<R> fmt::Debug for Builder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.setup.name).finish_non_exhaustive()
    }
}
