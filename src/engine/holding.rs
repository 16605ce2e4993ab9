//! What a permit holds under one rule: charges that can be settled, slots, and an outcome to give.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures::future::join;
use smallvec::{SmallVec, smallvec};
use smol::lock::Mutex;
use throttlex_core::{
    Action, Algorithm, Charge, Cost, Few, KeyBytes, MAX_COUNT, Name, Part, Quota, Receipt, Refund, Ruling,
    Ticket,
};
use throttlex_policy::Limits;

use super::{Backend, Rule, Site};
use crate::guard::Entry;

/// Dropping it applies the costs that are still to be settled, and frees its slots.
pub(crate) struct Holding {
    ledger: Arc<Ledger>,
    /// The ticket of its slots, if it has any.
    slots: Option<Ticket>,
    entry: Option<Entry>,
    /// Whether a cost has been set since it was last settled.
    unsettled: AtomicBool,
}

/// Which rate limits a new cost is for.
#[derive(Clone, Copy)]
pub(crate) enum Settles<'a> {
    /// Those that charge the request's own cost.
    Own,
    Named(&'a str),
    All,
}

/// Shared with the housekeeping that settles it, which goes on if the caller is dropped.
struct Ledger {
    rule: Arc<Rule>,
    key: KeyBytes,
    site: Site,
    /// One for each rate limit.
    lines: SmallVec<[Line; 1]>,
    /// For each line, what the store has been told. Locked across calls, so that settlements take turns.
    charged: Mutex<SmallVec<[Charged; 1]>>,
}

struct Line {
    quota: Quota,
    cost: Cost,
    /// The true cost, as far as it is known.
    actual: AtomicU64,
}

/// Each charge that has not been given back, with its receipt. The latest is given back first.
type Charged = SmallVec<[(Receipt, u64); 1]>;

impl Holding {
    /// Takes over an admitted part: what is `charged` at a site under a ticket, and its `entry` in the guard.
    #[inline]
    pub(super) fn new(
        rule: &Arc<Rule>,
        limits: &Limits,
        part: &Part,
        ruling: &Ruling,
        charged: Option<(Site, Ticket)>,
        entry: Option<Entry>,
    ) -> Self {
        let (site, ticket) = charged.unzip();
        let (mut lines, mut charged) = (SmallVec::new(), SmallVec::new());
        for ((limit, charge), outcome) in limits.iter().zip(&part.charges).zip(&ruling.outcomes) {
            if site.is_some() && limit.algorithm != Algorithm::Concurrent {
                let actual = AtomicU64::new(charge.cost);
                lines.push(Line { quota: charge.quota, cost: limit.cost, actual });
                charged.push(smallvec![(outcome.receipt, charge.cost)]);
            }
        }
        let (rule, key, slots) = (rule.clone(), part.key, ticket.filter(|_| part.has_slots()));
        if let (Some(Site::Store), Some(ticket), Some(remote)) = (site, slots, rule.backend.remote()) {
            remote.renewals.keep(&remote.link, ticket, rule.scope, key);
        }
        let ledger =
            Ledger { rule, key, site: site.unwrap_or(Site::Store), lines, charged: Mutex::new(charged) };
        Self { ledger: Arc::new(ledger), slots, entry, unsettled: AtomicBool::new(false) }
    }

    pub(crate) fn rule(&self) -> Name {
        self.ledger.rule.scope.rule()
    }

    /// Notes the true cost, for [`settle`](Self::settle) or the drop to apply. Says whether any limit has it.
    pub(crate) fn set_cost(&self, which: Settles<'_>, actual: u64) -> bool {
        let chosen = |line: &&Line| match (which, line.cost) {
            (Settles::Named(wanted), Cost::Named(name)) => name.as_str() == wanted,
            (which, cost) => matches!((which, cost), (Settles::All, _) | (Settles::Own, Cost::Request)),
        };
        let lines = self.ledger.lines.iter().filter(chosen);
        let found = lines.map(|line| line.actual.store(actual.min(MAX_COUNT), SeqCst)).count();
        self.unsettled.fetch_or(found > 0, SeqCst);
        found > 0
    }

