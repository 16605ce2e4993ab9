//! A remote store, with all that this process keeps on its behalf.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use throttlex_core::{
    Action, Amendment, Fit, KeyBytes, MemoryStore, Name, OnFailure, Part, Quota, Ruling, Scope, Standing,
    Store,
};

use super::Link;
use super::census::Census;
use super::renewals::Renewals;
use crate::engine::{Context, Rule};
use crate::lease::Leases;

pub(crate) struct Remote {
    pub(crate) link: Arc<Link>,
    pub(crate) leases: Arc<Leases>,
    /// This process's share of each limit, and the bans that it has seen. Never written back.
    pub(crate) fallback: MemoryStore,
    pub(crate) census: Census,
    pub(crate) renewals: Renewals,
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
            bans_end: AtomicU64::new(0),
            link,
        }
    }

    /// How many processes a rule's limits are divided among in an outage.
    pub(crate) fn nodes(&self, rule: &Rule) -> u64 {
        rule.nodes.unwrap_or_else(|| self.census.nodes())
    }

    /// The remote half of [`Rule::check`]: the quota enforced, its answer, and whether that is degraded.
    #[inline(never)]
    pub(crate) fn check(
        &self,
        rule: &Rule,
        key: &KeyBytes,
        quota: &Quota,
        cost: u64,
    ) -> Option<(Quota, (Fit, Standing), bool)> {
        if let Some(term) = rule.lease
            && let Some(answer) = self.leases.check(&rule.scope, key, quota, cost, term)
        {
            return Some((*quota, answer, false));
        }
        if rule.on_failure != OnFailure::Local || !self.link.is_cut_off(&rule.scope, key) {
            return None;
        }
        let share = quota.share(self.nodes(rule));
        Some((share, self.fallback.check(&rule.scope, key, &share, cost)?, true))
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
        let _no_room = self.fallback.amend_here(&Amendment { scope, key, action, timeout: Duration::ZERO });
    }
}
