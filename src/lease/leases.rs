//! The leases that one limiter holds on one store, as requests use them.

use std::sync::Arc;

use throttlex_core::{Charge, Fit, KeyBytes, Micros, Part, Quota, Ruling, Scope, Standing, Ticket};
use throttlex_policy::Terms;

use super::account::{Account, Answer};
use super::table::{Lease, Table};
use crate::remote::Link;

/// Dropping it gives back what is unspent.
pub(crate) struct Leases {
    pub(super) table: Table,
    pub(super) link: Arc<Link>,
}

impl Leases {
    pub(crate) fn new(link: &Arc<Link>, budget: usize) -> Self {
        Self { table: Table::new(budget), link: link.clone() }
    }

    /// As [`answer`](Self::answer) for one limit with no cost name, but it leaves all that is not a plain
    /// yes or no untouched.
    #[inline(always)]
    pub(crate) fn check(
        self: &Arc<Self>,
        scope: &Scope,
        key: &KeyBytes,
        quota: &Quota,
        cost: u64,
        term: Micros,
        now: Micros,
    ) -> Option<(Fit, Standing)> {
        let draw = |lease: &mut Lease| lease.tap.as_mut()?.draw(quota, term, cost, now);
        match self.table.with_lease(scope, key, draw)? {
            Some(standing) => Some((Fit::Now, standing)),
            None => self.check_account(scope, key, Charge::new(*quota, cost), term, now),
        }
    }

    /// Rules on a part from a slice in hand or a recent denial, or leaves it to the store. If it `spends`
    /// from a slice, it gives that slice's ticket too.
    pub(crate) fn answer(
        self: &Arc<Self>,
        part: &Part,
        term: Micros,
        spends: bool,
    ) -> Option<(Ruling, Option<Ticket>)> {
        let (charges, now) = (&*part.charges, self.link.context.now());
        // Limits given with a call need not be fit for a lease.
        let unfit = |charge: &Charge| !Terms::can_lease(charge.quota.algorithm());
        if charges.is_empty() || charges.iter().any(unfit) {
            return None;
        }
        let consult = |account: &mut Account| {
            if !account.is_for(charges, term) {
                return None;
            }
            let answer = account.answer(charges, now);
            if spends {
                account.spend(charges, answer, now);
            }
            let low = spends && answer != Answer::Denied && account.runs_low(now);
            Some((account.ruling(charges, answer, now, spends), low))
        };
        let Some((ruling, low)) = self.table.with(&part.scope, &part.key, consult).flatten() else {
            if spends {
                self.open(part, term, now);
            }
            return None;
        };
        if low {
            self.renew(part.scope, part.key, now);
        }
        ruling
    }

    /// Takes in the store's ruling on a request that had no slice.
    pub(crate) fn learn(&self, part: &Part, ruling: &Ruling, term: Micros) {
        let now = self.link.context.now();
        self.table.with(&part.scope, &part.key, |account| {
            if account.is_for(&part.charges, term) {
                account.learn(&part.charges, ruling, now);
            }
        });
    }

    /// Returns a part's costs to the slice that they came from, unless that is gone.
    pub(crate) fn put_back(&self, part: &Part, slice: Ticket) -> bool {
        let put_back = |account: &mut Account| account.put_back(&part.charges, slice);
        self.table.with(&part.scope, &part.key, put_back) == Some(true)
    }

    /// Forgets a key's denial, as something has been given back.
    pub(crate) fn doubt(&self, scope: &Scope, key: &KeyBytes) {
        self.table.with(scope, key, Account::doubt);
    }

    /// Forgets a key, and gives back what it has not spent.
    pub(crate) fn surrender(&self, scope: &Scope, key: &KeyBytes) {
        if let Some(mut lease) = self.table.remove(scope, key) {
            self.give_back(*scope, *key, lease.account().retire_all());
        }
    }

    /// Surrenders every key, and opens no more leases.
    pub(crate) fn close(&self) {
        for mut lease in self.table.close() {
            self.give_back(lease.scope, lease.key, lease.account().retire_all());
        }
    }

    /// The rest of [`check`](Self::check), which opens a tap for the requests that follow.
    #[inline(never)]
    fn check_account(
        self: &Arc<Self>,
        scope: &Scope,
        key: &KeyBytes,
        charge: Charge,
        term: Micros,
        now: Micros,
    ) -> Option<(Fit, Standing)> {
        let charges = [charge];
        let (outcome, low) = self.table.with_lease(scope, key, |lease| {
            let account = Some(lease.account()).filter(|account| account.is_for(&charges, term))?;
            let answer = account.answer(&charges, now);
            if answer == Answer::AskTheStore || account.banned_for(now) > 0 {
                return None;
            }
            account.spend(&charges, answer, now);
            let low = answer != Answer::Denied && account.runs_low(now);
            let outcome = account.outcome(0, &charge, answer, now);
            lease.tap = account.tap(answer);
            Some((outcome, low))
        })??;
        if low {
            self.renew(*scope, *key, now);
        }
        Some((outcome.fit, outcome.standing))
    }

    /// Starts to count a key's demand, in place of a lease on other limits.
    fn open(&self, part: &Part, term: Micros, now: Micros) {
        self.surrender(&part.scope, &part.key);
        let mut account = Account::new(&part.charges, term, now);
        account.spend(&part.charges, Answer::AskTheStore, now);
        self.table.insert(part.scope, part.key, account, now);
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.close();
    }
}
