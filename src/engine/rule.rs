//! A rule at run time, and its store.

use std::sync::{Arc, OnceLock};

use throttlex_core::table::{RowId, RuleId};
use throttlex_core::time::micros;
use throttlex_core::{
    Action, Few, KeyBytes, MemoryStore, Micros, Name, OnFailure, Receipt, Scope, Store, StoreError,
};
use throttlex_policy::{Error, Limits, Terms};

use super::Context;
use super::context::{ANSWERS_WEIGHT, LEASES_WEIGHT};
use super::correction::Corrections;
use super::counting::Counting;
use crate::health::{BreakerVersion, Health, Target};
use crate::lease::Leases;
use crate::remote::Remote;

/// Everything about a rule but its limits, which can differ from request to request.
#[derive(Clone)]
pub(crate) struct Rule {
    pub(crate) scope: Scope,
    pub(crate) backend: Backend,
    pub(crate) context: Arc<Context>,
    /// Rules with the same store name have the same backend.
    pub(super) store: Name,
    /// 0 if it has none.
    pub(super) ban: Micros,
    pub(super) lease: Option<Micros>,
    pub(crate) shadow: bool,
    /// The percentages of its `warn`.
    pub(super) thresholds: Option<Arc<[u8]>>,
    /// As it is written.
    pub(super) on_failure: Option<OnFailure>,
    /// How many processes share the store, where that is not left to the heartbeat.
    pub(super) nodes: Option<u64>,
    pub(super) breaker: Option<BreakerVersion>,
    pub(super) counting: Option<Arc<Counting>>,
    /// Whether it has no breaker, no `count when` and no `warn`.
    pub(super) is_plain: bool,
    /// Set once the rule follows a vendor.
    pub(super) corrections: OnceLock<Arc<Corrections>>,
}

#[derive(Clone)]
pub(crate) enum Backend {
    /// Cannot fail and answers at once, so it needs no failover and no leases.
    Memory(MemoryStore),
    Remote(Arc<Remote>, Arc<Leases>),
}

/// Where a charge lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChargeLocation {
    /// In the rule's store in memory, or in this process's stand-in for a remote one that had failed.
    Memory,
    Remote,
}

impl Rule {
    /// `tiers` are its lists besides that of its `terms`. `previous` is the rule of this name that a reload replaces.
    pub(crate) fn new<'l>(
        context: &Arc<Context>,
        name: Name,
        (terms, mut tiers): (&Terms, impl Iterator<Item = &'l Limits>),
        (store, backend): (Name, Backend),
        previous: Option<&Self>,
    ) -> Arc<Self> {
        // Tables get their parts of the budget now, before any of them fills it.
        match &backend {
            Backend::Memory(memory) => memory.share().claim(),
            Backend::Remote(remote, leases) => {
                if terms.on_failure.unwrap_or_default() == OnFailure::Local {
                    remote.prepare_shares(terms.nodes);
                }
                terms.lease.inspect(|_| leases.claim_budget());
            }
        }
        if terms.breaker.is_some() || terms.limits.adapts() || tiers.any(Limits::adapts) {
            context.health.claim_budget();
        }
        Arc::new(Self {
            scope: Scope::new(context.name, name),
            context: context.clone(),
            store,
            ban: terms.ban.map_or(0, micros),
            is_plain: terms.breaker.is_none() && terms.warn.is_empty(),
            lease: terms.lease.map(micros),
            backend,
            shadow: terms.shadow,
            thresholds: (!terms.warn.is_empty()).then(|| terms.warn[..].into()),
            on_failure: terms.on_failure,
            corrections: OnceLock::new(),
            nodes: terms.nodes,
            counting: None,
            breaker: terms
                .breaker
                .map(|settings| context.health.version(settings, previous.and_then(|rule| rule.breaker))),
        })
    }

    /// Whether this process enforces a share of its limits in an outage.
    #[inline]
    pub(super) fn has_share(&self) -> bool {
        self.on_failure.unwrap_or_default() == OnFailure::Local
    }

    /// Whether requests under `limits` pass a circuit breaker, an adaptive limit or a vendor's allowance.
    #[inline(always)]
    pub(super) fn tracks_health(&self, limits: &Limits) -> bool {
        self.learns(limits) || self.corrections.get().is_some()
    }

    /// Whether it learns from outcomes, and so may make room with nothing to announce that.
    #[inline(always)]
    pub(super) fn learns(&self, limits: &Limits) -> bool {
        self.breaker.is_some() || limits.adapts()
    }

