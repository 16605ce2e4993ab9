//! One decision from the answers of a request's rules.

use throttlex_core::{Fit, LimitCheck, Micros, Name, Reason};

use crate::decision::Decision;
use crate::status::LimitStatus;

/// How one rule has answered.
pub(super) struct RuleAnswer<'a> {
    pub(super) name: Name,
    pub(super) limits: &'a [LimitCheck],
    pub(super) banned_for: Micros,
    pub(super) degraded: bool,
    /// A denial that is no limit's, and its wait.
    pub(super) refusal: Option<(Reason, Micros)>,
}

/// The rule that decides, and which of all the request's limits if it has any.
#[derive(Clone, Copy)]
struct Deciding {
    rule: usize,
    limit: usize,
}

/// Fills an empty `decision` from the answers of this many `rules`, which have this many `limits` between them.
/// Says which rule has decided: on an admission, the one whose limit has the least remaining.
#[inline(always)]
pub(super) fn write<'a>(
    decision: &mut Decision,
    (rules, limits): (usize, usize),
    answer: impl Fn(usize) -> RuleAnswer<'a>,
) -> usize {
    let statuses = decision.limits.allocate(limits);
    let mut deciding = Deciding { rule: 0, limit: usize::MAX };
    let (mut least, mut limit, mut is_denied) = (u64::MAX, 0, false);
    for rule in 0..rules {
        let RuleAnswer { name, limits, banned_for, degraded, refusal } = answer(rule);
        for (status, LimitCheck { charge, outcome, .. }) in statuses[limit..].iter_mut().zip(limits) {
            *status = LimitStatus::new(name, charge, outcome, banned_for > 0);
            if limit == 0 || outcome.standing.remaining < least {
                (deciding, least) = (Deciding { rule, limit }, outcome.standing.remaining);
            }
            is_denied |= outcome.fit != Fit::Now;
            limit += 1;
        }
        is_denied |= banned_for > 0 || refusal.is_some();
        decision.degraded |= degraded;
    }
    if is_denied {
        let denial = Denial::of(rules, &answer);
        (decision.reason, decision.retry_after, deciding) = (denial.reason, denial.wait, denial.deciding);
    }
    statuses.get_mut(deciding.limit).into_iter().for_each(LimitStatus::mark_deciding);
    decision.rule = Some(answer(deciding.rule).name);
    deciding.rule
}

/// The heaviest objection to a request, and the longest wait of any.
struct Denial {
    reason: Option<Reason>,
    weight: (u8, Micros),
    deciding: Deciding,
    wait: Micros,
}

impl Denial {
    #[inline(always)]
    fn of<'a>(rules: usize, answer: &impl Fn(usize) -> RuleAnswer<'a>) -> Self {
        let mut denial =
            Self { reason: None, weight: (0, 0), deciding: Deciding { rule: 0, limit: 0 }, wait: 0 };
        let mut limit = 0;
        for rule in 0..rules {
            let RuleAnswer { limits, banned_for, refusal, .. } = answer(rule);
            let first = Deciding { rule, limit: if limits.is_empty() { usize::MAX } else { limit } };
            let (mut slowest, mut longest) = (first, 0);
            for LimitCheck { charge, outcome, .. } in limits {
                let (reason, wait) = match outcome.fit {
                    Fit::Now => (None, 0),
                    Fit::After(wait) => (Some(Reason::Limited), wait),
                    Fit::Busy => (Some(Reason::Busy), 0),
                    Fit::Never if charge.is_invalid() => (Some(Reason::Invalid), 0),
                    Fit::Never if charge.cost > charge.quota.capacity() => (Some(Reason::Never), 0),
                    // The cost fits the limit, but not this process's share or memory.
                    Fit::Never => (Some(Reason::StoreUnavailable), 0),
                };
                if let Some(reason) = reason {
                    denial.object(reason, wait, Deciding { rule, limit });
                }
                if wait > longest {
                    (slowest, longest) = (Deciding { rule, limit }, wait);
                }
                limit += 1;
            }
            if let Some((reason, wait)) = refusal {
                denial.object(reason, wait, first);
            }
            if banned_for > 0 {
                denial.object(Reason::Banned, banned_for, slowest);
            }
        }
        if let Some(Reason::Never | Reason::Invalid) = denial.reason {
            denial.wait = 0;
        }
        denial
    }

    /// Ties go to the first.
    #[inline(always)]
    fn object(&mut self, reason: Reason, wait: Micros, deciding: Deciding) {
        let weight = match reason {
            Reason::Invalid => (6, 0),
            Reason::Never => (5, 0),
            Reason::Banned => (4, 0),
            Reason::Limited | Reason::BreakerOpen => (3, wait),
            Reason::Busy => (1, 0),
            _ => (2, 0),
        };
        self.wait = self.wait.max(wait);
        if weight > self.weight {
            (self.reason, self.weight, self.deciding) = (Some(reason), weight, deciding);
        }
    }
}
