//! What a request costs under each of its limits.

use smallvec::{Array, SmallVec};
use throttlex_core::{CompiledCharge, Few, Limit, LimitCheck, Name, Quota};
use throttlex_policy::{Limits, Request};

use super::Claim;

/// The costs that a caller has given.
#[derive(Clone, Default)]
pub(crate) struct Costs<'a> {
    pub(crate) own: Option<u64>,
    /// For a partial grant, the most to take. `own` is then the least. Otherwise 0.
    pub(crate) up_to: u64,
    pub(crate) named: NamedCosts<'a>,
}

/// Costs by name. The latest two lie inline. They have fixed places, so a call that is being put together can stay
/// in registers.
#[derive(Clone, Default)]
pub(crate) struct NamedCosts<'a> {
    latest: [Option<(&'a str, u64)>; 2],
    #[expect(clippy::box_collection, reason = "nearly all calls have none, and then it takes one word")]
    earlier: Option<Box<Vec<(&'a str, u64)>>>,
}

/// Those, and the costs of a policy's request for any that the caller has not given.
#[derive(Clone, Copy)]
pub(super) struct Prices<'a> {
    pub(super) own: u64,
    named: &'a NamedCosts<'a>,
    request: Option<&'a Request<'a>>,
}

impl<'a> NamedCosts<'a> {
    #[inline(always)]
    pub(crate) fn set(&mut self, name: &'a str, cost: u64) {
        let [first, second] = self.latest;
        self.latest = [Some((name, cost)), first];
        if let Some(second) = second {
            self.earlier.get_or_insert_default().push(second);
        }
    }

    #[inline(always)]
    pub(crate) fn has_allocated(&self) -> bool {
        self.earlier.is_some()
    }

    #[inline(always)]
    fn get(&self, name: &str) -> Option<u64> {
        let is_it = |(given, _): &&(&str, u64)| *given == name;
        let latest = self.latest.iter().flatten().find(is_it);
        latest.or_else(|| self.earlier.as_ref()?.iter().rfind(is_it)).map(|(_, cost)| *cost)
    }
}

impl<'a> Prices<'a> {
    #[inline(always)]
    pub(super) fn new(costs: &'a Costs<'_>, request: Option<&'a Request<'a>>) -> Self {
        Self { own: costs.own.or(request.map(Request::own_cost)).unwrap_or(1), named: &costs.named, request }
    }

    /// Appends what the request asks of each of `limits`.
    #[inline]
    pub(super) fn push_checks<A: Array<Item = LimitCheck>>(&self, limits: &Limits, checks: &mut SmallVec<A>) {
        let start = checks.len();
        limits.compiled().iter().for_each(|charge| checks.push(LimitCheck::from(*charge)));
        self.price(limits, checks[start..].iter_mut().map(|check| &mut check.charge));
    }

    /// Puts the request's costs, time zones and anchors into `charges`, which are copies of the compiled `limits`.
    #[inline(always)]
    pub(super) fn price<'c>(&self, limits: &Limits, charges: impl Iterator<Item = &'c mut CompiledCharge>) {
        for (charge, entry) in charges.zip(limits.entries()) {
            charge.set_cost(charge.cost_with(self.own));
            self.look_up(entry, charge);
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
        let (limits, mut named) =
            (claims.iter().flat_map(|claim| claim.limits.iter()), NamedCosts::default());
        for name in limits.filter_map(Limit::cost_name).map(Name::as_str) {
            self.named.get(name).into_iter().for_each(|cost| named.set(name, cost));
        }
        let is_read = claims.iter().any(|claim| claim.limits.reads_attributes());
        let request = self.request.filter(|_| is_read).map(|request| Box::new(request.clone().into_owned()));
        (Costs { own: Some(self.own), up_to: 0, named }, request)
    }

    #[inline(always)]
    fn look_up(&self, (limit, quota): &(Limit, Quota), charge: &mut CompiledCharge) {
        if let Some(name) = charge.cost_name {
            let (name, default) = (name.as_str(), limit.default_cost);
            let of_request = || self.request.map_or(default, |request| request.named_cost_or(name, default));
            match self.named.get(name).or_else(of_request) {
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

/// The largest cost that can ever pass a limit, however far its count adapts.
pub(super) fn largest_cost((limit, quota): &(Limit, Quota)) -> u64 {
    let adapted = limit.adaptive.filter(|_| limit.burst.is_none()).map_or(0, |adaptive| adaptive.high);
    quota.capacity().max(adapted)
}
