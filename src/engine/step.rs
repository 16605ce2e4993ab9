//! What one rule asks of one request, and what has come of it.

use std::sync::Arc;

use throttlex_core::{
    Action, Algorithm, Charge, Cost, Few, Fit, KeyBytes, Limit, MAX_COUNT, Micros, Outcome, Part, Place,
    Quota, Reason, Refund, Ruling, Standing, Ticket,
};
use throttlex_policy::{Limits, Request};

use super::Rule;
use crate::guard::Entry;

/// The costs that a caller has given.
#[derive(Clone, Default)]
pub(crate) struct Costs<'a> {
    pub(crate) own: Option<u64>,
    pub(crate) named: Few<(&'a str, u64)>,
}

pub(crate) struct Step {
    pub(crate) rule: Arc<Rule>,
    pub(crate) limits: Limits,
    /// With a charge for each of `limits`.
    pub(crate) part: Part,
    pub(crate) ruling: Ruling,
    /// Where it was charged and can be given back, until it has been.
    pub(crate) charged: Option<Site>,
    /// Its entry in the rule's breaker and adaptive limits.
    pub(crate) entry: Option<Entry>,
    pub(super) refusal: Option<Refusal>,
    pub(super) place: Place,
    /// Whether it still has to go to its store.
    pub(super) open: bool,
    /// Whether its group has a rule with a ban.
    pub(super) late: bool,
    pub(super) degraded: bool,
}

/// Where a charge lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Store,
    /// In this process's stand-in for a store that had failed.
    Fallback,
    /// In the store, as part of the slice that has this ticket.
    Lease(Ticket),
}

/// A denial that is not a store's ruling.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) reason: Reason,
    pub(super) wait: Micros,
    /// The limit at fault, if one is.
    pub(super) limit: Option<usize>,
}

impl Step {
    /// Costs that the caller has not given come from the policy's `request`.
    #[inline(always)]
    pub(crate) fn new(
        rule: &Arc<Rule>,
        limits: &Limits,
        key: KeyBytes,
        costs: &Costs<'_>,
        request: Option<&Request<'_>>,
    ) -> Self {
        let mut step = Self {
            rule: rule.clone(),
            limits: limits.clone(),
            part: Part { scope: rule.scope, key, ban: rule.ban, charges: Few::new() },
            ruling: Ruling::default(),
            charged: None,
            entry: None,
            refusal: None,
            place: Place::default(),
            open: true,
            late: false,
            degraded: false,
        };
        for (index, (limit, quota)) in limits.entries().iter().enumerate() {
            let cost = costs.under(limit, request);
            let fault = match cost {
                None => Some(Reason::Invalid),
                Some(cost) => (cost > most(limit, quota)).then_some(Reason::Never),
            };
            if let Some(reason) = fault
                && step.refusal.is_none_or(|first| (first.reason, reason) == (Reason::Never, Reason::Invalid))
            {
                step.refusal = Some(Refusal { reason, wait: 0, limit: Some(index) });
            }
            let cost = cost.unwrap_or(0).min(MAX_COUNT + 1);
            step.part.charges.push(Charge { quota: *quota, cost_name: limit.cost_name(), cost, up_to: 0 });
        }
        step
    }

    /// Whether it has a concurrency limit.
    pub(crate) fn has_slots(&self) -> bool {
        self.part.charges.iter().any(|charge| charge.quota.algorithm() == Algorithm::Concurrent)
    }

    /// Whether no wait can make it fit.
    pub(super) fn is_hopeless(&self) -> bool {
        self.refusal.is_some_and(|refusal| refusal.reason.is_permanent())
    }

    pub(super) fn refuse(&mut self, reason: Reason, wait: Micros) {
        self.refusal.get_or_insert(Refusal { reason, wait, limit: None });
    }

    /// Whether the two can be decided in one atomic step.
    pub(super) fn goes_with(&self, other: &Self) -> bool {
        self.rule.store == other.rule.store && self.place == other.place && self.place.group.is_some()
    }

