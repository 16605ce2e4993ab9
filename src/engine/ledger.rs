//! Settling: replacing what a permit's rate limits were charged by the true costs.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures::future::join;
use futures::lock::Mutex;
use smallvec::{SmallVec, smallvec};
use throttlex_core::table::RowId;
use throttlex_core::{
    Action, Algorithm, Charge, CompiledCharge, Few, KeyBytes, MAX_COUNT, Name, Receipt, Refund, Ticket,
};

use super::rule::ChargeLocation;
use super::{Backend, Rule};

/// Which rate limits a new cost is for.
pub(crate) enum Settles<'a> {
    /// Those that charge the request's own cost.
    Own,
    Named(Cow<'a, str>),
    /// All of the rule with this name.
    Rule(Cow<'a, str>),
    All,
}

/// What an admission has charged to one limit.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub(super) charge: CompiledCharge,
    pub(super) receipt: Receipt,
    pub(super) amount: u64,
}

/// One rule's charges. It is shared with the task that settles it, which goes on if the caller is dropped.
pub(super) struct Ledger {
    rule: Arc<Rule>,
    key: KeyBytes,
    location: ChargeLocation,
    /// Each limit with its true cost, as far as that is known.
    lines: Few<(Taken, AtomicU64)>,
    /// Whether a cost has been set since it was last settled.
    unsettled: AtomicBool,
    /// For each line, what the store has been told. Locked across calls, so that settlements take turns.
    charged: Mutex<Few<Charged>>,
}

/// A permit's ledgers without its slots, which can outlive it.
#[cfg(any(feature = "tower", feature = "reqwest"))]
#[derive(Default)]
pub(crate) struct Ledgers(pub(super) Few<Arc<Ledger>>);

/// Each charge that has not been given back, with its receipt. The latest is given back first.
type Charged = SmallVec<[(Receipt, u64); 1]>;

impl Settles<'_> {
    pub(super) fn reaches(&self, rule: Name, taken: &Taken) -> bool {
        taken.charge.quota.algorithm() != Algorithm::Concurrent
            && match self {
                Self::Own => taken.charge.takes_own_cost(),
                Self::Named(name) => taken.charge.cost_name.is_some_and(|own| own.as_str() == name),
                Self::Rule(name) => rule.as_str() == name,
                Self::All => true,
            }
    }

    pub(super) fn to_static(&self) -> Settles<'static> {
        match self {
            Self::Own => Settles::Own,
            Self::Named(name) => Settles::Named(name.to_string().into()),
            Self::Rule(name) => Settles::Rule(name.to_string().into()),
            Self::All => Settles::All,
        }
    }
}

impl Ledger {
    pub(super) fn new(rule: &Arc<Rule>, key: KeyBytes, location: ChargeLocation, taken: &[Taken]) -> Self {
        Self {
            rule: rule.clone(),
            key,
            location,
            lines: taken.iter().map(|taken| (*taken, AtomicU64::new(taken.amount))).collect(),
            unsettled: AtomicBool::new(false),
            charged: Mutex::new(taken.iter().map(|taken| smallvec![(taken.receipt, taken.amount)]).collect()),
        }
    }

    /// A ledger that has charged nothing yet, and has these true costs of rate limits to settle.
    pub(super) fn owing(
        rule: &Arc<Rule>,
        key: KeyBytes,
        location: ChargeLocation,
        costs: impl Iterator<Item = (Taken, u64)>,
    ) -> Self {
        let rates = costs.filter(|(taken, _)| Settles::All.reaches(rule.scope.rule(), taken));
        let (taken, costs): (Few<_>, Few<_>) =
            rates.map(|(taken, cost)| (Taken { amount: 0, ..taken }, cost)).unzip();
        let ledger = Self::new(rule, key, location, &taken);
        ledger.lines.iter().zip(costs).for_each(|((_, actual), cost)| actual.store(cost, SeqCst));
        ledger
    }

    /// What each limit took on admission, and its true cost.
    pub(super) fn costs(&self) -> impl Iterator<Item = (Taken, u64)> {
        self.lines.iter().map(|(taken, actual)| (*taken, actual.load(SeqCst)))
    }

    /// Says whether any of its limits has that cost.
    pub(super) fn set_cost(&self, which: &Settles<'_>, actual: u64) -> bool {
        let lines = self.lines.iter().filter(|(taken, _)| which.reaches(self.rule.scope.rule(), taken));
        let is_reached = lines.map(|(_, cost)| cost.store(actual.min(MAX_COUNT), SeqCst)).count() > 0;
        self.unsettled.fetch_or(is_reached, SeqCst);
        is_reached
    }

