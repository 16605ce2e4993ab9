//! A remote store, with all that this process keeps on its behalf.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use throttlex_core::table::{RowId, Share};
use throttlex_core::{
    Action, Few, KeyBytes, LimitCheck, MemoryStore, Micros, Name, Receipt, Scope, Store, StoreError,
};

use super::heartbeat::Heartbeat;
use super::releases::Releases;
use super::renewals::Renewals;
use super::shares::{LocalAnswer, Shares};
use super::write_back::WriteBack;
use super::{Fleet, Link, LocalRequest};
use crate::runtime::Runtime;

pub(crate) struct Remote {
    pub(crate) link: Arc<Link>,
    pub(crate) renewals: Renewals,
    pub(super) shares: Shares,
    pub(super) write_back: WriteBack,
    heartbeat: Heartbeat,
    releases: Releases,
    has_shares: AtomicBool,
}

impl Remote {
    /// `memory` counts what outages admit, and `budget` is for the store's last answers and what it is owed.
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        name: Name,
        store: Arc<dyn Store>,
        memory: MemoryStore,
        budget: Share,
    ) -> Self {
        Self {
            link: Arc::new(Link::new(runtime, name, store)),
            renewals: Renewals::default(),
            shares: Shares::new(memory, budget),
            write_back: WriteBack::default(),
            heartbeat: Heartbeat::default(),
            releases: Releases::new(),
            has_shares: AtomicBool::new(false),
        }
    }

    /// Gets ready for a rule under `on failure local`, whose `nodes` may be written.
    pub(crate) fn prepare_shares(&self, nodes: Option<u64>) {
        self.has_shares.store(true, Relaxed);
        self.shares.admitted.share().claim();
        self.shares.keys.share().claim();
        if nodes.is_none() {
            self.heartbeat.start(&self.link);
        }
    }

    /// Whether any rule has been under `on failure local`.
    pub(crate) fn has_shares(&self) -> bool {
        self.has_shares.load(Relaxed)
    }

    /// The fleet of a rule whose `nodes` may be written.
    #[inline]
    pub(crate) fn fleet(&self, nodes: Option<u64>) -> Fleet {
        nodes.map_or_else(|| self.heartbeat.fleet(), |nodes| Fleet { nodes, is_counted: true })
    }

    /// Where the slots of a share are held.
    #[inline]
    pub(crate) fn memory(&self) -> &MemoryStore {
        &self.shares.admitted
    }

    /// Keeps the store's answer to a call that was sent at `asked`, for an outage.
    pub(crate) fn remember(
        &self,
        row: &RowId,
        checks: &[LimitCheck],
        peeked: bool,
        banned_for: Micros,
        asked: Micros,
    ) {
        let now = self.link.runtime.now();
        let evicted =
            self.shares.update(row, now, |state| state.remember(checks, peeked, banned_for, asked, now));
        self.link.runtime.emit_evictions(evicted);
    }

    /// Decides by this process's share.
    #[inline(never)]
    pub(crate) fn decide_locally(
        self: &Arc<Self>,
        request: &mut LocalRequest<'_>,
        now: Micros,
    ) -> LocalAnswer {
        let answer = self.shares.decide(request, &self.renewals, now);
        if answer.opens_debt {
            self.schedule_write_back();
        }
        self.link.runtime.emit_evictions(answer.evicted);
        answer
    }

    /// Changes a key's state in this process's share: settles what that has admitted, or blocks, unblocks or resets
    /// the key until the store next answers.
    pub(crate) async fn amend_locally(
        self: &Arc<Self>,
        scope: Scope,
        key: KeyBytes,
        action: Action,
        nodes: Option<u64>,
    ) -> Few<Receipt> {
        let (runtime, adds) = (&self.link.runtime, matches!(action, Action::Add { .. }));
        let (receipts, refunds, evicted) =
            self.shares.amend((scope, key), action, self.fleet(nodes), runtime.now());
        runtime.emit_evictions(evicted);
        if adds {
            self.schedule_write_back();
        }
        if !refunds.is_empty() {
            // A failure goes to the hook. The charge then stays, which admits too little.
            let _failed = self.link.amend(scope, key, Action::GiveBack(refunds)).await;
        }
        receipts
    }

    /// Changes a key's state in the store. Slots that it fails to free are freed later.
    pub(crate) async fn amend(
        &self,
        scope: Scope,
        key: KeyBytes,
        action: Action,
    ) -> Result<Few<Receipt>, StoreError> {
        let mut frees = None;
        match &action {
            Action::Release(ticket) | Action::Undo { ticket, .. } => frees = Some(*ticket),
            // The last answer knows nothing of this. Refunds are not taken off it, as the store may ignore them.
            Action::Add { charges, .. } => {
                let now = self.link.runtime.now();
                self.shares.keys.with(&RowId::new(&scope, &key), |state| {
                    for charge in charges {
                        if let Some(estimate) = state.estimate(charge, now) {
                            estimate.add(&charge.quota, charge.cost as i64, now);
                        }
                    }
                });
            }
            _ => {}
        }
        let answer = self.link.amend(scope, key, action).await;
        if let (Some(ticket), Err(_)) = (frees, &answer) {
            self.releases.retry(&self.link, scope, key, ticket);
        }
        answer
    }
}
