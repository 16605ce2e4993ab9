//! Partial grants: charging as much of a cost as fits.
//!
//! The whole cost is tried first. A denial charges nothing and says how much would have fitted, so that is tried
//! next. Each try is an ordinary all-or-nothing decision, which is why this works across stores, cluster slots and
//! leases, and on a store that knows nothing of it. The cost falls with each try, so the tries end.

use futures::FutureExt;
use futures::future::BoxFuture;
use throttlex_core::{Limit, Quota};

use super::costs::{Prices, largest_cost};
use super::decide::decide_into;
use super::plan::OwnedClaims;
use super::{Ask, Claim, Conclusion, Costs, Plan, Verb};
use crate::decision::Decision;

/// Decides a request that costs from 1 to `most`. It has at least one rule that is enforced.
#[cold]
pub(super) fn decide(plan: &Plan<'_>, ask: &Ask<'_, '_>, most: u64) -> BoxFuture<'static, Conclusion> {
    let all = [plan.claims, plan.shadows].concat();
    let (costs, request) = Prices::new(ask.costs, plan.request).to_costs(&all);
    let (all, enforced, &Ask { verb, waits, .. }) = (OwnedClaims::new(&all), plan.claims.len(), ask);
    async move {
        let all = all.borrow();
        let ((claims, shadows), context) = (all.split_at(enforced), &*all[0].rule.context);
        let plan = Plan { shadows, request: request.as_deref(), ..Plan::new(claims) };
        let attempt = |cost, waits| {
            let (costs, mut conclusion) = (Costs { own: Some(cost), ..costs.clone() }, Conclusion::default());
            let later = decide_into(&plan, &Ask { context, costs: &costs, verb, waits }, &mut conclusion);
            async move { if let Some(later) = later { later.await } else { conclusion } }
        };
        let bans = !waits && claims.iter().any(|claim| claim.rule.ban > 0 || claim.rule.tally().is_some());
        let mut cost = limits(claims).flatten().map(largest_cost).fold(most, u64::min);
        while cost > 1 {
            // As a waiter, whose denial starts no ban and is not reported.
            let conclusion = attempt(cost, true).await;
            cost = match smaller_cost(claims, &conclusion.decision, cost) {
                Some(smaller) => smaller,
                None if conclusion.is_admitted() || waits => return conclusion,
                None if bans && verb != Verb::Peek => 1,
                None => return conclusion.report_denial(context, verb),
            };
        }
        attempt(1, waits).await
    }
    .boxed()
}

/// What to try next, if `cost` has been too much for a limit.
fn smaller_cost(claims: &[Claim<'_>], decision: &Decision, cost: u64) -> Option<u64> {
    let statuses = limits(claims).zip(decision.limits.as_slice());
    let exceeded = statuses.filter(|(limit, status)| limit.is_some() && status.exceeded());
    // Under a lease, what remains can lie in pieces that no one charge can join.
    exceeded.map(|(_, status)| status.remaining()).min().map(|left| if left < cost { left } else { cost / 2 })
}

/// For each limit of `claims`, itself if it charges the request's own cost.
fn limits<'a>(claims: &'a [Claim<'_>]) -> impl Iterator<Item = Option<&'a (Limit, Quota)>> {
    let all = claims.iter().flat_map(|Claim { limits, .. }| limits.entries().iter().zip(limits.compiled()));
    all.map(|(entry, compiled)| compiled.takes_own_cost().then_some(entry))
}
