//! What a key's account knows of one of its limits.

use throttlex_core::{Algorithm, Charge, Fit, LimitCheck, Micros, Name, Quota, Refund, Standing};

use super::demand::Demand;
use super::slice::Grant;

/// One limit: the key's demand for it, and what the store last said of it.
pub(super) struct LeasedLimit {
    quota: Quota,
    cost_name: Option<Name>,
    pub(super) demand: Demand,
    /// What is left in the store, and when nothing will be used.
    remaining: u64,
    resets: Micros,
    /// The cost that the store last denied, and when it will fit.
    denied: (u64, Micros),
    /// The most that a [`batch`](Self::batch) takes.
    largest_batch: u64,
    /// Whether the store has had too little of it since the last slice came.
    pub(super) is_short: bool,
}

impl LeasedLimit {
    pub(super) fn new(check: &LimitCheck, term: Micros) -> Self {
        let Charge { quota, cost_name, .. } = *check.charge;
        let freed = u128::from(quota.count()) * u128::from(term / 2) / u128::from(quota.period().max(1));
        // While a batch gathers in the store, a bucket must not fill up, and a sliding window loses that much of its count.
        let most = match quota.algorithm() {
            Algorithm::Bucket => quota.capacity() / 4,
            Algorithm::Sliding => quota.capacity() / 32,
            _ => 0,
        };
        Self {
            quota,
            cost_name,
            demand: Demand::default(),
            remaining: 0,
            resets: 0,
            denied: (0, 0),
            largest_batch: freed.min(most.into()) as u64,
            is_short: false,
        }
    }

    pub(super) fn is_for(&self, charge: &Charge) -> bool {
        self.quota == charge.quota && self.cost_name == charge.cost_name
    }

    /// How long `charge` is known to have to wait, or 0.
    pub(super) fn wait(&self, charge: &Charge, now: Micros) -> Micros {
        let (denied, fits_at) = self.denied;
        if charge.cost >= denied { fits_at.saturating_sub(now) } else { 0 }
    }

    /// What is left, counting what this process has `in_hand`.
    pub(super) fn standing(&self, in_hand: u64, now: Micros) -> Standing {
        let remaining = (self.remaining + in_hand).min(self.quota.capacity());
        Standing { remaining, reset_after: self.resets.saturating_sub(now) }
    }

    /// Whether a slice would serve two of the `requests` that made its demand.
    pub(super) fn is_worth_a_slice(&self, requests: u64) -> bool {
        let size = (self.remaining / 10).max(self.batch());
        u128::from(size) * u128::from(requests) >= 2 * u128::from(self.demand.total())
    }

    /// What a slice takes in one piece, however little remains. A limit that frees its units one by one never has
    /// more than a few left under overload, so a tenth of that would be nothing. It is no more than the limit frees in
    /// half a term.
    pub(super) fn batch(&self) -> u64 {
        self.demand.forecast().min(self.largest_batch)
    }

    /// How long its demand takes to use up a [`batch`](Self::batch).
    pub(super) fn batch_time(&self, term: Micros) -> Micros {
        (u128::from(term / 2) * u128::from(self.batch()) / u128::from(self.demand.forecast().max(1)))
            as Micros
    }

    /// The charge that asks for half a term's demand. Its batch is halved `halvings` times.
    pub(super) fn order(&self, halvings: u32) -> LimitCheck {
        let up_to = self.demand.forecast().min(self.quota.capacity());
        let cost = self.batch().div_ceil(1 << halvings);
        LimitCheck::new(Charge { quota: self.quota, cost_name: self.cost_name, cost, up_to })
    }

    /// Takes in what the store has answered.
    pub(super) fn learn(&mut self, LimitCheck { charge, outcome, .. }: &LimitCheck, now: Micros) {
        self.remaining = outcome.standing.remaining.min(self.quota.capacity());
        self.resets = now.saturating_add(outcome.standing.reset_after);
        self.is_short |= matches!(outcome.fit, Fit::After(_)) && charge.cost <= self.largest_batch;
        self.denied = match outcome.fit {
            Fit::After(wait) => (charge.cost, now.saturating_add(wait)),
            _ => (0, 0),
        };
    }

    /// The refund of what is left of a grant, which from now on counts as left in the store.
    pub(super) fn give_back(&mut self, &Grant { left, taken, receipt }: &Grant) -> Refund {
        self.remaining = (self.remaining + left).min(self.quota.capacity());
        Refund { quota: self.quota, cost_name: self.cost_name, receipt, charged: taken, amount: left }
    }
}
