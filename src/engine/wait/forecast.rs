//! The answer that a request would get if others were admitted before it.

use smallvec::SmallVec;
use throttlex_core::table::RowId;
use throttlex_core::{Few, Fit, LimitCheck, Reason};

use crate::engine::attempt::{Attempt, Progress, Step, write_verdict};
use crate::engine::costs::Prices;
use crate::engine::decide::Obstacle;
use crate::engine::plan::OwnedClaims;
use crate::engine::queue::Ahead;
use crate::engine::suspended::Suspended;
use crate::engine::{Conclusion, Costs, Plan, Verb};

/// A peek that is yet to be made.
pub(super) struct Forecast {
    claims: OwnedClaims,
    /// For each claim, who goes first.
    ahead: Few<Ahead>,
    /// For each limit, the request's own cost.
    costs: SmallVec<[u64; 4]>,
    steps: Few<Step>,
    limits: Few<LimitCheck>,
}

impl Forecast {
    /// `None` for a request that nobody can hold up: no rule applies to it, or it can never pass.
    pub(super) fn new(plan: &Plan<'_>, costs: &Costs<'_>, ahead: impl FnMut(RowId) -> Ahead) -> Option<Self> {
        let prices = Prices::new(costs, plan.request);
        if plan.claims.is_empty() || prices.is_hopeless(plan.claims) {
            return None;
        }
        let ahead: Few<Ahead> = plan.claims.iter().map(|claim| claim.row()).map(ahead).collect();
        let (mut costs, mut steps, mut limits) = (SmallVec::new(), Few::new(), Few::new());
        for (claim, ahead) in plan.claims.iter().zip(&ahead) {
            let start = limits.len();
            prices.push_checks(claim.limits, &mut limits);
            for (LimitCheck { charge, .. }, (limit, quota)) in
                limits[start..].iter_mut().zip(claim.limits.entries())
            {
                costs.push(charge.cost);
                charge.set_cost(ahead.cost_to_peek(limit, quota, charge.cost));
            }
            steps.push(Step { row: claim.row(), limits: start..limits.len(), ..Step::default() });
        }
        Some(Self { claims: OwnedClaims::new(plan.claims), ahead, costs, steps, limits })
    }

    /// Asks the stores. It charges nothing and reports nothing, and a denial names its obstacle.
    pub(super) async fn conclusion(mut self) -> Conclusion {
        if let Some(mut suspended) = self.peek() {
            suspended.resume(&mut Conclusion::default()).await;
            (self.steps, self.limits) = (suspended.steps.clone(), suspended.limits.clone());
        }
        for (index, (step, ahead)) in self.steps.iter_mut().zip(&self.ahead).enumerate() {
            let mut fits = step.refusal.is_none();
            for (limit, at) in self.claims.get(index).limits.iter().zip(step.limits.clone()) {
                let LimitCheck { charge, outcome, .. } = &mut self.limits[at];
                *outcome = ahead.outcome(limit, &charge.quota, self.costs[at], *outcome);
                charge.set_cost(self.costs[at]);
                fits &= outcome.fit == Fit::Now;
            }
            // The first in line may wait for something that this request does not need.
            if ahead.in_line && ahead.first_wait > 0 && fits {
                step.refusal = Some((Reason::Limited, ahead.first_wait));
            }
        }
        let mut conclusion = Conclusion::default();
        let deciding =
            write_verdict(&self.claims.borrow(), &self.steps, &self.limits, &mut conclusion.decision);
        conclusion.obstacle = Some(Obstacle::of(&self.claims.get(deciding)));
        conclusion
    }

    /// Answers all steps, or gives the attempt that has to wait for a store.
    fn peek(&mut self) -> Option<Box<Suspended>> {
        let (claims, mut progress) = (self.claims.borrow(), Progress::new(Verb::Peek));
        let mut attempt = Attempt {
            claims: &claims,
            steps: &mut self.steps,
            limits: &mut self.limits,
            progress: &mut progress,
        };
        attempt.begin(true);
        attempt.advance().map(|call| Suspended::new(&attempt, call))
    }
}