    /// Whether a request under `limits` has slots to hold or an outcome to give.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn needs_permit(&self, limits: &Limits) -> bool {
        self.tracks_health(limits) || limits.holds_slots() || self.counting.is_some()
    }

    /// A key of this rule, as the health table takes it.
    #[inline]
    pub(crate) fn target<'a>(&'a self, key: &'a KeyBytes) -> Target<'a> {
        Target {
            rule: self.scope.rule(),
            key,
            row: RowId::new(&self.scope, key),
            breaker: self.breaker.as_ref(),
            follows_vendor: self.corrections.get().is_some(),
        }
    }

    pub(crate) fn health_by_key(&self) -> Vec<Health> {
        self.context.health.of_rule(RuleId::new(&self.scope), self.breaker.as_ref())
    }

    /// Blocks, unblocks or resets a key. This process obeys even if the store cannot be reached.
    pub(crate) async fn administer(&self, key: KeyBytes, action: Action) -> Result<(), StoreError> {
        if matches!(action, Action::Reset) {
            self.context.health.reset(&self.target(&key));
        }
        // A store that fails here fails below too, where this process obeys.
        if let (Some(tally), Action::Reset) = (self.tally(), &action) {
            let _failed = Box::pin(tally.administer(key, Action::Reset)).await;
        }
        let result = match &self.backend {
            Backend::Memory(_) => self.amend(ChargeLocation::Memory, key, action).await,
            Backend::Remote(remote, leases) => {
                if self.has_share() {
                    remote.amend_locally(self.scope, key, action.clone(), self.nodes).await;
                }
                let result = remote.amend(self.scope, key, action).await;
                leases.surrender(&RowId::new(&self.scope, &key));
                result
            }
        };
        self.wake(&key);
        result.map(drop)
    }

    /// Changes a key's state where it was charged.
    pub(super) async fn amend(
        &self,
        location: ChargeLocation,
        key: KeyBytes,
        action: Action,
    ) -> Result<Few<Receipt>, StoreError> {
        if let Some(remote) = self.backend.remote() {
            return match location {
                ChargeLocation::Remote => remote.amend(self.scope, key, action).await,
                ChargeLocation::Memory => Ok(remote.amend_locally(self.scope, key, action, self.nodes).await),
            };
        }
        let (receipts, evicted) = self.backend.memory().amend_row(&RowId::new(&self.scope, &key), &action);
        self.context.emit_evictions(evicted);
        Ok(receipts)
    }

    /// As [`amend`](Self::amend) in the background, for a change that makes room.
    pub(super) fn free(self: &Arc<Self>, location: ChargeLocation, key: KeyBytes, action: Action) {
        let rule = self.clone();
        self.context.detach(async move {
            // A failure goes to the hook. The charge then stays, which admits too little, never too much.
            let _failed = rule.amend(location, key, action).await;
            rule.wake(&key);
        });
    }

    /// Has the first waiter for `key` try again, as there may be room now.
    #[inline]
    pub(crate) fn wake(&self, key: &KeyBytes) {
        self.context.queues.nudge(|| RowId::new(&self.scope, key));
    }
}

impl Backend {
    /// Wraps a user's store.
    pub(crate) fn new(context: &Context, name: Name, store: Arc<dyn Store>) -> Self {
        if let Some(memory) = store.as_memory() {
            return Self::Memory(context.adopt(memory.clone()));
        }
        let answers = context.budget.share(ANSWERS_WEIGHT);
        let remote = Arc::new(Remote::new(&context.runtime, name, store, context.new_memory(), answers));
        let leases = Leases::new(&remote, context.budget.share(LEASES_WEIGHT));
        Self::Remote(remote, Arc::new(leases))
    }

    #[inline(always)]
    pub(crate) fn remote(&self) -> Option<&Arc<Remote>> {
        if let Self::Remote(remote, _) = self { Some(remote) } else { None }
    }

    /// Its state in this process: all of it, or what stands in while a remote store has failed.
    #[inline(always)]
    pub(super) fn memory(&self) -> &MemoryStore {
        match self {
            Self::Memory(memory) => memory,
            Self::Remote(remote, _) => remote.memory(),
        }
    }

    /// Checks that the store can decide `limits`.
    pub(crate) fn accepts(&self, limits: &Limits) -> Result<(), Error> {
        self.remote().map_or(Ok(()), |remote| remote.link.accepts(limits))
    }

    /// Gives back what leases have not spent, and takes no more. Charges what an outage has admitted.
    pub(crate) fn end_leases(&self) {
        if let Self::Remote(remote, leases) = self {
            leases.close();
            remote.pay_debts();
        }
    }
}
