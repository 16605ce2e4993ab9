//! The leases that one limiter holds on one store, as requests use them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use throttlex_core::table::{Entry, RowId, RuleId, Share, Table};
use throttlex_core::{KeyBytes, LimitCheck, Micros, Scope, Ticket};
use throttlex_policy::Terms;

use super::account::{Account, Coverage};
use crate::remote::Remote;

/// Dropping it gives back what is unspent.
pub(crate) struct Leases {
    /// A key that finds no room here has no lease, which is slower and never wrong.
    table: Table<Lease>,
    pub(super) remote: Arc<Remote>,
    closed: AtomicBool,
}

/// How a lease has answered a request, besides the outcomes of its limits.
pub(crate) struct LeaseAnswer {
    pub(crate) admits: bool,
    pub(crate) banned_for: Micros,
    /// The slice that it has spent from.
    pub(crate) slice: Option<Ticket>,
}

struct Lease {
    row: RowId,
    /// With the scope and key under which the store knows it.
    account: Box<(Account, Scope, KeyBytes)>,
}

impl Leases {
    pub(crate) fn new(remote: &Arc<Remote>, share: Share) -> Self {
        Self { table: Table::new(share), remote: remote.clone(), closed: AtomicBool::new(false) }
    }

    pub(crate) fn claim_budget(&self) {
        self.table.share().claim();
    }

    /// Answers `checks` from a slice in hand or a recent denial, or leaves them to the store. Only if it `spends`
    /// does it charge a slice and count the request as demand.
    pub(crate) fn answer(
        self: &Arc<Self>,
        (scope, key, row): (&Scope, &KeyBytes, &RowId),
        checks: &mut [LimitCheck],
        term: Micros,
        spends: bool,
    ) -> Option<LeaseAnswer> {
        let now = self.remote.link.runtime.now();
        let consulted = self.with(row, |account| {
            let coverage = account.is_for(checks, term).then(|| account.coverage(checks, now))?;
            if spends {
                account.spend(checks, coverage, now);
            }
            let runs_low = spends && coverage != Coverage::Denied && account.runs_low(now);
            Some((account.answer(checks, coverage, now, spends), runs_low))
        });
        self.table.sweep(now);
        let Some((answer, runs_low)) = consulted.flatten() else {
            // Limits given with a call need not be fit for a lease.
            if spends
                && !checks.is_empty()
                && checks.iter().all(|check| Terms::can_lease(check.charge.quota.algorithm()))
            {
                self.open(*scope, *key, checks, term, now);
            }
            return None;
        };
        if runs_low {
            self.renew(*scope, *key, now);
        }
        answer
    }

    /// Takes in the store's answer to a request that had no slice.
    pub(crate) fn learn(&self, row: &RowId, checks: &[LimitCheck], banned_for: Micros, term: Micros) {
        let now = self.remote.link.runtime.now();
        self.with(row, |account| {
            account.is_for(checks, term).then(|| account.learn(checks, banned_for, now))
        });
    }

    /// Returns a request's costs to the slice that they came from, unless that is gone.
    pub(crate) fn put_back(&self, row: &RowId, checks: &[LimitCheck], slice: Ticket) -> bool {
        self.with(row, |account| account.put_back(checks, slice)) == Some(true)
    }

    /// Forgets a key's denial, as something has been given back.
    pub(crate) fn invalidate(&self, row: &RowId) {
        self.with(row, Account::invalidate);
    }

    /// Forgets a key, and gives back what it has not spent.
    pub(crate) fn surrender(&self, row: &RowId) {
        if let Some(Lease { mut account, .. }) = self.table.remove(row) {
            self.give_back(account.1, account.2, account.0.retire_all());
        }
    }

    /// Surrenders every key, and opens no more leases.
    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        let rows =
            self.table.shards().flat_map(|shard| shard.entries().map(|lease| lease.row).collect::<Vec<_>>());
        rows.for_each(|row| self.surrender(&row));
    }

    /// Runs `work` on a key's account, under a lock.
    #[inline]
    pub(super) fn with<R>(&self, row: &RowId, work: impl FnOnce(&mut Account) -> R) -> Option<R> {
        self.table.with(row, |lease| work(&mut lease.account.0))
    }

    /// Starts to count a key's demand, in place of a lease on other limits.
    fn open(&self, scope: Scope, key: KeyBytes, checks: &[LimitCheck], term: Micros, now: Micros) {
        let (row, mut account) = (RowId::new(&scope, &key), Account::new(checks, term, now));
        self.surrender(&row);
        account.spend(checks, Coverage::Unknown, now);
        let (lease, hash) = (Lease { row, account: Box::new((account, scope, key)) }, self.table.hash(&row));
        let (room, mut shard) =
            (self.table.room(&row, hash, now), self.table.lock(self.table.shard_of(hash)));
        let is_wanted = !self.closed.load(SeqCst) && shard.find(&row, hash, |_, _| true).is_none();
        if is_wanted && shard.make_room(&room, lease.heap_bytes(&()), false) {
            shard.insert(&room, lease);
        }
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.close();
    }
}

impl Entry for Lease {
    type Shared = ();

    #[inline]
    fn key(&self, (): &()) -> [u64; 2] {
        self.row.key
    }

    fn rule(&self, (): &()) -> RuleId {
        self.row.rule
    }

    #[inline]
    fn heap_bytes(&self, (): &()) -> usize {
        size_of_val(&*self.account) + self.account.0.most_heap_bytes()
    }

    fn is_idle(&self, (): &(), now: Micros) -> bool {
        self.account.0.is_idle(now)
    }

    /// One with nothing in hand loses only what it knows of the key's demand.
    fn eviction_priority(&self, (): &(), _: Micros) -> Option<u64> {
        self.account.0.demand_if_empty()
    }
}