    /// Applies the costs that are still to be settled, as the last that could set one is dropped.
    pub(super) fn close(self: &Arc<Self>) {
        if self.unsettled.load(SeqCst) {
            drop(self.settle());
            self.rule.context.settlements.wait_if_abandoned();
        }
    }

    /// Starts to bring the store in line with the true costs, and completes when that is done.
    pub(super) fn settle(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (done, waiting) = futures::channel::oneshot::channel::<()>();
        self.unsettled.store(false, SeqCst);
        let ledger = self.clone();
        let pending =
            (self.location == ChargeLocation::Remote).then(|| self.rule.context.settlements.start());
        self.rule.context.detach(async move {
            ledger.tell_store().await;
            drop((done, pending));
        });
        async move { waiting.await.unwrap_or_default() }
    }

    /// A call that fails is not repeated, as it may have been applied. The error goes to the hook.
    async fn tell_store(&self) {
        let mut charged = self.charged.lock().await;
        let (mut charges, mut raised, mut refunds) = (Few::new(), Few::new(), Few::new());
        for (index, ((taken, actual), charged)) in self.lines.iter().zip(charged.iter_mut()).enumerate() {
            let (actual, total): (u64, u64) = (actual.load(SeqCst), charged.iter().map(|part| part.1).sum());
            if actual > total {
                charges.push(Charge { cost: actual - total, ..*taken.charge });
                charged.push((Receipt::default(), actual - total));
                raised.push(index);
            }
            taken.take_back(charged, total.saturating_sub(actual), &mut refunds);
        }
        let add = async {
            if !charges.is_empty() {
                let receipts = self.add(charges).await;
                for (index, receipt) in raised.into_iter().zip(receipts) {
                    charged[index].last_mut().into_iter().for_each(|latest| latest.0 = receipt);
                }
            }
        };
        let give_back = async {
            if !refunds.is_empty() {
                self.amend(Action::GiveBack(refunds)).await;
                if let Backend::Remote(_, leases) = &self.rule.backend {
                    leases.invalidate(&RowId::new(&self.rule.scope, &self.key));
                }
                self.rule.wake(&self.key);
            }
        };
        join(add, give_back).await;
    }

    async fn add(&self, charges: Few<Charge>) -> Few<Receipt> {
        let is_in_store = self.rule.backend.remote().is_none() || self.location == ChargeLocation::Remote;
        if self.rule.thresholds.is_some()
            && is_in_store
            && let Some(receipts) = self.rule.add_and_warn(self.key, &charges).await
        {
            return receipts;
        }
        self.amend(Action::Add { ticket: Ticket::random(), charges }).await
    }

    async fn amend(&self, action: Action) -> Few<Receipt> {
        self.rule.amend(self.location, self.key, action).await.unwrap_or_default()
    }
}

#[cfg(any(feature = "tower", feature = "reqwest"))]
impl Ledgers {
    pub(crate) fn set_cost(&self, which: &Settles<'_>, actual: u64) {
        self.reached(which, actual);
    }

    pub(crate) async fn settle(&self, which: &Settles<'_>, actual: u64) {
        futures::future::join_all(self.reached(which, actual).into_iter().map(Ledger::settle)).await;
    }

    /// Sets a cost, and gives the ledgers that have it.
    fn reached(&self, which: &Settles<'_>, actual: u64) -> Few<&Arc<Ledger>> {
        let reached: Few<_> = self.0.iter().filter(|ledger| ledger.set_cost(which, actual)).collect();
        if let (Settles::Named(name), [], [first, ..]) = (which, &reached[..], &self.0[..]) {
            first.rule.context.emit_unknown_cost(name);
        }
        reached
    }
}

#[cfg(any(feature = "tower", feature = "reqwest"))]
impl Drop for Ledgers {
    fn drop(&mut self) {
        self.0.iter().for_each(Ledger::close);
    }
}

impl Taken {
    /// Makes refunds of `excess` from what is `charged` to this limit.
    fn take_back(&self, charged: &mut Charged, mut excess: u64, refunds: &mut Few<Refund>) {
        while excess > 0
            && let Some((receipt, left)) = charged.pop()
        {
            let amount = left.min(excess);
            excess -= amount;
            if amount > 0 {
                refunds.push(Refund {
                    quota: self.charge.quota,
                    cost_name: self.charge.cost_name,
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