    /// Closes a step that no store rules on, with everything left or nothing.
    pub(super) fn close_unruled(&mut self, admits: bool) {
        let outcome = |charge: &Charge| Outcome {
            standing: Standing {
                remaining: if admits { charge.quota.capacity() } else { 0 },
                reset_after: 0,
            },
            ..Outcome::default()
        };
        self.ruling.outcomes = self.part.charges.iter().map(outcome).collect();
        self.open = false;
    }

    /// Takes the charge back, as the request has been denied or dropped.
    pub(super) fn undo(&mut self, ticket: Ticket) {
        self.uncount(|_| true);
        let Some(site) = self.charged.take() else { return };
        if let (Site::Lease(slice), Some(remote)) = (site, self.rule.backend.remote())
            && remote.leases.put_back(&self.part, slice)
        {
            return;
        }
        let charged = self.part.charges.iter().zip(&self.ruling.outcomes);
        let refunds =
            charged.filter(|(_, outcome)| outcome.receipt.epoch != 0).map(|(charge, outcome)| Refund {
                quota: charge.quota,
                cost_name: charge.cost_name,
                receipt: outcome.receipt,
                charged: charge.cost,
                amount: charge.cost,
            });
        self.amend(site, Action::Undo { ticket, refunds: refunds.collect() });
    }

    /// Frees the slots that a check held only while its other steps were decided.
    pub(super) fn release(&mut self, ticket: Ticket) {
        if let Some(site) = self.charged
            && self.has_slots()
        {
            self.uncount(|quota| quota.algorithm() == Algorithm::Concurrent);
            self.amend(site, Action::Release(ticket));
        }
    }

    /// Changes the key's state in the background, and then wakes its waiters.
    pub(super) fn amend(&self, site: Site, action: Action) {
        let (rule, key) = (self.rule.clone(), self.part.key);
        self.rule.context.detach(async move {
            // The hook hears of a failure. The charge then stays, which admits too little, never too much.
            let _failed = rule.backend.amend(site, rule.scope, key, action).await;
            rule.wake(&key);
        });
    }

    /// Makes the ruling say what is left without this request's charge to the `chosen` limits.
    fn uncount(&mut self, chosen: impl Fn(&Quota) -> bool) {
        for (charge, outcome) in self.part.charges.iter().zip(&mut self.ruling.outcomes) {
            if outcome.fit == Fit::Now && outcome.taken > 0 && chosen(&charge.quota) {
                let remaining = outcome.standing.remaining.saturating_add(std::mem::take(&mut outcome.taken));
                let unused =
                    remaining >= charge.quota.capacity() || charge.quota.algorithm() == Algorithm::Leaky;
                outcome.standing = if unused {
                    Standing { remaining: charge.quota.capacity(), reset_after: 0 }
                } else {
                    Standing { remaining, ..outcome.standing }
                };
            }
        }
    }
}

impl Costs<'_> {
    /// `None` if the limit's named cost is missing.
    fn under(&self, limit: &Limit, request: Option<&Request<'_>>) -> Option<u64> {
        match limit.cost {
            Cost::Fixed(cost) => Some(cost),
            Cost::Request if limit.algorithm == Algorithm::Concurrent => Some(1),
            Cost::Request => Some(self.own.or(request.map(Request::own_cost)).unwrap_or(1)),
            Cost::Named(name) => {
                let given = self.named.iter().rfind(|(given, _)| *given == name.as_str());
                given.map(|(_, cost)| *cost).or_else(|| request?.named_cost(name.as_str()))
            }
        }
    }
}

/// The largest cost that a limit can ever hold.
fn most(limit: &Limit, quota: &Quota) -> u64 {
    limit.adaptive.filter(|_| limit.burst.is_none()).map_or(quota.capacity(), |adaptive| adaptive.high)
}
