//! From a plan to a decision.

use futures::FutureExt;
use futures::future::BoxFuture;
use throttlex_core::table::RowId;
use throttlex_core::{Few, KeyBytes, Name};

use super::costs::Prices;
use super::counting::Counted;
use super::plan::OwnedClaims;
use super::suspended::Suspended;
use super::{Claim, Context, Costs, Plan, Reservations, Verb, attempt, in_memory, partial};
use crate::decision::{Allowed, Decision, Denied};
use crate::event::Event;

/// What a caller asks of a plan.
#[derive(Clone, Copy)]
pub(crate) struct Ask<'a, 'c> {
    pub(crate) context: &'a Context,
    pub(crate) costs: &'a Costs<'c>,
    pub(crate) verb: Verb,
    /// A waiter starts no ban, and its denial is not reported.
    pub(crate) waits: bool,
}

/// What has come of a request.
#[derive(Default)]
pub(crate) struct Conclusion {
    pub(super) decision: Decision,
    /// What a permit has to look after.
    pub(super) reservations: Reservations,
    /// What has denied a waiter, if a rule has.
    pub(super) obstacle: Option<Obstacle>,
}

/// The rule and key that a waiter has to queue on.
#[derive(Clone, Copy)]
pub(super) struct Obstacle {
    pub(super) row: RowId,
    key: KeyBytes,
    tier: Option<Name>,
    /// Whether room can appear there with nobody in this process saying so.
    pub(super) changes_unannounced: bool,
}

/// What an admission gives.
pub(crate) trait Grant: Send + Sized + 'static {
    /// The verb that charges for one.
    const VERB: Verb;

    fn new(allowed: Allowed, reservations: Reservations) -> Self;
}

/// A request that has to be awaited.
enum Pending {
    Attempt(Box<Suspended>),
    Counted(Box<Counted>),
}

impl Pending {
    /// Goes to the end, and gives the claim that has decided.
    async fn resume(&mut self, conclusion: &mut Conclusion) -> Claim<'_> {
        match self {
            Self::Attempt(suspended) => suspended.resume(conclusion).await,
            Self::Counted(counted) => Box::pin(counted.resume(conclusion)).await,
        }
    }
}

impl Obstacle {
    #[inline(always)]
    pub(super) fn of(claim @ &Claim { rule, limits, tier, key }: &Claim<'_>) -> Self {
        let changes_unannounced = rule.backend.remote().is_some() || rule.learns(limits);
        Self { row: claim.row(), key: *key, tier, changes_unannounced }
    }
}

impl Conclusion {
    #[inline(always)]
    pub(crate) fn is_admitted(&self) -> bool {
        self.decision.reason.is_none()
    }

    /// Reports a denial that was decided as a waiter's, now that it is final.
    pub(super) fn report_denial(self, context: &Context, verb: Verb) -> Self {
        if !self.is_admitted() && verb != Verb::Peek {
            let obstacle = self.obstacle.as_ref();
            context.report(&self.decision, obstacle.map(|it| &it.key), obstacle.and_then(|it| it.tier));
        }
        self
    }

    #[inline(always)]
    pub(crate) fn into_result<T: Grant>(self) -> Result<T, Denied> {
        // Taken apart here: moved whole, it would be copied whole.
        let Self { decision, reservations, .. } = self;
        match decision.into_result() {
            Ok(allowed) => Ok(T::new(allowed, reservations)),
            Err(denied) => Err(denied),
        }
    }
}

/// As [`decide_into`]. Most requests have one rule, in memory, so that is looked for in the caller.
#[inline(always)]
pub(crate) fn decide<T: Grant>(
    plan: &Plan<'_>,
    ask: &Ask<'_, '_>,
    conclusion: &mut Conclusion,
) -> Option<BoxFuture<'static, Conclusion>> {
    let prices = Prices::new(ask.costs, plan.request);
    if let ([claim], [], 0) = (plan.claims, plan.shadows, ask.costs.up_to)
        && ask.verb == T::VERB
        && let Some(store) = claim.plain_store()
    {
        in_memory::decide_rule::<T>(store, claim, &prices, ask.waits, conclusion);
        conclude(ask.context, Some(claim), (&[], &prices), T::VERB, ask.waits, conclusion);
        return None;
    }
    decide_into(&{ *plan }, &{ *ask }, conclusion)
}

