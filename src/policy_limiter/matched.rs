//! A request to a policy, as the engine sees it.

use std::fmt;

use smallvec::SmallVec;
use throttlex_core::{Quota, Reason};
use throttlex_policy::{Flow, Match, Request};

use super::{Loaded, Shared};
use crate::decision::{Brief, Decision};
use crate::engine::{Attempt, Context, Costs, Direct, Step, Subject, Verb};
use crate::event::Event;

/// Marks a [`Call`](crate::Call) to a [`PolicyLimiter`](super::PolicyLimiter).
#[derive(Clone, Copy)]
pub struct ByRequest<'a> {
    pub(super) limiter: &'a Shared,
    pub(super) request: &'a Request<'a>,
}

/// The rules of one policy that apply to a request. Unlike [`ByRequest`], which asks the policy in force at
/// each attempt, it sees no reload.
pub(crate) struct Matched<'a> {
    context: &'a Context,
    loaded: &'a Loaded,
    request: &'a Request<'a>,
    flow: Flow,
    rules: SmallVec<[Match<'a>; 4]>,
}

impl<'a> Matched<'a> {
    /// No rule has been matched until [`evaluate`](Self::evaluate), which is apart so that this is not moved.
    #[inline(always)]
    pub(crate) fn new(context: &'a Context, loaded: &'a Loaded, request: &'a Request<'a>) -> Self {
        Self { context, loaded, request, flow: Flow::Rules, rules: SmallVec::new() }
    }

    /// Finds the rules. If it `reports`, the event hook hears of each key that lacks an attribute.
    pub(crate) fn evaluate(&mut self, reports: bool) {
        self.flow = self.loaded.evaluator.evaluate(self.request, |found| self.rules.push(found));
        for found in self.rules.iter().filter(|_| reports) {
            if let Some(attribute) = found.missing {
                let rule = self.loaded.rules[found.rule].scope.rule().as_str();
                self.context.emit(Event::MissingAttribute { rule, attribute: attribute.as_str() });
            }
        }
    }

    /// Whether the request has slots to hold or an outcome to give.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn needs_permit(&self) -> bool {
        self.rules.iter().any(|found| self.loaded.rules[found.rule].needs_permit(found.limits))
    }

    /// The only rule that applies and its quota, if that is a [lone](crate::engine::Rule::lone) one.
    #[inline]
    fn lone(&self) -> Option<(&Match<'a>, Quota)> {
        let [only] = &*self.rules else { return None };
        Some((only, self.loaded.rules[only.rule].lone(only.limits)?))
    }
}

impl<'a> Subject<'a> for &'a Matched<'_> {
    #[inline]
    fn context(&self) -> &Context {
        self.context
    }

    #[inline]
    fn check_further(&self, cost: u64, waits: bool) -> Option<Brief> {
        let (only, quota) = self.lone()?;
        self.loaded.rules[only.rule].check(&only.key, &quota, cost, waits)
    }

    fn direct(&self, cost: u64) -> Option<Direct<'a>> {
        let (only, quota) = self.lone()?;
        Direct::new(&self.loaded.rules[only.rule], only.limits, only.key, quota, cost)
    }

    fn plan(&self, costs: &Costs<'_>, attempt: &mut Attempt, _first: bool, _hurries: bool) -> Option<Brief> {
        match self.flow {
            Flow::Rules | Flow::Exempt => {}
            Flow::Forbidden => attempt.decision = Some(Decision::refusal(Reason::Forbidden)),
            Flow::Invalid => attempt.decision = Some(Decision::refusal(Reason::Invalid)),
        }
        for found in &self.rules {
            let rule = &self.loaded.rules[found.rule];
            attempt.steps.push(Step::new(rule, found.limits, found.key, costs, Some(self.request)));
        }
        None
    }
}

impl Subject<'_> for ByRequest<'_> {
    #[inline]
    fn context(&self) -> &Context {
        &self.limiter.host.context
    }

    fn plan(&self, costs: &Costs<'_>, attempt: &mut Attempt, first: bool, hurries: bool) -> Option<Brief> {
        let loaded = self.limiter.loaded.load();
        let mut matched = Matched::new(self.context(), &loaded, self.request);
        matched.evaluate(first && attempt.verb != Verb::Peek);
        let (matched, cost) = (&matched, costs.own.unwrap_or_else(|| self.request.own_cost()));
        if hurries && let Some(brief) = matched.check_further(cost, attempt.waits) {
            return Some(brief);
        }
        matched.plan(costs, attempt, first, false)
    }
}

impl fmt::Debug for ByRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByRequest").finish_non_exhaustive()
    }
}
