//! What a request costs under each of its limits.

use throttlex_core::{Algorithm, Charge, Cost, Few, Limit, MAX_COUNT, Quota, Reason};
use throttlex_policy::{Limits, Request};

use super::verdict::Refusal;

/// The costs that a caller has given. Those that it has not come from the policy's request.
#[derive(Clone, Default)]
pub(crate) struct Costs<'a> {
    pub(crate) own: Option<u64>,
    pub(crate) named: Few<(&'a str, u64)>,
}

impl Costs<'_> {
    /// What a rate limit with no `cost` charges.
    #[inline]
    pub(super) fn own(&self, request: Option<&Request<'_>>) -> u64 {
        self.own.or(request.map(Request::own_cost)).unwrap_or(1)
    }

    /// Adds a charge for each of `limits`, and says if one of them can never pass.
    #[inline]
    pub(super) fn charge(
        &self,
        limits: &Limits,
        request: Option<&Request<'_>>,
        charges: &mut Few<Charge>,
    ) -> Option<Refusal> {
        let mut refusal: Option<Refusal> = None;
        for (index, (limit, quota)) in limits.entries().iter().enumerate() {
            let cost = self.under(limit, request);
            let fault = match cost {
                None => Some(Reason::Invalid),
                Some(cost) => (cost > most(limit, quota)).then_some(Reason::Never),
            };
            if let Some(reason) = fault
                && refusal.is_none_or(|first| (first.reason, reason) == (Reason::Never, Reason::Invalid))
            {
                refusal = Some(Refusal { reason, wait: 0, limit: Some(index) });
            }
            let cost = cost.unwrap_or(0).min(MAX_COUNT + 1);
            charges.push(Charge { quota: *quota, cost_name: limit.cost_name(), cost, up_to: 0 });
        }
        refusal
    }

    /// `None` if the limit's named cost is missing.
    #[inline]
    fn under(&self, limit: &Limit, request: Option<&Request<'_>>) -> Option<u64> {
        match limit.cost {
            Cost::Fixed(cost) => Some(cost),
            Cost::Request if limit.algorithm == Algorithm::Concurrent => Some(1),
            Cost::Request => Some(self.own(request)),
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
