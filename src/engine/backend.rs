//! A store as a rule uses it.

use std::sync::Arc;
use std::time::Duration;

use throttlex_core::{
    Action, Amendment, Few, KeyBytes, MemoryStore, Name, Receipt, Scope, Store, StoreError,
};

use super::{Context, Site};
use crate::remote::Remote;

#[derive(Clone)]
pub(crate) enum Backend {
    /// Cannot fail and answers at once, so it needs no failover and no leases.
    Memory(MemoryStore),
    Remote(Arc<Remote>),
}

impl Backend {
    /// Wraps a user's store. `budget` bounds what is kept in memory on behalf of a remote one.
    pub(crate) fn new(context: &Arc<Context>, name: Name, store: Arc<dyn Store>, budget: usize) -> Self {
        match store.as_memory() {
            Some(memory) => Self::Memory(context.adopt(memory.clone())),
            None => Self::Remote(Arc::new(Remote::new(context, name, store, budget))),
        }
    }

    pub(crate) fn remote(&self) -> Option<&Arc<Remote>> {
        match self {
            Self::Memory(_) => None,
            Self::Remote(remote) => Some(remote),
        }
    }

    /// Its state in this process: all of it, or what stands in while a remote store has failed.
    pub(crate) fn memory(&self) -> &MemoryStore {
        match self {
            Self::Memory(memory) => memory,
            Self::Remote(remote) => &remote.fallback,
        }
    }

    /// Changes a key's state where it was charged.
    pub(crate) async fn amend(
        &self,
        site: Site,
        scope: Scope,
        key: KeyBytes,
        action: Action,
    ) -> Result<Few<Receipt>, StoreError> {
        match self {
            Self::Remote(remote) if site != Site::Fallback => remote.amend(scope, key, action).await,
            _ => self.amend_here(scope, key, action),
        }
    }

    /// Changes a key's state in [this process's memory](Self::memory).
    pub(crate) fn amend_here(
        &self,
        scope: Scope,
        key: KeyBytes,
        action: Action,
    ) -> Result<Few<Receipt>, StoreError> {
        Self::amend_in(self.memory(), scope, key, action)
    }

    /// Changes a key's state in `memory`, which answers at once and so needs no timeout.
    pub(crate) fn amend_in(
        memory: &MemoryStore,
        scope: Scope,
        key: KeyBytes,
        action: Action,
    ) -> Result<Few<Receipt>, StoreError> {
        memory.amend_here(&Amendment { scope, key, action, timeout: Duration::ZERO })
    }

    /// Gives back what leases have not spent, and takes no more.
    pub(crate) fn end_leases(&self) {
        if let Self::Remote(remote) = self {
            remote.leases.close();
        }
    }
}

impl Context {
    /// Gives a store in memory this limiter's clock, if it has none, and listens for its evictions.
    pub(crate) fn adopt(&self, store: MemoryStore) -> MemoryStore {
        #[cfg(feature = "metrics")]
        self.observer.watch(&store);
        store.listen(Arc::downgrade(&self.on_eviction));
        store.clock(self.clock.clone())
    }
}
