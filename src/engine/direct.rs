//! A check of one plain limit on a remote store, without the machinery for several.

use std::sync::Arc;

use smallvec::smallvec;
use throttlex_core::{Charge, Charges, KeyBytes, Mode, Part, Quota, StoreError, Verdict};
use throttlex_policy::Limits;

use super::{Attempt, Claim, Costs, Plan, Rule, Verb};
use crate::decision::Decision;
use crate::remote::Errand;

/// One call to the store. Any answer but a plain yes or no is handed to an [`Attempt`].
pub(crate) struct Direct<'a> {
    rule: &'a Arc<Rule>,
    limits: &'a Limits,
    charges: Charges,
    errand: Errand,
}

impl<'a> Direct<'a> {
    /// `quota` is the [lone](Rule::lone) one of `limits`. `None` if the check needs more than one call.
    #[inline]
    pub(crate) fn new(
        rule: &'a Arc<Rule>,
        limits: &'a Limits,
        key: KeyBytes,
        quota: Quota,
        cost: u64,
    ) -> Option<Self> {
        let link = &rule.backend.remote().filter(|_| rule.lease.is_none() && cost <= quota.capacity())?.link;
        let errand = link.errand(link.place(&rule.scope, &key).node)?;
        let part =
            Part { scope: rule.scope, key, ban: rule.ban, charges: smallvec![Charge::new(quota, cost)] };
        let charges = Charges { mode: Mode::Check, parts: smallvec![part], timeout: link.timeout() };
        Some(Self { rule, limits, charges, errand })
    }

    /// The decision, reported, if the store needs no future.
    pub(crate) fn decide_now(&mut self) -> Option<Decision> {
        let answer = self.errand.decide_now(&self.charges)?;
        Some(self.conclude(answer))
    }

    /// The decision, reported.
    pub(crate) async fn decide(&mut self) -> Decision {
        let answer = self.errand.decide(&self.charges).await;
        self.conclude(answer)
    }

    fn conclude(&self, answer: Result<Verdict, StoreError>) -> Decision {
        let (rule, part) = (self.rule, &self.charges.parts[0]);
        let charge = part.charges[0];
        if let (Ok([ruling]), Some(remote)) = (answer.as_deref(), rule.backend.remote())
            && let (0, [outcome]) = (ruling.banned_for, &*ruling.outcomes)
            && let Some(brief) =
                rule.decide(&part.key, (charge.quota, (outcome.fit, outcome.standing), false), false)
        {
            remote.learn(rule, part, ruling);
            return brief.into();
        }
        let claims = &[Claim { rule, limits: self.limits, key: part.key }];
        let costs = Costs { own: Some(charge.cost), ..Costs::default() };
        let decision =
            Attempt::new(&Plan::new(claims), &costs, Verb::Check, false).conclude_with(answer).decision;
        rule.context.report(&decision, Some(&part.key));
        decision
    }
}
