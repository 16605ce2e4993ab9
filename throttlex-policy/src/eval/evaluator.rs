//! Evaluating a policy.

use std::fmt;

use throttlex_core::{KeyBytes, Name};

use super::facts::{Derived, Facts, Sources};
use super::index::{Candidates, Index};
use super::key_plan::KeyPlan;
use super::probe::Probe;
use crate::Map;
use crate::condition::Condition;
use crate::environment::Environment;
use crate::fault::quoted;
use crate::limits::Limits;
use crate::overrides::Override;
use crate::policy::Policy;
use crate::request::Request;

/// A compiled [`Policy`]. It keeps no state, so any number of threads can share one.
pub struct Evaluator {
    pub(super) policy: Policy,
    pub(super) derived: Vec<Derived>,
    gates: Vec<Condition<Probe>>,
    gate_index: Index,
    tiers: Vec<Condition<Probe>>,
    pub(super) plans: Vec<Plan>,
    rule_index: Index,
    positions: Map<&'static str, usize>,
}

/// A compiled rule.
pub(super) struct Plan {
    pub(super) when: Option<Condition<Probe>>,
    name: Name,
    key: KeyPlan,
    limits: Limits,
    /// For each tier of the rule, its position among the policy's, its name and its limits.
    tiers: Box<[(usize, Name, Limits)]>,
}

/// What decides a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// An `exempt` line admits it, and no rule applies.
    Exempt,
    /// A `deny` line refuses it.
    Forbidden,
    /// It names a rule that does not exist, or brings limits that a rule cannot take.
    Invalid,
    /// The rules that match decide. If none does, it is admitted.
    Rules,
}

/// A rule that applies to a request.
#[derive(Clone, Copy, Debug)]
pub struct Match<'a> {
    /// The rule's position in [`Policy::rules`].
    pub rule: usize,
    /// The request's own list for this rule, or else its tier's, or else the base list.
    pub limits: &'a Limits,
    /// The tier that the list is from.
    pub tier: Option<Name>,
    /// What the request is counted under.
    pub key: KeyBytes,
    /// An attribute of the key that the request lacks, or a function of the key that gave nothing.
    pub missing: Option<Name>,
}

impl Evaluator {
    /// `environment` must have every function that the policy calls.
    pub(crate) fn new(policy: &Policy, environment: &Environment) -> Self {
        let (statements, mut sources) = (policy.statements(), Sources::new(environment));
        let gates: Vec<_> = statements.gates.iter().map(|gate| gate.when.compile(&mut sources)).collect();
        let tiers = statements.tiers.iter().map(|(_, when)| when.compile(&mut sources)).collect();
        let declared: Map<Name, usize> = statements.tiers.iter().map(|(name, _)| *name).zip(0..).collect();
        let plans: Vec<_> = (statements.rules.iter())
            .map(|rule| Plan {
                when: rule.when.as_ref().map(|when| when.compile(&mut sources)),
                key: KeyPlan::new(&rule.per, &mut sources),
                name: rule.name,
                limits: rule.terms.limits.clone(),
                tiers: rule.tiers().map(|(name, limits)| (declared[&name], name, limits.clone())).collect(),
            })
            .collect();
        Self {
            policy: policy.clone(),
            derived: sources.derived,
            gate_index: Index::new(gates.iter().map(Some)),
            rule_index: Index::new(plans.iter().map(|plan| plan.when.as_ref())),
            positions: statements.rules.iter().map(|rule| rule.name.as_str()).zip(0..).collect(),
            gates,
            tiers,
            plans,
        }
    }

    /// The policy that it was compiled from.
    #[inline]
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The position in [`Policy::rules`] of the rule with this name.
    pub fn position(&self, rule: &str) -> Option<usize> {
        self.positions.get(rule).copied()
    }

    /// Says what decides `request`. Only with [`Flow::Rules`] is `each` called: once for every rule that
    /// applies, in written order.
    #[inline]
    pub fn evaluate<'a>(&'a self, request: &'a Request<'_>, mut each: impl FnMut(Match<'a>)) -> Flow {
        let facts = Facts::new(request, &self.derived);
        if let Some((_, flow)) = self.gate(&facts) {
            return flow;
        }
        let (mut found, mut only) = (Candidates::new(), None);
        if request.names_rules() {
            if self.why_invalid(request).is_some() {
                return Flow::Invalid;
            }
            only = self.only(request);
        }
        for &rule in only.as_deref().unwrap_or_else(|| self.rule_index.candidates(&facts, &mut found)) {
            if only.is_some() || self.plans[rule].when.as_ref().is_none_or(|when| when.holds_for(&facts)) {
                each(self.apply(rule, &facts));
            }
        }
        Flow::Rules
    }

