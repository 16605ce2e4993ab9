//! What one rule asks of one request, and what has come of it.

use std::sync::Arc;

use throttlex_core::{
    Action, Algorithm, Charge, Few, Fit, Micros, Outcome, Part, Place, Quota, Reason, Refund, Ruling,
    Standing, Ticket,
};
use throttlex_policy::{Limits, Request};

use super::verdict::{Answered, Refusal};
use super::{Claim, Costs, Holding, Rule};
use crate::guard::Entry;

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

impl Step {
    #[inline(always)]
    pub(super) fn new(claim: &Claim<'_>, costs: &Costs<'_>, request: Option<&Request<'_>>) -> Self {
        let &Claim { rule, limits, key } = claim;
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
        step.refusal = costs.charge(limits, request, &mut step.part.charges);
        step
    }

    pub(super) fn answered(&self) -> Answered<'_> {
        Answered { part: &self.part, ruling: &self.ruling, refusal: self.refusal, degraded: self.degraded }
    }

    /// Hands over what an admitted step has charged. `None` if there is nothing to look after.
    pub(super) fn hold(&mut self, ticket: Ticket) -> Option<Holding> {
        let (charged, entry) = (self.charged.take().map(|site| (site, ticket)), self.entry.take());
        (charged.is_some() || entry.is_some())
            .then(|| Holding::new(&self.rule, &self.limits, &self.part, &self.ruling, charged, entry))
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
            && self.part.has_slots()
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