    /// Starts to bring the store in line with the true costs, and completes when that is done.
    pub(crate) fn settle(&self) -> impl Future<Output = ()> + use<> {
        let (done, waiting) = futures::channel::oneshot::channel::<()>();
        self.unsettled.store(false, SeqCst);
        let ledger = self.ledger.clone();
        self.ledger.rule.context.detach(async move {
            ledger.settle().await;
            drop(done);
        });
        async move { waiting.await.unwrap_or_default() }
    }

    /// Tells the rule's breaker and adaptive limits how the work went.
    pub(crate) fn record(&mut self, failed: bool) {
        if let Some(entry) = self.entry.take() {
            entry.record(failed);
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let (unsettled, slots) = (*self.unsettled.get_mut(), self.slots);
        let Ledger { rule, key, .. } = &*self.ledger;
        match (unsettled, slots, &rule.backend) {
            (false, None, _) => {}
            (false, Some(ticket), Backend::Memory(_)) => {
                let _cannot_fail = rule.backend.amend_here(rule.scope, *key, Action::Release(ticket));
                rule.wake(key);
            }
            (false, _, _) => {
                let ledger = self.ledger.clone();
                rule.context.detach(async move { ledger.release(slots).await });
            }
            (true, _, _) => {
                let ledger = self.ledger.clone();
                // Both are sent now, the debt first, so that whoever gets the slot sees it.
                rule.context.detach(async move { join(ledger.settle(), ledger.release(slots)).await.0 });
            }
        }
    }
}

impl Ledger {
    /// A call that fails is not repeated, as it may have been applied. The hook hears of it.
    async fn settle(&self) {
        let mut charged = self.charged.lock().await;
        let (mut charges, mut raised, mut refunds) = (Few::new(), Few::new(), Few::new());
        for (index, (line, charged)) in self.lines.iter().zip(charged.iter_mut()).enumerate() {
            let (actual, total): (u64, u64) =
                (line.actual.load(SeqCst), charged.iter().map(|part| part.1).sum());
            match actual.cmp(&total) {
                Ordering::Equal => {}
                Ordering::Greater => {
                    charges.push(Charge {
                        quota: line.quota,
                        cost_name: line.cost.name(),
                        cost: actual - total,
                        up_to: 0,
                    });
                    charged.push((Receipt::default(), actual - total));
                    raised.push(index);
                }
                Ordering::Less => line.take_back(charged, total - actual, &mut refunds),
            }
        }
        let add = async {
            let receipts = if charges.is_empty() {
                Few::new()
            } else {
                self.amend(Action::Add { ticket: Ticket::random(), charges }).await
            };
            for (index, receipt) in raised.into_iter().zip(receipts) {
                charged[index].last_mut().into_iter().for_each(|latest| latest.0 = receipt);
            }
        };
        let give_back = async {
            if !refunds.is_empty() {
                self.amend(Action::GiveBack(refunds)).await;
                if let Some(remote) = self.rule.backend.remote() {
                    remote.leases.doubt(&self.rule.scope, &self.key);
                }
                self.rule.wake(&self.key);
            }
        };
        join(add, give_back).await;
    }

    async fn release(&self, slots: Option<Ticket>) {
        let Some(ticket) = slots else { return };
        if let Some(remote) = self.rule.backend.remote() {
            remote.renewals.drop_slots(ticket, self.rule.scope);
        }
        self.amend(Action::Release(ticket)).await;
        self.rule.wake(&self.key);
    }

    async fn amend(&self, action: Action) -> Few<Receipt> {
        self.rule.backend.amend(self.site, self.rule.scope, self.key, action).await.unwrap_or_default()
    }
}

impl Line {
    fn take_back(&self, charged: &mut Charged, mut excess: u64, refunds: &mut Few<Refund>) {
        while excess > 0
            && let Some((receipt, left)) = charged.pop()
        {
            let amount = left.min(excess);
            excess -= amount;
            if amount > 0 {
                refunds.push(Refund {
                    quota: self.quota,
                    cost_name: self.cost.name(),
                    receipt,
                    charged: left,
                    amount,
                });
            }
            if amount < left {
                charged.push((receipt, left - amount));
            }
        }
    }
}