    /// The position among [`Policy::gates`] of the `exempt` or `deny` line that decides `request`, if one does.
    pub fn deciding_line(&self, request: &Request<'_>) -> Option<usize> {
        self.gate(&Facts::new(request, &self.derived)).map(|(line, _)| line)
    }

    /// The key of `request` under the rule at this position, whether or not the rule applies to it.
    ///
    /// # Panics
    ///
    /// If the policy has no rule at that position.
    pub fn key(&self, rule: usize, request: &Request<'_>) -> KeyBytes {
        self.plans[rule].key.key(&Facts::new(request, &self.derived), &mut None)
    }

    /// What the rule at this position makes of `request`, whether or not it applies to it.
    ///
    /// # Panics
    ///
    /// If the policy has no rule at that position.
    pub fn assume<'a>(&'a self, rule: usize, request: &'a Request<'_>) -> Match<'a> {
        self.apply(rule, &Facts::new(request, &self.derived))
    }

    /// What a [`key`](Self::key) lacks, as in [`Match::missing`].
    ///
    /// # Panics
    ///
    /// If the policy has no rule at that position.
    pub fn missing(&self, rule: usize, request: &Request<'_>) -> Option<Name> {
        let mut missing = None;
        self.plans[rule].key.key(&Facts::new(request, &self.derived), &mut missing);
        missing
    }

    /// The first `exempt` or `deny` line that holds.
    #[inline(always)]
    pub(super) fn gate(&self, facts: &Facts<'_>) -> Option<(usize, Flow)> {
        (!self.gates.is_empty()).then_some(())?;
        let mut found = Candidates::new();
        let gate = *self
            .gate_index
            .candidates(facts, &mut found)
            .iter()
            .find(|gate| self.gates[**gate].holds_for(facts))?;
        Some((
            gate,
            if self.policy.statements().gates[gate].exempts { Flow::Exempt } else { Flow::Forbidden },
        ))
    }

    /// The positions of the rules that the request says apply, ascending.
    pub(super) fn only(&self, request: &Request<'_>) -> Option<Vec<usize>> {
        let mut rules: Vec<_> = request.only()?.iter().filter_map(|rule| self.position(rule)).collect();
        rules.sort_unstable();
        rules.dedup();
        Some(rules)
    }

    pub(super) fn why_invalid(&self, request: &Request<'_>) -> Option<String> {
        if let Some(rule) = request.only().into_iter().flatten().find(|rule| self.position(rule).is_none()) {
            return Some(format!(
                "the request names {}, which is no rule",
                quoted(&rule.escape_debug().to_string())
            ));
        }
        request.own_limits().find_map(|(rule, limits)| match self.position(rule) {
            None => Some(format!(
                "the request has limits for {}, which is no rule",
                quoted(&rule.escape_debug().to_string())
            )),
            Some(position) => {
                let cause = self.policy.rules()[position].terms.accepts(limits).err()?;
                Some(format!("the request's limits do not fit the rule `{rule}`: {cause}"))
            }
        })
    }

    /// The key and limits of a rule.
    #[inline(always)]
    pub(super) fn apply<'a>(&'a self, position: usize, facts: &Facts<'a>) -> Match<'a> {
        let plan = &self.plans[position];
        let own = facts.request.override_of(plan.name);
        let (mut written, mut tier) = (&plan.limits, None);
        for (position, name, limits) in &plan.tiers {
            if !own.is_some_and(Override::is_whole) && facts.is_in_tier(*position, &self.tiers[*position]) {
                (written, tier) = (limits, Some(*name));
                break;
            }
        }
        let limits = own.map_or(written, |own| own.over(written));
        let mut missing = None;
        let key = plan.key.key(facts, &mut missing);
        Match { rule: position, limits, tier, key, missing }
    }
}

impl fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Evaluator").field("rules", &self.plans.len()).finish_non_exhaustive()
    }
}
