//! What a request costs under each of its limits.

use smallvec::{Array, SmallVec};
use throttlex_core::{Few, Limit, LimitCheck, Name, Quota};
use throttlex_policy::{Limits, Request};

use super::Claim;

/// The costs that a caller has given.
#[derive(Clone, Default)]
pub(crate) struct Costs<'a> {
    pub(crate) own: Option<u64>,
    /// For a partial grant, the most to take. `own` is then the least. Otherwise 0.
    pub(crate) up_to: u64,
    pub(crate) named: Few<(&'a str, u64)>,
}

/// Those, and the costs of a policy's request for any that the caller has not given.
#[derive(Clone, Copy)]
pub(super) struct Prices<'a> {
    pub(super) own: u64,
    named: &'a [(&'a str, u64)],
    request: Option<&'a Request<'a>>,
}

impl<'a> Prices<'a> {
    #[inline(always)]
    pub(super) fn new(costs: &'a Costs<'_>, request: Option<&'a Request<'a>>) -> Self {
        Self { own: costs.own.or(request.map(Request::own_cost)).unwrap_or(1), named: &costs.named, request }
    }

    /// Of a request that has only its `own` cost.
    pub(super) fn of(own: u64) -> Self {
        Self { own, named: &[], request: None }
    }

    /// Appends what the request asks of each of `limits`.
    #[inline(always)]
    pub(super) fn push_checks<A: Array<Item = LimitCheck>>(&self, limits: &Limits, checks: &mut SmallVec<A>) {
        let start = checks.len();
        checks.extend_from_slice(limits.compiled());
        self.price(limits, &mut checks[start..]);
    }

    /// Puts the request's costs, time zones and anchors into `checks`, which are copies of the compiled `limits`.
    #[inline(always)]
    pub(super) fn price(&self, limits: &Limits, checks: &mut [LimitCheck]) {
        if self.own != 1 {
            let own = checks.iter_mut().filter(|check| check.charge.takes_own_cost());
            own.for_each(|check| check.charge.set_cost(self.own));
        }
        if limits.reads_attributes() {
            self.look_up(limits, checks);
        }
    }

    /// The request's cost under each of `limits`.
    pub(super) fn under(&self, limits: &Limits) -> impl Iterator<Item = u64> + use<> {
        let mut checks = Few::new();
        self.push_checks(limits, &mut checks);
        checks.into_iter().map(|check| check.charge.cost)
    }

    /// Whether the request can never pass one of these rules, however long it waits.
    pub(super) fn is_hopeless(&self, claims: &[Claim<'_>]) -> bool {
        claims.iter().any(|Claim { limits, .. }| {
            self.under(limits).zip(limits.entries()).any(|(cost, entry)| cost > largest_cost(entry))
        })
    }

    /// All that `claims` need of it, borrowing nothing.
    pub(super) fn to_costs(self, claims: &[Claim<'_>]) -> (Costs<'static>, Option<Box<Request<'static>>>) {
        let given = |name: Name| Some((name.as_str(), named_cost(self.named, None, name.as_str(), None)?));
        let limits = claims.iter().flat_map(|claim| claim.limits.entries());
        let named = limits.filter_map(|(limit, _)| given(limit.cost_name()?)).collect();
        let is_read = claims.iter().any(|claim| claim.limits.reads_attributes());
        let request = self.request.filter(|_| is_read).map(|request| Box::new(request.clone().into_owned()));
        (Costs { own: Some(self.own), up_to: 0, named }, request)
    }

    #[inline(never)]
    fn look_up(&self, limits: &Limits, checks: &mut [LimitCheck]) {
        for (LimitCheck { charge, .. }, (limit, quota)) in checks.iter_mut().zip(limits.entries()) {
            if let Some(name) = charge.cost_name {
                match named_cost(self.named, self.request, name.as_str(), limit.default_cost) {
                    Some(cost) => charge.set_cost(cost),
                    None => charge.invalidate(),
                }
            }
            if quota.needs_attributes() {
                charge.set_calendar(&self.request.map_or(*quota, |request| request.quota_of(limit, quota)));
                if charge.quota.needs_attributes() {
                    charge.invalidate();
                }
            }
        }
    }
}

/// The largest cost that can ever pass a limit, however far its count adapts.
pub(super) fn largest_cost((limit, quota): &(Limit, Quota)) -> u64 {
    let adapted = limit.adaptive.filter(|_| limit.burst.is_none()).map_or(0, |adaptive| adaptive.high);
    quota.capacity().max(adapted)
}

fn named_cost(
    given: &[(&str, u64)],
    request: Option<&Request<'_>>,
    name: &str,
    default: Option<u64>,
) -> Option<u64> {
    let given = given.iter().rfind(|(given, _)| *given == name).map(|(_, cost)| *cost);
    given.or_else(|| request.map_or(default, |request| request.named_cost_or(name, default)))
}
