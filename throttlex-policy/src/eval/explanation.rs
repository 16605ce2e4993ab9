//! Why a policy treats a request as it does.

use std::fmt;

use throttlex_core::{KeyBytes, Name};

use super::evaluator::{Evaluator, Flow, Match};
use super::facts::Facts;
use super::probe::Probe;
use crate::Set;
use crate::condition::{Condition, Joined};
use crate::diagnostic::line_at;
use crate::limits::Limits;
use crate::request::Request;

/// How a policy treats one request, and why. All its text is safe to print, and so is its `Display`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// What decides the request.
    pub flow: Flow,
    /// Unless the rules decide: the `exempt` or `deny` line with its number, or why the request is invalid.
    pub cause: Option<String>,
    /// If the rules decide: every rule, in written order.
    pub rules: Vec<(Name, Finding)>,
}

/// Whether one rule applies to a request.
#[derive(Clone, Debug)]
pub enum Finding {
    /// It applies.
    #[non_exhaustive]
    Applies {
        /// The tier whose limits apply, if any.
        tier: Option<Name>,
        /// The limits that apply.
        limits: Limits,
        /// What the request is counted under.
        key: KeyBytes,
        /// An attribute of the key that the request lacks, or a function of the key that gave nothing.
        missing: Option<Name>,
        /// A named cost that the request lacks, or that is not a whole number.
        invalid_cost: Option<Name>,
        /// The attribute of a time zone or an anchor that the request lacks, or that cannot be read.
        invalid_calendar: Option<Name>,
    },
    /// Its condition does not hold.
    DoesNotApply {
        /// The part of the condition that is false, and the values that it read.
        because: String,
    },
}

impl Evaluator {
    /// What [`evaluate`](Self::evaluate) finds, with the reasons. It tries every rule, so it is slower.
    pub fn explain(&self, request: &Request<'_>) -> Explanation {
        let facts = Facts::new(request, &self.derived);
        let decided = |flow, cause| Explanation { flow, cause: Some(cause), rules: Vec::new() };
        if let Some((gate, flow)) = self.gate(&facts) {
            let origin = self.policy.origin();
            let line = line_at(&origin.text, origin.gate_offsets[gate]);
            return decided(flow, format!("line {line}: {}", self.policy.statements().gates[gate]));
        }
        if let Some(cause) = self.why_invalid(request) {
            return decided(Flow::Invalid, cause);
        }
        let only = self.only(request);
        let rules = self.policy.rules().iter().enumerate().map(|(position, rule)| {
            let is_named = only.as_ref().map(|only| only.binary_search(&position).is_ok());
            let finding = match rule.when.as_ref().zip(self.plans[position].when.as_ref()) {
                Some((written, compiled)) if is_named != Some(true) && !compiled.holds_for(&facts) => {
                    Finding::DoesNotApply { because: why_false(written, compiled, &facts) }
                }
                _ if is_named == Some(false) => {
                    Finding::DoesNotApply { because: "the request names other rules".into() }
                }
                _ => {
                    let Match { limits, tier, key, missing, .. } = self.apply(position, &facts);
                    let invalid_cost = limits.iter().find_map(|limit| {
                        limit
                            .cost_name()
                            .filter(|cost| request.named_cost_or(cost.as_str(), limit.default_cost).is_none())
                    });
                    let mut open = limits.entries().iter().filter(|(_, quota)| quota.needs_attributes());
                    let invalid_calendar = open.find_map(|(limit, quota)| {
                        request.quota_of(limit, quota).limit().calendar_attributes().next()
                    });
                    Finding::Applies {
                        tier,
                        limits: limits.clone(),
                        key,
                        missing,
                        invalid_cost,
                        invalid_calendar,
                    }
                }
            };
            (rule.name, finding)
        });
        Explanation { flow: Flow::Rules, cause: None, rules: rules.collect() }
    }
}

fn why_false(written: &Condition, compiled: &Condition<Probe>, facts: &Facts<'_>) -> String {
    if let (Condition::All(written), Condition::All(compiled)) = (written, compiled)
        && let Some((written, compiled)) =
            written.iter().zip(compiled).find(|(_, part)| !part.holds_for(facts))
    {
        return why_false(written, compiled, facts);
    }
    let (mut sources, mut values, mut seen) = (Vec::new(), Vec::new(), Set::default());
    compiled.for_each(&mut |probe| sources.push(probe.source));
    let mut sources = sources.into_iter();
    written.for_each(&mut |test| {
        if let Some(source) = sources.next().filter(|source| seen.insert(*source)) {
            values.push(format!("{} is {:?}", test.operand, facts.get(source).cloned().unwrap_or_default()));
        }
    });
    format!("`{written}` is false: {}", Joined(&values, ", "))
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.cause.as_deref().unwrap_or_default();
        match self.flow {
            Flow::Exempt => writeln!(f, "exempt by {cause}"),
            Flow::Forbidden => writeln!(f, "forbidden by {cause}"),
            Flow::Invalid => writeln!(f, "invalid: {cause}"),
            Flow::Rules => {
                self.rules.iter().try_for_each(|(rule, finding)| writeln!(f, "rule {rule} {finding}"))
            }
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DoesNotApply { because } => write!(f, "does not apply: {because}"),
            Self::Applies { tier, limits, key, missing, invalid_cost, invalid_calendar } => {
                write!(f, "applies: {limits}")?;
                tier.iter().try_for_each(|tier| write!(f, " (tier {tier})"))?;
                match (*key == KeyBytes::UNIT, missing) {
                    (true, None) => f.write_str("; one key for all requests"),
                    (true, Some(missing)) => {
                        write!(f, "; one key for all such requests, as {missing} is missing")
                    }
                    (false, None) => write!(f, "; key {key}"),
                    (false, Some(missing)) => write!(f, "; key {key}, as {missing} is missing"),
                }?;
                invalid_calendar
                    .iter()
                    .try_for_each(|name| write!(f, "; {name} is missing or cannot be read"))?;
                invalid_cost
                    .iter()
                    .try_for_each(|cost| write!(f, "; the cost {cost} is missing or not a whole number"))
            }
        }
    }
}
