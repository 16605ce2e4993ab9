//! Annotated functions' limiters in memory, shared by name.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use throttlex_core::{AnyClock, Clock, MemoryStore};

use super::Recipe;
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
    Site(usize),
}

impl Registry {
    pub(crate) fn new(clock: impl Clock) -> Self {
        Self { clock: AnyClock::new(clock), stores: Mutex::default(), limiters: Mutex::default() }
    }

    pub(super) fn limiter(&self, recipe: &'static Recipe) -> Arc<Limiter> {
        let owner = match (recipe.name, recipe.hook) {
            (Some(name), None) => Owner::Named(name, recipe.limits),
            _ => Owner::Site(std::ptr::from_ref(recipe).addr()),
        };
        if let Some(limiter) = self.limiters.lock().get(&owner) {
            return limiter.clone();
        }
        // Built with no lock held, as making the hook is the user's code.
        let store = recipe.name.map(|name| self.stores.lock().entry(name).or_default().clone());
        let built =
            recipe.build(|builder| builder.clock(self.clock.clone()).store(store.unwrap_or_default()));
        self.limiters.lock().entry(owner).or_insert(Arc::new(built)).clone()
    }
}
