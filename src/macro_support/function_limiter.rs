//! The static in an annotated function.

use std::sync::{Arc, LazyLock, OnceLock};

use throttlex_core::SystemClock;

use super::Registry;
use crate::limiter::{Limiter, LimiterBuilder};
use crate::testing;

/// The limiters of functions that have a name but no store.
static NAMED: LazyLock<Registry> = LazyLock::new(|| Registry::new(SystemClock));

/// The limiter of one annotated function, built at its first call.
pub struct FunctionLimiter {
    limiter: OnceLock<Limiter>,
    config: LimiterConfig,
}

/// What an attribute says of its limiter.
#[must_use]
pub struct LimiterConfig {
    pub(super) limits: &'static str,
    pub(super) name: Option<&'static str>,
    pub(super) hook: Option<Setting>,
    function: &'static str,
    /// Gives the type name of a closure in the function's `__THROTTLE_LIMITER`.
    type_name: fn() -> &'static str,
    store: Option<Setting>,
    algorithm: Option<Setting>,
}

type Setting = fn(LimiterBuilder) -> LimiterBuilder;

impl FunctionLimiter {
    /// Builds nothing yet.
    pub const fn new(config: LimiterConfig) -> Self {
        Self { limiter: OnceLock::new(), config }
    }

    /// The limiter for this call. One that belongs to a test's scope is kept alive in `scoped`.
    #[inline(always)]
    pub fn limiter<'a>(&'static self, scoped: &'a mut Option<Arc<Limiter>>) -> &'a Limiter {
        match self.limiter.get() {
            Some(limiter) if !testing::is_in_use() => limiter,
            _ => self.find(scoped),
        }
    }

    #[cold]
    fn find<'a>(&'static self, scoped: &'a mut Option<Arc<Limiter>>) -> &'a Limiter {
        let config = &self.config;
        if let Some(registry) = testing::current() {
            return scoped.insert(registry.limiter(config));
        }
        self.limiter.get_or_init(|| match (config.store, config.name) {
            (None, Some(_)) => Limiter::clone(&NAMED.limiter(config)),
            (store, _) => config.build(store.unwrap_or(std::convert::identity)),
        })
    }
}

impl LimiterConfig {
    /// Limits that the macro has checked. The rule has the function's name and the limiter its whole path, unless
    /// they are given a [`name`](Self::name).
    pub const fn new(limits: &'static str, function: &'static str, type_name: fn() -> &'static str) -> Self {
        Self { limits, name: None, hook: None, function, type_name, store: None, algorithm: None }
    }

    /// Shares the limits by name. As it is called in a static, an empty name is a compile error.
    pub const fn name(self, name: &'static str) -> Self {
        assert!(!name.is_empty(), "the name is empty");
        Self { name: Some(name), ..self }
    }

    /// Sets the store, except in a test's scope.
    pub const fn store(self, store: Setting) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Registers the literal's plug-in algorithm.
    pub const fn algorithm(self, algorithm: Setting) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    /// Sets the event hook.
    pub const fn hook(self, hook: Setting) -> Self {
        Self { hook: Some(hook), ..self }
    }

    /// Such as `app::Client::fetch`. Unlike `module_path!`, a type name tells the methods of two types apart.
    fn path(&self) -> &'static str {
        let path =
            (self.type_name)().rsplit_once("::__THROTTLE_LIMITER").map_or(self.function, |(path, _)| path);
        path.trim_end_matches("::{{closure}}")
    }

    pub(super) fn build(&self, place: impl FnOnce(LimiterBuilder) -> LimiterBuilder) -> Limiter {
        let mut builder = place(Limiter::builder(self.limits).name(self.name.unwrap_or_else(|| self.path())));
        builder.setup.rule_name = Some(self.name.unwrap_or(self.function).into());
        let builder = self.hook.unwrap_or(std::convert::identity)(builder);
        let builder = self.algorithm.unwrap_or(std::convert::identity)(builder);
        // All but a plug-in's arguments has been checked at compile time.
        builder.build().unwrap_or_else(|error| panic!("`#[throttle]` on `{}`: {error}", self.function))
    }
}
