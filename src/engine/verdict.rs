//! One decision from the answers to a request's steps.

use std::cmp::Reverse;

use throttlex_core::{Fit, Micros, Part, Reason, Ruling, Standing};

use crate::decision::Decision;
use crate::status::LimitStatus;

/// What has come of one rule's part of a request.
pub(super) struct Answered<'a> {
    pub(super) part: &'a Part,
    pub(super) ruling: &'a Ruling,
    pub(super) refusal: Option<Refusal>,
    pub(super) degraded: bool,
}

/// A denial that is not a store's ruling.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) reason: Reason,
    pub(super) wait: Micros,
    /// The limit at fault, if one is.
    pub(super) limit: Option<usize>,
}

/// One reason to deny.
#[derive(Clone, Copy)]
struct Objection {
    reason: Reason,
    wait: Micros,
    step: usize,
    /// Its place among the decision's limits.
    limit: Option<usize>,
}

/// The decision, and the step whose rule gives it.
#[inline(always)]
pub(super) fn verdict<'a>(
    mut steps: impl ExactSizeIterator<Item = Answered<'a>> + Clone,
) -> (Decision, Option<usize>) {
    let mut decision = Decision::default();
    let mut strongest: Option<Objection> = None;
    let mut tightest: Option<(u64, usize, usize)> = None;
    for (index, step) in steps.clone().enumerate() {
        let (start, ruling) = (decision.limits.as_slice().len(), step.ruling);
        let mut object = |reason: Reason, wait: Micros, limit: Option<usize>| {
            let objection = Objection { reason, wait, step: index, limit: limit.map(|limit| start + limit) };
            decision.retry_after = decision.retry_after.max(wait);
            if strongest.is_none_or(|strongest| objection.weight() > strongest.weight()) {
                strongest = Some(objection);
            }
        };
        let first = (!ruling.outcomes.is_empty()).then_some(0);
        if let Some(refusal) = step.refusal {
            object(refusal.reason, refusal.wait, refusal.limit.or(first));
        }
        if ruling.banned_for > 0 {
            let waits = ruling.outcomes.iter().map(|outcome| match outcome.fit {
                Fit::After(wait) => wait,
                _ => 0,
            });
            let longest = waits.enumerate().min_by_key(|(_, wait)| Reverse(*wait));
            object(Reason::Banned, ruling.banned_for, longest.map(|(limit, _)| limit));
        }
        for (limit, (charge, outcome)) in step.part.charges.iter().zip(&ruling.outcomes).enumerate() {
            match outcome.fit {
                Fit::Now => {}
                Fit::After(wait) => object(Reason::Limited, wait, Some(limit)),
                Fit::Busy => object(Reason::Busy, 0, Some(limit)),
                // The cost fits the limit, or the step would have a refusal, but not this process's share.
                Fit::Never if step.degraded => object(Reason::StoreUnavailable, 0, Some(limit)),
                Fit::Never => object(Reason::Never, 0, Some(limit)),
            }
            let remaining = if ruling.banned_for > 0 { 0 } else { outcome.standing.remaining };
            if tightest.is_none_or(|(least, ..)| remaining < least) {
                tightest = Some((remaining, index, start + limit));
            }
            let fits =
                outcome.fit == Fit::Now && step.refusal.is_none_or(|refusal| refusal.limit != Some(limit));
            let (rule, left) = (step.part.scope.rule(), Standing { remaining, ..outcome.standing });
            decision.limits.push(LimitStatus::new(rule, charge.quota, charge.cost_name, left, fits));
        }
        decision.degraded |= step.degraded;
    }
    let (step, limit) = match (strongest, tightest) {
        (Some(objection), _) => (Some(objection.step), objection.limit),
        (None, Some((_, step, limit))) => (Some(step), Some(limit)),
        (None, None) => ((steps.len() > 0).then_some(0), None),
    };
    if let Some(limit) = limit {
        decision.limits.mark_deciding(limit);
    }
    decision.rule = step.and_then(|step| steps.nth(step)).map(|step| step.part.scope.rule());
    decision.reason = strongest.map(|objection| objection.reason);
    if decision.reason.is_some_and(Reason::is_permanent) {
        decision.retry_after = 0;
    }
    (decision, step)
}

impl Objection {
    /// The heaviest gives the reason.
    fn weight(&self) -> (u8, Micros) {
        match self.reason {
            Reason::Invalid => (5, 0),
            Reason::Never => (4, 0),
            Reason::Banned => (3, 0),
            Reason::Limited | Reason::BreakerOpen => (2, self.wait),
            Reason::Busy => (0, 0),
            _ => (1, 0),
        }
    }
}
