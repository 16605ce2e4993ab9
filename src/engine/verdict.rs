//! One decision from the answers of a request's rules.

use throttlex_core::{CompiledCharge, Fit, Micros, Name, Outcome, Reason};

use super::Claim;
use crate::decision::Decision;
use crate::status::LimitStatus;

/// How one rule has answered, besides the outcomes of its limits.
#[derive(Clone, Copy)]
pub(super) struct RuleAnswer {
    pub(super) banned_for: Micros,
    pub(super) degraded: bool,
    /// A denial that is no limit's, and its wait.
    pub(super) refusal: Option<(Reason, Micros)>,
}

/// Fills a decision as the answers come: each rule's limits, and then the rule.
///
/// The heaviest objection decides. With none, the limit with the least remaining does. Ties go to the first.
pub(super) struct Verdict<'d> {
    statuses: &'d mut [LimitStatus],
    /// Where the rest of the decision goes at the end.
    fields: (&'d mut Option<Reason>, &'d mut Micros, &'d mut Option<Name>, &'d mut bool),
    /// The rule that is being answered, and its first and its next limit. Limits count through the whole request.
    rule: Name,
    first: usize,
    next: usize,
    /// The limit of that rule with the longest wait, or else its first, and that wait.
    slowest: (usize, Micros),
    /// The limit with the least remaining, and how much that is.
    least: (usize, u64),
    /// The heaviest objection, and the longest wait of any.
    reason: Option<Reason>,
    wait: Micros,
    /// The rule of that objection, or else the first, and its limit if it has one.
    objecting: (Name, usize),
    degraded: bool,
}

impl<'d> Verdict<'d> {
    /// For an empty `decision` on a request with this many `limits`. It begins the first `rule`.
    #[inline(always)]
    pub(super) fn new(decision: &'d mut Decision, rule: Name, limits: usize) -> Self {
        Self {
            statuses: decision.limits.allocate(limits),
            fields: (
                &mut decision.reason,
                &mut decision.retry_after,
                &mut decision.rule,
                &mut decision.degraded,
            ),
            rule,
            first: 0,
            next: 0,
            slowest: (0, 0),
            least: (0, 0),
            reason: None,
            wait: 0,
            objecting: (rule, usize::MAX),
            degraded: false,
        }
    }

    #[inline(always)]
    pub(super) fn begin_rule(&mut self, rule: Name) {
        (self.rule, self.first, self.slowest) = (rule, self.next, (self.next, 0));
    }

    /// Takes in a limit that was asked for `cost`.
    #[inline(always)]
    pub(super) fn limit(&mut self, charge: &CompiledCharge, cost: u64, outcome: &Outcome) {
        let limit = self.next;
        self.statuses[limit] = LimitStatus::new(self.rule, charge, outcome);
        self.next += 1;
        match outcome.fit {
            Fit::Now if limit == 0 || outcome.standing.remaining < self.least.1 => {
                self.least = (limit, outcome.standing.remaining)
            }
            Fit::Now => {}
            Fit::After(wait) => {
                self.slowest = if wait > self.slowest.1 { (limit, wait) } else { self.slowest };
                self.object(Reason::Limited, wait, limit);
            }
            Fit::Busy => self.object(Reason::Busy, 0, limit),
            Fit::Never if charge.is_invalid() => self.object(Reason::Invalid, 0, limit),
            Fit::Never if cost > charge.quota.capacity() => self.object(Reason::Never, 0, limit),
            // The cost fits the limit, but not this process's share or memory.
            Fit::Never => self.object(Reason::StoreUnavailable, 0, limit),
        }
    }

    #[inline(always)]
    pub(super) fn end_rule(&mut self, RuleAnswer { banned_for, degraded, refusal }: RuleAnswer) {
        let if_any = |limit: usize, next: usize| if limit < next { limit } else { usize::MAX };
        if let Some((reason, wait)) = refusal {
            self.object(reason, wait, if_any(self.first, self.next));
        }
        if banned_for > 0 {
            self.object(Reason::Banned, banned_for, if_any(self.slowest.0, self.next));
            self.statuses[self.first..self.next].iter_mut().for_each(LimitStatus::mark_banned);
        }
        self.degraded |= degraded;
    }

    #[inline(always)]
    pub(super) fn finish(self) {
        let deciding = match self.reason {
            None => self.statuses.get_mut(self.least.0),
            Some(_) => self.statuses.get_mut(self.objecting.1),
        };
        let (reason, retry_after, rule, degraded) = self.fields;
        *rule = deciding.map_or(Some(self.objecting.0), LimitStatus::mark_deciding);
        *retry_after = if let Some(Reason::Never | Reason::Invalid) = self.reason { 0 } else { self.wait };
        (*reason, *degraded) = (self.reason, self.degraded);
    }

    /// The request has to wait as long as the longest objection.
    #[inline(always)]
    fn object(&mut self, reason: Reason, wait: Micros, limit: usize) {
        if weight(Some(reason), wait) > weight(self.reason, self.wait) {
            (self.reason, self.objecting) = (Some(reason), (self.rule, limit));
        }
        self.wait = self.wait.max(wait);
    }
}

#[inline(always)]
fn weight(reason: Option<Reason>, wait: Micros) -> (u8, Micros) {
    match reason {
        Some(Reason::Invalid) => (6, 0),
        Some(Reason::Never) => (5, 0),
        Some(Reason::Banned) => (4, 0),
        Some(Reason::Limited | Reason::BreakerOpen) => (3, wait),
        Some(Reason::Busy) => (1, 0),
        Some(_) => (2, 0),
        None => (0, 0),
    }
}

/// Which of `claims` has decided. No two have one name.
#[inline(always)]
pub(super) fn deciding_claim(claims: &[Claim<'_>], decision: &Decision) -> usize {
    claims.iter().position(|claim| Some(claim.rule.scope.rule()) == decision.rule).unwrap_or(0)
}
