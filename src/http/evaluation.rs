//! What a policy makes of one way to read a request, and how two such ways compare and combine.

use throttlex_core::{Cost, KeyBytes, Limit, Name};
use throttlex_policy::{Evaluator, Flow, Limits, Request};

#[derive(Clone)]
pub(super) struct Evaluation {
    pub(super) flow: Flow,
    /// The `exempt` or `deny` line that has decided.
    pub(super) line: Option<usize>,
    /// In the order of the rules.
    pub(super) rules: Vec<MatchedRule>,
}

/// A rule that applies. Its keys and named costs are worked out only where there are several readings.
#[derive(Clone)]
pub(super) struct MatchedRule {
    pub(super) rule: usize,
    pub(super) limits: Limits,
    pub(super) key: KeyBytes,
    /// The key if the path were empty.
    pub(super) pathless_key: KeyBytes,
    pub(super) costs: Vec<(Name, Option<u64>)>,
}

impl Evaluation {
    /// Whether this is at least as strict as `other`: it refuses the request, or charges every rule, key and limit
    /// that `other` does. Unless `by_path`, keys that differ only in the path count as equal.
    pub(super) fn covers(&self, other: &Self, by_path: bool) -> bool {
        let mut own = self.rules.iter();
        self.refuses()
            || (!other.refuses()
                && other.rules.iter().all(|matched| own.any(|own| own.covers(matched, by_path))))
    }

    /// Adds the rules or the `deny` line of `alias`, for a request of this `cost`. Returns whether both now have the
    /// same [`Flow`], in which case the limiter can be given the alias in place of the request.
    pub(super) fn add_alias(&mut self, alias: &Self, cost: u64) -> bool {
        match (self.flow, alias.flow) {
            (Flow::Rules, Flow::Forbidden) => *self = alias.clone(),
            (Flow::Exempt, Flow::Forbidden) if alias.line < self.line => *self = alias.clone(),
            (Flow::Rules, Flow::Rules) => alias.rules.iter().for_each(|matched| self.add(matched, cost)),
            // An exemption holds only for what was sent.
            _ => return false,
        }
        true
    }

    /// Makes the limiter charge `request` these rules and limits. `own` is how `request` evaluates by itself.
    pub(super) fn apply_to<'a>(self, own: &Self, evaluator: &'a Evaluator, request: &mut Request<'a>) {
        let name = |matched: &MatchedRule| evaluator.policy().rules()[matched.rule].name().as_str();
        if self.rules.len() > own.rules.len() {
            *request = std::mem::take(request).only_rules(self.rules.iter().map(name));
        }
        for matched in &self.rules {
            if !own.rules.iter().any(|own| own.rule == matched.rule && own.limits == matched.limits) {
                *request = std::mem::take(request).limits(name(matched), matched.limits.clone());
            }
        }
    }

    fn refuses(&self) -> bool {
        matches!(self.flow, Flow::Forbidden | Flow::Invalid)
    }

    fn add(&mut self, matched: &MatchedRule, cost: u64) {
        match self.rules.binary_search_by_key(&matched.rule, |own| own.rule) {
            Ok(at) if self.rules[at].limits == matched.limits => {}
            Ok(at) => {
                let own = &mut self.rules[at];
                own.limits = both(&matched.limits, &own.limits, cost);
                own.costs.extend(&matched.costs);
            }
            Err(at) => self.rules.insert(at, matched.clone()),
        }
    }
}

impl MatchedRule {
    pub(super) fn new(rule: usize, limits: Limits) -> Self {
        Self { rule, limits, key: KeyBytes::UNIT, pathless_key: KeyBytes::UNIT, costs: Vec::new() }
    }

    fn covers(&self, other: &Self, by_path: bool) -> bool {
        (self.rule, self.pathless_key) == (other.rule, other.pathless_key)
            && (!by_path || self.key == other.key)
            && other.limits.iter().all(|limit| self.limits.iter().any(|own| own == limit))
            && other.costs.iter().all(|cost| self.costs.contains(cost))
    }
}

/// A list that admits a request of this `cost` only if both lists would.
fn both(first: &Limits, second: &Limits, cost: u64) -> Limits {
    let state = |limit: &Limit| (limit.algorithm, limit.period, limit.cost_name());
    let mut limits: Vec<Limit> = first.iter().copied().collect();
    for limit in second.iter() {
        match limits.iter_mut().find(|own| state(own) == state(limit)) {
            Some(own) => *own = stricter(*own, *limit, cost),
            None => limits.push(*limit),
        }
    }
    // Only a cost that can never fit is invalid here, and then the first list is used.
    Limits::new(limits).unwrap_or_else(|_| first.clone())
}

/// Of two limits that count in the same state: the lower count, the lower burst and the higher cost.
fn stricter(one: Limit, other: Limit, cost: u64) -> Limit {
    let charged = |limit: &Limit| if let Cost::Fixed(fixed) = limit.cost { fixed } else { cost };
    let capacity = |limit: &Limit| limit.burst.unwrap_or(limit.count);
    let mut limit = if other.count < one.count { other } else { one };
    limit.cost = if charged(&other) > charged(&one) { other.cost } else { one.cost };
    limit.burst = one.burst.or(other.burst).map(|_| capacity(&one).min(capacity(&other)));
    limit
}
