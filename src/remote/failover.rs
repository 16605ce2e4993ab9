//! A remote store, with all that this process keeps on its behalf.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use throttlex_core::{
    Action, Few, Fit, KeyBytes, MemoryStore, Name, OnFailure, Part, Quota, Receipt, Ruling, Scope, Standing,
    Store, StoreError,
};

use super::Link;
use super::census::Census;
use super::releases::Releases;
use super::renewals::Renewals;
use crate::engine::{Answer, Backend, Context, Rule};
use crate::lease::Leases;

pub(crate) struct Remote {
    pub(crate) link: Arc<Link>,
    pub(crate) leases: Arc<Leases>,
    /// This process's share of each limit, and the bans that it has seen. Never written back.
    pub(crate) fallback: MemoryStore,
    pub(crate) census: Census,
    pub(crate) renewals: Renewals,
    releases: Releases,
    /// When the last ban in `fallback` ends.
    bans_end: AtomicU64,
}

impl Remote {
    pub(crate) fn new(context: &Arc<Context>, name: Name, store: Arc<dyn Store>, budget: usize) -> Self {
        let link = Arc::new(Link::new(context, name, store));
        Self {
            leases: Arc::new(Leases::new(&link, budget / 4)),
            fallback: context.adopt(MemoryStore::with_budget(budget - budget / 4)),
            census: Census::default(),
            renewals: Renewals::default(),
            releases: Releases::new(),
            bans_end: AtomicU64::new(0),
            link,
        }
    }

    /// How many processes a rule's limits are divided among in an outage.
    pub(crate) fn nodes(&self, rule: &Rule) -> u64 {
        rule.nodes.unwrap_or_else(|| self.census.nodes())
    }

    /// The remote half of [`Rule::check`]: the quota enforced, its answer, and whether that is degraded.
    /// A degraded [`Fit::Never`] stands for `store_unavailable`.
    #[inline(never)]
    pub(crate) fn check(&self, rule: &Rule, key: &KeyBytes, quota: &Quota, cost: u64) -> Option<Answer> {
        if cost > quota.capacity() {
            return None;
        }
        let (scope, context) = (&rule.scope, &self.link.context);
        let cut_off = match rule.lease {
            Some(term) => {
                let now = context.now();
                if let Some(answer) = self.leases.check(scope, key, quota, cost, term, now) {
                    return Some((*quota, answer, false));
                }
                self.link.is_cut_off(scope, key, || now)
            }
            None => self.link.is_cut_off(scope, key, || context.now()),
        };
        let unruled = |fit, remaining| Some((*quota, (fit, Standing { remaining, reset_after: 0 }), true));
        match rule.on_failure {
            _ if !cut_off => None,
            OnFailure::Local => {
                let share = quota.share(self.nodes(rule));
                Some((share, self.fallback.check(scope, key, &share, cost)?, true))
            }
            OnFailure::Allow => unruled(Fit::Now, quota.capacity()),
            _ => unruled(Fit::Never, 0),
        }
    }

    /// Changes a key's state in the store. Slots that it fails to free are freed later.
    pub(crate) async fn amend(
        &self,
        scope: Scope,
        key: KeyBytes,
        action: Action,
    ) -> Result<Few<Receipt>, StoreError> {
        let frees = match action {
            Action::Release(ticket) | Action::Undo { ticket, .. } => Some(ticket),
            _ => None,
        };
        let answer = self.link.amend(scope, key, action).await;
        if let (Some(ticket), Err(_)) = (frees, &answer) {
            self.releases.retry(&self.link, scope, key, ticket);
        }
        answer
    }

    /// Keeps what a ruling of the store tells about a key: its ban, for an outage, and its lease's state.
    pub(crate) fn learn(&self, rule: &Rule, part: &Part, ruling: &Ruling) {
        if rule.on_failure == OnFailure::Local {
            if ruling.banned_for > 0 {
                self.amend_fallback(part.scope, part.key, Action::Block(ruling.banned_for));
            } else if self.bans_end.load(Relaxed) > self.link.context.now() {
                // Another process may have lifted a ban that this one saw.
                self.amend_fallback(part.scope, part.key, Action::Unblock);
            }
        }
        if let Some(term) = rule.lease {
            self.leases.learn(part, ruling, term);
        }
    }

    /// Blocks, unblocks or resets a key for the length of an outage.
    pub(crate) fn amend_fallback(&self, scope: Scope, key: KeyBytes, action: Action) {
        if let Action::Block(length) = action {
            self.bans_end.fetch_max(self.link.context.now().saturating_add(length), Relaxed);
        }
        // A key that finds no room here finds none in an outage either, and is denied for that.
        let _no_room = Backend::amend_in(&self.fallback, scope, key, action);
    }
}