/// Decides a request into an empty `conclusion` or, if that needs I/O, gives the future of its conclusion.
#[inline(never)]
pub(super) fn decide_into(
    plan: &Plan<'_>,
    ask: &Ask<'_, '_>,
    conclusion: &mut Conclusion,
) -> Option<BoxFuture<'static, Conclusion>> {
    let (&Ask { context, verb, waits, .. }, mut prices) = (ask, Prices::new(ask.costs, plan.request));
    if ask.costs.up_to > 0 {
        if !plan.claims.is_empty() {
            return Some(partial::decide(plan, ask, ask.costs.up_to));
        }
        prices.own = ask.costs.up_to;
    }
    let deciding = if plan.claims.is_empty() {
        conclusion.decision.reason = plan.refusal;
        None
    } else {
        match decide_rules(plan.claims, &prices, verb, waits, conclusion) {
            Ok(deciding) => Some(&plan.claims[deciding]),
            Err(suspended) => return Some(decide_later(suspended, plan.shadows, &prices, verb, waits)),
        }
    };
    conclude(context, deciding, (plan.shadows, &prices), verb, waits, conclusion);
    None
}

/// Charges all of `claims` or none, and says which has decided. An error is a request that may need I/O.
#[inline(never)]
fn decide_rules(
    claims: &[Claim<'_>],
    prices: &Prices<'_>,
    verb: Verb,
    waits: bool,
    conclusion: &mut Conclusion,
) -> Result<usize, Pending> {
    match in_memory::decide(claims, prices, (verb, waits), conclusion) {
        Some(deciding) => Ok(deciding),
        None if claims.iter().any(|claim| claim.rule.counting.is_some()) => {
            Err(Pending::Counted(Counted::new(claims, prices, verb, waits)))
        }
        None => attempt::decide(claims, prices, verb, waits, conclusion).map_err(Pending::Attempt),
    }
}

#[inline(never)]
fn decide_later(
    mut suspended: Pending,
    shadows: &[Claim<'_>],
    prices: &Prices<'_>,
    verb: Verb,
    waits: bool,
) -> BoxFuture<'static, Conclusion> {
    // Few requests have any, and a small future is quicker to allocate and to resume.
    let shadows =
        (!shadows.is_empty()).then(|| Box::new((OwnedClaims::new(shadows), prices.to_costs(shadows))));
    let own = prices.own;
    let concluded = async move {
        let mut conclusion = Conclusion::default();
        let deciding = suspended.resume(&mut conclusion).await;
        let only_own = Costs { own: Some(own), ..Costs::default() };
        let (shadows, prices) = match shadows.as_deref() {
            Some((claims, (costs, request))) => (claims.borrow(), Prices::new(costs, request.as_deref())),
            None => (Few::new(), Prices::new(&only_own, None)),
        };
        conclude(&deciding.rule.context, Some(&deciding), (&shadows, &prices), verb, waits, &mut conclusion);
        conclusion
    };
    concluded.boxed()
}

/// Tries the shadow rules of a request that is admitted, and reports the decision unless its caller waits on.
#[inline(always)]
fn conclude(
    context: &Context,
    deciding: Option<&Claim<'_>>,
    (shadows, prices): (&[Claim<'_>], &Prices<'_>),
    verb: Verb,
    waits: bool,
    Conclusion { decision, reservations, obstacle }: &mut Conclusion,
) {
    decision.grant(prices.own);
    decision.note_ban(|| deciding.map_or(0, |claim| claim.rule.ban));
    if decision.reason.is_some() && waits {
        *obstacle = deciding.map(Obstacle::of);
    } else if verb != Verb::Peek {
        if decision.reason.is_none() {
            shadows.iter().for_each(|shadow| try_shadow(shadow, prices, verb, waits, reservations));
        }
        context.report(decision, deciding.map(|claim| claim.key), deciding.and_then(|claim| claim.tier));
    }
}

/// Decides a shadow rule as a request of its own. The caller does not wait for a remote store.
#[inline(never)]
fn try_shadow(
    claim: &Claim<'_>,
    prices: &Prices<'_>,
    verb: Verb,
    waits: bool,
    reservations: &mut Reservations,
) {
    let mut conclusion = Conclusion::default();
    match decide_rules(std::slice::from_ref(claim), prices, verb, waits, &mut conclusion) {
        Ok(_) => reservations.append(conclude_shadow(claim, conclusion)),
        Err(mut suspended) => {
            let later = (verb == Verb::Acquire).then(|| reservations.add_later());
            claim.rule.context.detach(async move {
                let held = conclude_shadow(&suspended.resume(&mut conclusion).await, conclusion);
                later.inspect(|later| later.fill(held));
            });
        }
    }
}

fn conclude_shadow(
    Claim { rule, key, .. }: &Claim<'_>,
    Conclusion { decision, reservations, .. }: Conclusion,
) -> Reservations {
    let Err(denied) = &decision.into_result() else { return reservations };
    rule.context.emit(Event::ShadowDenied { key, denied });
    Reservations::default()
}
