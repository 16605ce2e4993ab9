//! A request to a policy, as the engine sees it.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use throttlex_core::{KeyBytes, Name, Reason};
use throttlex_policy::{Flow, Limits, Match, Request};

use super::{Loaded, Shared};
use crate::engine::{Claim, Context, Plan, Rule, Subject};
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
    request: &'a Request<'a>,
    refusal: Option<Reason>,
    /// In the order written, with shadow rules last.
    rules: SmallVec<[MatchedRule<'a>; 4]>,
    enforced: usize,
}

/// A rule with its limits, their tier, and the key.
type MatchedRule<'a> = (&'a Arc<Rule>, &'a Limits, Option<Name>, KeyBytes);

impl<'a> Matched<'a> {
    /// Has no rules until [`evaluate`](Self::evaluate), which is apart so that this is not moved.
    #[inline(always)]
    pub(crate) fn new(context: &'a Context, request: &'a Request<'a>) -> Self {
        Self { context, request, refusal: None, rules: SmallVec::new(), enforced: 0 }
    }

    /// Finds the rules. If it `reports`, it raises an event for each key that lacks an attribute.
    pub(crate) fn evaluate(&mut self, policy: &'a Loaded, reports: bool) {
        let flow = policy.evaluator.evaluate(
            self.request,
            #[inline(always)]
            |Match { rule, limits, tier, key, missing }| {
                let rule = &policy.rules[rule];
                self.rules.push((rule, limits, tier, key));
                self.enforced += usize::from(!rule.shadow);
                if let Some(attribute) = missing.filter(|_| reports) {
                    let (rule, attribute) = (rule.scope.rule().as_str(), attribute.as_str());
                    self.context.emit(Event::MissingAttribute { rule, attribute });
                }
            },
        );
        if self.enforced < self.rules.len() {
            self.rules.sort_by_key(|(rule, ..)| rule.shadow);
        }
        self.refusal = match flow {
            Flow::Rules | Flow::Exempt => None,
            Flow::Forbidden => Some(Reason::Forbidden),
            Flow::Invalid => Some(Reason::Invalid),
        };
    }

    /// Whether the request has slots to hold or an outcome to give.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn needs_permit(&self) -> bool {
        self.rules.iter().any(|(rule, limits, ..)| rule.needs_permit(limits))
    }
}

#[inline(always)]
fn claim<'a>(&(rule, limits, tier, ref key): &'a MatchedRule<'_>) -> Claim<'a> {
    Claim { rule, limits, tier, key }
}

impl<'a> Subject<'a> for &'a Matched<'_> {
    #[inline]
    fn context(&self) -> &Context {
        self.context
    }

    #[inline(always)]
    fn plan<R>(&self, _reports: bool, decide: impl FnOnce(&Plan<'_>) -> R) -> R {
        let (one, mut many): ([Claim<'_>; 1], SmallVec<[Claim<'_>; 4]>);
        let all: &[Claim<'_>] = if let [only] = &self.rules[..] {
            one = [claim(only)];
            &one
        } else {
            many = SmallVec::new();
            self.rules.iter().for_each(|rule| many.push(claim(rule)));
            &many
        };
        let (claims, shadows) = all.split_at(self.enforced);
        decide(&Plan { claims, shadows, refusal: self.refusal, request: Some(self.request) })
    }
}

impl<'a> Subject<'a> for ByRequest<'a> {
    #[inline]
    fn context(&self) -> &Context {
        &self.limiter.host.context
    }

    #[inline(always)]
    fn plan<R>(&self, reports: bool, decide: impl FnOnce(&Plan<'_>) -> R) -> R {
        let loaded = self.limiter.loaded.load();
        let mut matched = Matched::new(self.context(), self.request);
        matched.evaluate(&loaded, reports);
        (&matched).plan(reports, decide)
    }
}

impl fmt::Debug for ByRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByRequest").finish_non_exhaustive()
    }
}
