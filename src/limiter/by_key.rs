//! A request to a [`Limiter`], as the engine sees it.

use std::sync::atomic::Ordering::SeqCst;

use throttlex_core::{KeyBytes, Lane, Level};
use throttlex_policy::Limits;

use super::Limiter;
use crate::decision::Brief;
use crate::engine::{Claim, Context, Direct, Plan, Subject};

/// Marks a [`Call`](crate::Call) to a [`Limiter`].
#[derive(Clone, Copy, Debug)]
pub struct ByKey<'a> {
    limiter: &'a Limiter,
    key: KeyBytes,
    pub(crate) limits: Option<&'a Limits>,
}

impl<'a> ByKey<'a> {
    #[inline(always)]
    pub(crate) fn new(limiter: &'a Limiter, key: KeyBytes) -> Self {
        Self { limiter, key, limits: None }
    }

    /// Whether the limits are those that the limiter was built with.
    #[inline(always)]
    fn has_first_limits(&self) -> bool {
        self.limits.is_none() && !self.limiter.current.changed.load(SeqCst)
    }

    /// Works the decision out again, so that a check which is not reported needs only what its caller reads.
    #[inline(never)]
    fn report(self, lane: &Lane, level: Level) {
        self.limiter.rule.decide(&self.key, (*lane.quota(), lane.answer(level), false), false);
    }
}

impl<'a> Subject<'a> for ByKey<'a> {
    #[inline(always)]
    fn context(&self) -> &Context {
        &self.limiter.rule.context
    }

    #[inline(always)]
    fn check(&self, cost: u64, waits: bool) -> Option<Brief> {
        let lane = self.limiter.lane.as_ref().filter(|_| self.has_first_limits())?;
        let rule = &self.limiter.rule;
        let Some(level) = lane.check_bucket(&self.key, cost) else {
            return rule.decide(&self.key, (*lane.quota(), lane.check_known(&self.key, cost)?, false), waits);
        };
        let brief = rule.brief((*lane.quota(), lane.answer(level), false), waits)?;
        if rule.context.wants_report(brief.reason.is_none()) {
            Self::report(*self, lane, level);
        }
        Some(brief)
    }

    #[inline(never)]
    fn check_further(&self, cost: u64, waits: bool) -> Option<Brief> {
        let Limiter { rule, lone, lane, .. } = self.limiter;
        let quota = lone.as_ref().filter(|_| self.has_first_limits())?;
        match lane {
            Some(lane) => rule.decide(&self.key, (*quota, lane.check(&self.key, cost)?, false), waits),
            None => rule.check(&self.key, quota, cost, waits),
        }
    }

    fn direct(&self, cost: u64) -> Option<Direct<'a>> {
        let Limiter { rule, lone, current, .. } = self.limiter;
        Direct::new(rule, &current.terms.limits, self.key, lone.filter(|_| self.has_first_limits())?, cost)
    }

    #[inline(always)]
    fn plan<R>(&self, _reports: bool, decide: impl FnOnce(&Plan<'_>) -> R) -> R {
        let Limiter { rule, current, .. } = self.limiter;
        let changed = current.changed.load(SeqCst).then(|| current.limits.load());
        let given = self.limits.or(changed.as_ref().map(|limits| &***limits));
        let claims = &[Claim { rule, limits: given.unwrap_or(&current.terms.limits), key: self.key }];
        decide(&Plan { checked: given.is_none(), ..Plan::new(claims) })
    }
}
