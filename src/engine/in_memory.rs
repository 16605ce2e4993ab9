//! Rules on which one store in memory has the only say.

use arrayvec::ArrayVec;
use throttlex_core::memory::{RuleCheck, SingleAnswer, SingleRequest};
use throttlex_core::{Fit, LimitCheck, MAX_COUNT, MemoryStore, Micros, Mode, Outcome};

use super::costs::Prices;
use super::verdict::{self, RuleAnswer};
use super::{Claim, Conclusion, Reservations, Verb};
use crate::decision::Decision;

/// How many rules and limits lie on the stack. A request with more is left to an attempt.
const MOST_RULES: usize = 8;
const MOST_LIMITS: usize = 16;

/// The store, if it has the only say on all `claims`.
#[inline(always)]
fn only_store<'a>(claims: &'a [Claim<'_>]) -> Option<&'a MemoryStore> {
    let (first, others) = claims.split_first()?;
    for Claim { rule, limits, .. } in others {
        rule.plain_store().filter(|_| rule.store == first.rule.store && !limits.adapts())?;
    }
    first.rule.plain_store().filter(|_| !first.limits.adapts())
}

/// Decides into an empty `conclusion` and says which claim has decided, unless the request is not for memory alone.
#[inline(always)]
pub(super) fn decide(
    claims: &[Claim<'_>],
    prices: &Prices<'_>,
    (verb, waits): (Verb, bool),
    conclusion: &mut Conclusion,
) -> Option<usize> {
    let (store, mut limits) = (only_store(claims)?, ArrayVec::new());
    if let [claim] = claims {
        push_checks(claim, prices, &mut limits)?;
        let rule = RuleCheck::new(claim.row(), &mut limits, 0);
        return Some(decide_checks(
            store,
            std::slice::from_ref(claim),
            &mut [rule],
            (verb, waits),
            conclusion,
        ));
    }
    claims.iter().try_for_each(|claim| push_checks(claim, prices, &mut limits))?;
    let (mut rules, mut rest) = (ArrayVec::<_, MOST_RULES>::new(), &mut limits[..]);
    for claim in claims {
        let own = rest.split_off_mut(..claim.limits.compiled().len())?;
        rules.try_push(RuleCheck::new(claim.row(), own, 0)).ok()?;
    }
    Some(decide_checks(store, claims, &mut rules, (verb, waits), conclusion))
}

#[inline(always)]
fn push_checks(
    claim: &Claim<'_>,
    prices: &Prices<'_>,
    checks: &mut ArrayVec<LimitCheck, MOST_LIMITS>,
) -> Option<()> {
    let start = checks.len();
    checks.try_extend_from_slice(claim.limits.compiled()).ok()?;
    prices.price(claim.limits, &mut checks[start..]);
    Some(())
}

/// As [`decide`], for one rule with a [single](throttlex_policy::Limits::is_single) limit, and not for a peek. The
/// conclusion goes to `finish`, which is compiled apart for an admission.
#[inline(always)]
pub(super) fn decide_single<R>(
    store: &MemoryStore,
    (claim, LimitCheck { charge, .. }): (Claim<'_>, &LimitCheck),
    prices: Prices<'_>,
    (verb, waits): (Verb, bool),
    finish: impl Fn(Conclusion) -> R,
) -> R {
    let cost = if charge.takes_own_cost() { prices.own.min(MAX_COUNT + 1) } else { charge.cost };
    let request =
        SingleRequest { row: claim.row(), charge, cost, ban: if waits { 0 } else { claim.rule.ban } };
    let SingleAnswer { outcome, banned_for, approximate, evicted } =
        store.decide_single(verb == Verb::Acquire, &request);
    claim.rule.context.emit_evictions(evicted);
    let with = std::convert::identity(
        #[inline(always)]
        |fit: Fit, banned_for: Micros| {
            let (mut decision, mut reservations) = (Decision::default(), Reservations::default());
            let mut limits = [LimitCheck::from(*charge)];
            limits[0].outcome = Outcome { fit, ..outcome };
            limits[0].charge.set_cost(cost);
            if verb == Verb::Acquire && (fit, banned_for) == (Fit::Now, 0) {
                reservations.reserve(&{ claim }, request.row, &{ limits });
            }
            let name = claim.rule.scope.rule();
            verdict::write(
                &mut decision,
                (1, 1),
                #[inline(always)]
                |_| RuleAnswer { name, limits: &limits, banned_for, degraded: approximate, refusal: None },
            );
            finish(Conclusion { decision, reservations, obstacle: None })
        },
    );
    if outcome.fit == Fit::Now && banned_for == 0 { with(Fit::Now, 0) } else { with(outcome.fit, banned_for) }
}

/// As [`decide`], with one of `rules` made for each claim.
#[inline(always)]
fn decide_checks(
    store: &MemoryStore,
    claims: &[Claim<'_>],
    rules: &mut [RuleCheck<'_>],
    (verb, waits): (Verb, bool),
    Conclusion { decision, reservations, .. }: &mut Conclusion,
) -> usize {
    // Waiters start no bans, nor do costs that can never fit.
    if !waits && claims.iter().any(|claim| claim.rule.ban > 0) {
        let can_fit = |LimitCheck { charge, .. }: &LimitCheck| charge.cost <= charge.quota.capacity();
        if rules.iter().all(|rule| rule.limits.iter().all(can_fit)) {
            rules.iter_mut().zip(claims).for_each(|(rule, claim)| rule.ban = claim.rule.ban);
        }
    }
    let mode = match verb {
        Verb::Peek => &Mode::Peek,
        Verb::Check => &Mode::Check,
        Verb::Acquire => &Mode::COUNT,
    };
    let len = rules.iter().map(|rule| rule.limits.len()).sum();
    let (admitted, evicted) = store.decide_rules(mode, rules);
    claims[0].rule.context.emit_evictions(evicted);
    if admitted && verb == Verb::Acquire {
        for (claim, rule) in claims.iter().zip(&*rules) {
            reservations.reserve(claim, *rule.row(), rule.limits);
        }
    }
    verdict::write(
        decision,
        (rules.len(), len),
        #[inline(always)]
        |index| {
            let RuleCheck { ref limits, banned_for, approximate, .. } = rules[index];
            let name = claims[index].rule.scope.rule();
            RuleAnswer { name, limits, banned_for, degraded: approximate, refusal: None }
        },
    )
}
