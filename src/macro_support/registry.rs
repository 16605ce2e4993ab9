//! Annotated functions' limiters in memory, shared by name.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use throttlex_core::{AnyClock, Clock, MemoryStore};

use super::LimiterConfig;
use crate::limiter::Limiter;

/// Functions with one name have one store. If their literals agree too they have one limiter, and so one
/// queue and one breaker.
pub(crate) struct Registry {
    clock: AnyClock,
    stores: Mutex<HashMap<&'static str, MemoryStore>>,
    limiters: Mutex<HashMap<Owner, Arc<Limiter>>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Owner {
    /// All functions with this name and literal.
    Named(&'static str, &'static str),
    /// The function whose static is at this address.
    Function(usize),
}

impl Registry {
    pub(crate) fn new(clock: impl Clock) -> Self {
        Self { clock: AnyClock::new(clock), stores: Mutex::default(), limiters: Mutex::default() }
    }

    pub(super) fn limiter(&self, config: &'static LimiterConfig) -> Arc<Limiter> {
        let owner = match (config.name, config.hook) {
            (Some(name), None) => Owner::Named(name, config.limits),
            _ => Owner::Function(std::ptr::from_ref(config).addr()),
        };
        if let Some(limiter) = self.limiters.lock().get(&owner) {
            return limiter.clone();
        }
        // Built with no lock held, as making the hook is the user's code.
        let store = config.name.map(|name| self.stores.lock().entry(name).or_default().clone());
        let built =
            config.build(|builder| builder.clock(self.clock.clone()).store(store.unwrap_or_default()));
        self.limiters.lock().entry(owner).or_insert(Arc::new(built)).clone()
    }
}
