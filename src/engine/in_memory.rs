//! Rules on which one store in memory has the only say.

use smallvec::SmallVec;
use throttlex_core::memory::{Answers, RuleCheck};
use throttlex_core::table::RowId;
use throttlex_core::{CompiledCharge, MemoryStore, Mode, Outcome};

use super::costs::Prices;
use super::verdict::{RuleAnswer, Verdict, deciding_claim};
use super::{Claim, Conclusion, Grant, Reservations, Verb};

type Priced = SmallVec<[CompiledCharge; 8]>;

/// Writes the store's answers into a conclusion.
struct Writer<'a> {
    claims: &'a [Claim<'a>],
    /// Which of them is being answered, and whether it has had no answer yet.
    index: usize,
    is_new_rule: bool,
    prices: &'a Prices<'a>,
    waits: bool,
    verdict: Verdict<'a>,
    /// Those of a permit.
    reservations: Option<&'a mut Reservations>,
}

/// Decides into an empty `conclusion` and says which claim has decided, unless the request is not for memory alone.
#[inline(always)]
pub(super) fn decide(
    claims: &[Claim<'_>],
    prices: &Prices<'_>,
    (verb, waits): (Verb, bool),
    conclusion: &mut Conclusion,
) -> Option<usize> {
    let first = claims.first()?;
    let store = first.plain_store()?;
    let (mut priced, mut limits) = (Priced::new(), 0);
    for claim in claims {
        claim.plain_store().filter(|_| claim.rule.store == first.rule.store)?;
        price(claim, prices, &mut priced);
        limits += claim.limits.compiled().len();
    }
    let (mut rules, mut priced) = (SmallVec::<[RuleCheck<'_>; 4]>::new(), &priced[..]);
    for claim @ Claim { rule, limits, .. } in claims {
        let compiled = limits.compiled();
        let charges = if limits.reads_attributes() { priced.split_off(..compiled.len())? } else { compiled };
        rules.push(RuleCheck::new(claim.row(), charges, rule.ban));
    }
    let mut writer = Writer::new(claims, limits, prices, (verb, waits), conclusion);
    let (_, evicted) = store.decide_rules(mode(verb), prices.own, &mut rules, &mut writer);
    writer.finish(evicted);
    Some(deciding_claim(claims, &conclusion.decision))
}

/// As [`decide`], for one rule in `store` and the verb of `T`. Most rules have one limit, and for those the same steps
/// are compiled into the caller, with their loops unrolled.
#[inline(always)]
pub(super) fn decide_rule<T: Grant>(
    store: &MemoryStore,
    claim: &Claim<'_>,
    prices: &Prices<'_>,
    waits: bool,
    conclusion: &mut Conclusion,
) {
    match claim.limits.compiled() {
        one @ [_] if !claim.limits.reads_attributes() => {
            decide_charges(store, (claim, one), prices, (T::VERB, waits), conclusion)
        }
        _ => decide_list::<T>(store, claim, prices, waits, conclusion),
    }
}

#[inline(never)]
fn decide_list<T: Grant>(
    store: &MemoryStore,
    claim: &Claim<'_>,
    prices: &Prices<'_>,
    waits: bool,
    conclusion: &mut Conclusion,
) {
    let mut priced = Priced::new();
    price(claim, prices, &mut priced);
    let charges = if priced.is_empty() { claim.limits.compiled() } else { &priced };
    decide_charges(store, (claim, charges), prices, (T::VERB, waits), conclusion);
}

/// Most lists are charged as they were compiled. One that reads attributes is copied, and priced.
#[inline(always)]
fn price(claim: &Claim<'_>, prices: &Prices<'_>, priced: &mut Priced) {
    if claim.limits.reads_attributes() {
        let start = priced.len();
        priced.extend_from_slice(claim.limits.compiled());
        prices.price(claim.limits, priced[start..].iter_mut());
    }
}

#[inline(always)]
fn decide_charges(
    store: &MemoryStore,
    (claim, charges): (&Claim<'_>, &[CompiledCharge]),
    prices: &Prices<'_>,
    (verb, waits): (Verb, bool),
    conclusion: &mut Conclusion,
) {
    let mut writer =
        Writer::new(std::slice::from_ref(claim), charges.len(), prices, (verb, waits), conclusion);
    let rules = &mut [RuleCheck::new(claim.row(), charges, claim.rule.ban)];
    let (_, evicted) = store.decide_rules(mode(verb), prices.own, rules, &mut writer);
    writer.finish(evicted);
}

#[inline(always)]
fn mode(verb: Verb) -> &'static Mode {
    match verb {
        Verb::Peek => &Mode::Peek,
        Verb::Check => &Mode::Check,
        Verb::Acquire => &Mode::COUNT,
    }
}

impl<'a> Writer<'a> {
    #[inline(always)]
    fn new(
        claims: &'a [Claim<'a>],
        limits: usize,
        prices: &'a Prices<'a>,
        (verb, waits): (Verb, bool),
        Conclusion { decision, reservations, .. }: &'a mut Conclusion,
    ) -> Self {
        let verdict = Verdict::new(decision, claims[0].rule.scope.rule(), limits);
        let reservations = (verb == Verb::Acquire).then_some(reservations);
        Self { claims, index: 0, is_new_rule: true, prices, waits, verdict, reservations }
    }

    #[inline(always)]
    fn finish(self, evicted: u64) {
        self.claims[0].rule.context.emit_evictions(evicted);
        self.verdict.finish();
    }
}

impl Answers for Writer<'_> {
    #[inline(always)]
    fn limit(&mut self, row: &RowId, charge: &CompiledCharge, outcome: &Outcome, is_admitted: bool) {
        self.verdict.limit(charge, charge.cost_with(self.prices.own), outcome);
        if let Some(reservations) = self.reservations.as_mut().filter(|_| is_admitted) {
            if std::mem::take(&mut self.is_new_rule) {
                reservations.open(&self.claims[self.index], *row);
            }
            reservations.keep(charge, outcome);
        }
    }

    /// Waiters start no bans, nor do costs that can never fit.
    #[inline(always)]
    fn may_ban(&self) -> bool {
        !self.waits && !self.prices.is_hopeless(self.claims)
    }

    #[inline(always)]
    fn rule(&mut self, &RuleCheck { banned_for, approximate, .. }: &RuleCheck<'_>) {
        self.verdict.end_rule(RuleAnswer { banned_for, degraded: approximate, refusal: None });
        (self.index, self.is_new_rule) = (self.index + 1, true);
        if let Some(next) = self.claims.get(self.index) {
            self.verdict.begin_rule(next.rule.scope.rule());
        }
    }
}
