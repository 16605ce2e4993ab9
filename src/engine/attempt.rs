//! One try at admitting a request that has several to ask: breakers, leases, and stores.
//!
//! Each rule is a [`Step`]. Steps that one store can decide atomically form a group. Groups are charged in turn,
//! and undone if a later one denies. An attempt borrows its state, and stops only where it needs I/O.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use throttlex_core::memory::{Outcomes, RuleCheck};
use throttlex_core::table::RowId;
use throttlex_core::{
    Action, Algorithm, CompiledCharge, Few, Fit, LimitCheck, MemoryStore, Micros, Mode, Name, OnFailure,
    Outcome, Place, Reason, Refund, Standing, Ticket,
};

use super::costs::{Prices, largest_cost};
use super::rule::ChargeLocation;
use super::suspended::Suspended;
use super::verdict::{RuleAnswer, Verdict, deciding_claim};
use super::{Backend, Claim, Conclusion, Verb};
use crate::decision::Decision;
use crate::health::HealthPass;
use crate::remote::{Cause, LocalRequest, Remote, SLOT_TTL, StoreCall};

pub(super) struct Attempt<'a> {
    pub(super) claims: &'a [Claim<'a>],
    /// One for each claim.
    pub(super) steps: &'a mut [Step],
    /// Each step says which are its own.
    pub(super) limits: &'a mut [LimitCheck],
    pub(super) progress: &'a mut Progress,
}

#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub(super) verb: Verb,
    pub(super) denied: bool,
    /// Names what remote stores hold for it, once one does.
    pub(super) ticket: Option<Ticket>,
    /// The store and node that have timed out, so that no other step waits for them again.
    pub(super) silent: Option<(Name, u32)>,
}

impl Progress {
    pub(super) fn new(verb: Verb) -> Self {
        Self { verb, denied: false, ticket: None, silent: None }
    }
}

/// What one rule asks of a request, and what has come of it.
#[derive(Clone, Default)]
pub(super) struct Step {
    pub(super) row: RowId,
    /// Where its limits are among the attempt's.
    pub(super) limits: Range<usize>,
    /// 0 if it starts none.
    pub(super) ban: Micros,
    pub(super) banned_for: Micros,
    pub(super) stage: Stage,
    pub(super) place: Place,
    /// Whether no wait can make its costs fit.
    pub(super) is_hopeless: bool,
    /// A denial that is no store's ruling, and its wait.
    pub(super) refusal: Option<(Reason, Micros)>,
    /// Whether `on failure` has decided in place of the store, or memory was at its budget.
    pub(super) degraded: bool,
    /// Where it was charged and can be given back, until it has been.
    pub(super) charged: Option<ChargeLocation>,
    /// The slice of a lease that it was charged to.
    pub(super) slice: Option<Ticket>,
    /// Its way through the rule's breaker and adaptive limits.
    pub(super) health: Option<HealthPass>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Open,
    /// It is in the group that is being decided.
    Asked,
    Answered,
}

/// Decides into an empty `conclusion` and says which claim has decided, unless that needs I/O.
#[inline(never)]
pub(super) fn decide(
    claims: &[Claim<'_>],
    prices: &Prices<'_>,
    verb: Verb,
    waits: bool,
    conclusion: &mut Conclusion,
) -> Result<usize, Box<Suspended>> {
    let (mut steps, mut limits): (SmallVec<[Step; 4]>, SmallVec<[LimitCheck; 8]>) =
        (SmallVec::new(), SmallVec::new());
    let mut progress = Progress::new(verb);
    for claim in claims {
        let start = limits.len();
        prices.push_checks(claim.limits, &mut limits);
        let is_hopeless = (limits[start..].iter().zip(claim.limits.entries()))
            .any(|(LimitCheck { charge, .. }, entry)| charge.cost > largest_cost(entry));
        progress.denied |= is_hopeless;
        steps.push(Step { row: claim.row(), limits: start..limits.len(), is_hopeless, ..Step::default() });
    }
    let mut attempt = Attempt { claims, steps: &mut steps, limits: &mut limits, progress: &mut progress };
    attempt.begin(waits);
    match attempt.advance() {
        None => Ok(attempt.end(conclusion)),
        Some(call) => Err(Suspended::new(&attempt, call)),
    }
}

impl Attempt<'_> {
    /// Settles all that this process can by itself: breakers, and leases. Waiters and hopeless costs start no bans.
    #[inline(always)]
    pub(super) fn begin(&mut self, waits: bool) {
        let Self { claims, steps, limits, progress } = self;
        let bans = !waits && !progress.denied;
        for (Claim { rule, limits: list, key, .. }, step) in claims.iter().zip(&mut **steps) {
            step.ban = if bans { rule.ban } else { 0 };
            if rule.tracks_health(list) {
                rule.end_corrections(|| rule.context.now());
                match rule.context.health.enter(
                    &rule.target(key),
                    list,
                    &mut limits[step.limits.clone()],
                    progress.verb,
                ) {
                    Ok(pass) => step.health = pass,
                    Err(refusal) => (step.refusal, progress.denied) = (Some(refusal), true),
                }
            }
        }
        for (Claim { rule, key, .. }, step) in claims.iter().zip(&mut **steps) {
            let Backend::Remote(remote, leases) = &rule.backend else { continue };
            let (checks, spends) =
                (&mut limits[step.limits.clone()], progress.verb != Verb::Peek && !progress.denied);
            if let Some(term) = rule.lease.filter(|_| !step.is_hopeless)
                && let Some(answer) = leases.answer((&rule.scope, key, &step.row), checks, term, spends)
            {
                (step.banned_for, step.slice, step.stage) =
                    (answer.banned_for, answer.slice, Stage::Answered);
                step.charged = answer.slice.map(|_| ChargeLocation::Remote);
                progress.denied |= !answer.admits;
            } else {
                step.place = remote.link.place(&rule.scope, key);
            }
        }
    }

    /// Goes as far as it can with no I/O. Unless that is the end, it gives the call for the asked group.
    #[inline(always)]
    pub(super) fn advance(&mut self) -> Option<StoreCall> {
        while let Some(first) = self.ask_next_group() {
            let (rule, node) = (self.claims[first].rule, self.steps[first].place.node);
            let Some(remote) = rule.backend.remote() else {
                self.decide_in_memory(rule.backend.memory());
                continue;
            };
            let (now, has_debts) = (rule.context.now(), remote.has_debts());
            // A request that found the store back would be decided before the debts were charged.
            if !remote.link.is_cut_off(node, now, has_debts)
                && self.progress.silent != Some((rule.store, node))
            {
                if has_debts && !self.pay_first(remote, now) {
                    continue;
                }
                if let Some(call) = remote.link.call(node, now) {
                    return Some(call);
                }
            }
            self.fail_over(remote, Some(Cause::Unsent), now);
        }
        None
    }

    /// Once every step is answered: writes the conclusion, and says which claim has decided. It takes back what a
    /// denied request was charged, and frees the slots that a check held while its other steps were decided.
    #[inline(always)]
    pub(super) fn end(&mut self, Conclusion { decision, reservations, .. }: &mut Conclusion) -> usize {
        let (verb, denied) = (self.progress.verb, self.progress.denied);
        for (claim @ Claim { rule, limits, key, .. }, step) in self.claims.iter().zip(&mut *self.steps) {
            let checks = &mut self.limits[step.limits.clone()];
            if step.charged.is_some() && (denied || verb == Verb::Check && limits.holds_slots()) {
                step.take_back(claim, checks, self.progress.ticket, denied);
            }
            if let Some(pass) = step.health.take() {
                let decided = (!denied, step.banned_for > 0);
                step.health =
                    rule.context.health.decided(&rule.target(key), pass, (limits, checks), decided, verb);
            }
            if rule.thresholds.is_some() && !denied && verb != Verb::Peek && !step.degraded {
                checks.iter().for_each(|it| rule.warn(key, &it.charge, &it.charge.quota, &it.outcome));
            }
            let charged = step.charged.take();
            if verb == Verb::Acquire && (charged.is_some() || step.health.is_some()) {
                let is_remote = charged == Some(ChargeLocation::Remote);
                reservations.open(claim, step.row);
                if charged.is_some() {
                    checks.iter().for_each(|check| reservations.keep(&check.charge, &check.outcome));
                }
                reservations.attach(claim, is_remote, self.progress.ticket, step.health.take());
            }
        }
        write_verdict(self.claims, self.steps, self.limits, decision)
    }

    /// Takes back all that it has done, as its caller has gone.
    pub(super) fn abandon(&mut self) {
        for (claim, step) in self.claims.iter().zip(&mut *self.steps) {
            step.take_back(claim, &mut self.limits[step.limits.clone()], self.progress.ticket, true);
            if step
                .health
                .take()
                .is_some_and(|pass| claim.rule.context.health.cancel(&claim.rule.target(claim.key), pass))
            {
                claim.rule.wake(claim.key);
            }
        }
    }

    /// The claims and steps of the group that is being decided.
    pub(super) fn asked(&mut self) -> impl Iterator<Item = (&Claim<'_>, &mut Step)> {
        self.claims.iter().zip(&mut *self.steps).filter(|(_, step)| step.stage == Stage::Asked)
    }

    /// How a remote store is to decide the asked group.
    pub(super) fn remote_mode(&mut self) -> Mode {
        match self.mode() {
            Mode::COUNT => Mode::Hold {
                ticket: *self.progress.ticket.get_or_insert_with(Ticket::random),
                ttl: Some(SLOT_TTL),
            },
            mode => mode,
        }
    }

    /// Takes in that the asked group has been decided at `location`.
    #[inline(always)]
    pub(super) fn accept(&mut self, admitted: bool, mode: Mode, location: ChargeLocation) {
        self.progress.denied |= !admitted;
        for step in self.steps.iter_mut().filter(|step| step.stage == Stage::Asked) {
            step.charged = (admitted && matches!(mode, Mode::Hold { .. })).then_some(location);
            step.stage = Stage::Answered;
        }
    }

    /// Answers the asked step at `index` in its store's place: with all left if there is no `refusal`, or else nothing.
    pub(super) fn answer_unruled(&mut self, index: usize, refusal: Option<Reason>) {
        let step = &mut self.steps[index];
        for LimitCheck { charge, outcome, .. } in &mut self.limits[step.limits.clone()] {
            let remaining = if refusal.is_none() { charge.quota.capacity() } else { 0 };
            let fit =
                if step.is_hopeless && charge.cost > charge.quota.capacity() { Fit::Never } else { Fit::Now };
            *outcome =
                Outcome { fit, standing: Standing { remaining, reset_after: 0 }, ..Outcome::default() };
        }
        step.refusal = step.refusal.or(refusal.map(|reason| (reason, 0)));
        step.stage = Stage::Answered;
        self.progress.denied |= refusal.is_some();
    }

    /// Lets each asked rule's `on failure` decide. With no `cause` there is no outage, and so no share.
    #[inline(always)]
    pub(super) fn fail_over(&mut self, remote: &Arc<Remote>, cause: Option<Cause>, now: Micros) {
        // Shares go last, so that a rule which denies has cost them nothing.
        for (index, Claim { rule, .. }) in self.claims.iter().enumerate() {
            let step @ Step { stage: Stage::Asked, .. } = &mut self.steps[index] else { continue };
            step.degraded = true;
            match rule.on_failure {
                Some(OnFailure::Local) if cause.is_some() => {}
                None if cause.is_some() && !remote.link.is_refused() => {}
                Some(OnFailure::Allow) => self.answer_unruled(index, None),
                _ => self.answer_unruled(index, Some(Reason::StoreUnavailable)),
            }
        }
        for index in 0..self.steps.len() {
            if let (Stage::Asked, Some(cause)) = (self.steps[index].stage, cause) {
                self.decide_locally(index, remote, cause, now);
            }
        }
    }

    /// Sends what the asked keys owe from an outage, and decides those that stay with their shares for now. Returns
    /// whether any is still asked.
    #[cold]
    fn pay_first(&mut self, remote: &Arc<Remote>, now: Micros) -> bool {
        for (index, Claim { rule, key, .. }) in self.claims.iter().enumerate() {
            if self.steps[index].stage == Stage::Asked
                && remote.pay_first(&rule.scope, key)
                && rule.has_share()
            {
                self.decide_locally(index, remote, Cause::Grace, now);
            }
        }
        self.asked().next().is_some()
    }

    /// Decides the step at `index` by this process's share, as a group of its own.
    #[inline(always)]
    fn decide_locally(&mut self, index: usize, remote: &Arc<Remote>, cause: Cause, now: Micros) {
        self.steps[index].stage = Stage::Answered;
        let mode = match self.mode() {
            Mode::Check if self.steps.iter().any(|step| step.stage == Stage::Asked) => Mode::COUNT,
            mode => mode,
        };
        let (Claim { rule, key, .. }, step) = (&self.claims[index], &mut self.steps[index]);
        let (checks, fleet) = (&mut self.limits[step.limits.clone()], remote.fleet(rule.nodes));
        let mut request =
            LocalRequest { scope: &rule.scope, key, row: &step.row, checks, fleet, mode, cause };
        let answer = remote.decide_locally(&mut request, now);
        (step.banned_for, step.degraded) = (answer.banned_for, true);
        step.charged = (answer.admits && mode == Mode::COUNT).then_some(ChargeLocation::Memory);
        self.progress.denied |= !answer.admits;
    }

    #[inline(never)]
    fn decide_in_memory(&mut self, store: &MemoryStore) {
        let (mode, mut outcomes) = (self.mode(), Outcomes::new());
        let mut charges: SmallVec<[CompiledCharge; 4]> = SmallVec::new();
        self.limits.iter().for_each(|limit| charges.push(limit.charge));
        let mut rules: SmallVec<[RuleCheck<'_>; 4]> = SmallVec::new();
        for step in self.steps.iter().filter(|step| step.stage == Stage::Asked) {
            rules.push(RuleCheck::new(step.row, &charges[step.limits.clone()], step.ban));
        }
        let (admitted, evicted) = store.decide_outcomes(&mode, &mut rules, &mut outcomes);
        let mut outcomes = outcomes.iter();
        for (step, rule) in self.steps.iter_mut().filter(|step| step.stage == Stage::Asked).zip(&rules) {
            (step.banned_for, step.degraded) = (rule.banned_for, step.degraded || rule.approximate);
            let limits = self.limits[step.limits.clone()].iter_mut();
            limits.zip(&mut outcomes).for_each(|(limit, outcome)| limit.outcome = *outcome);
        }
        self.accept(admitted, mode, ChargeLocation::Memory);
        self.claims[0].rule.context.emit_evictions(evicted);
    }

    /// Every group but the last is held, as only a held charge can be undone.
    #[inline(always)]
    fn mode(&self) -> Mode {
        match self.progress.verb {
            Verb::Peek => Mode::Peek,
            _ if self.progress.denied => Mode::Denied,
            Verb::Check if self.steps.iter().all(|step| step.stage != Stage::Open) => Mode::Check,
            Verb::Check | Verb::Acquire => Mode::COUNT,
        }
    }

    /// Marks the next group as asked, and gives its first step. Groups with bans go last, so that a charge which is
    /// then undone gets nobody else banned. Memory goes before remote stores, so that a flood which it denies takes
    /// nothing from a shared limit.
    #[inline(always)]
    fn ask_next_group(&mut self) -> Option<usize> {
        let open = || (0..self.steps.len()).filter(|index| self.steps[*index].stage == Stage::Open);
        let mut first = open().next()?;
        if !open().all(|index| self.are_together(first, index)) {
            let bans =
                |one: usize| open().any(|other| self.steps[other].ban > 0 && self.are_together(one, other));
            first = open()
                .min_by_key(|index| (bans(*index), self.claims[*index].rule.backend.remote().is_some()))?;
        }
        for index in 0..self.steps.len() {
            if self.steps[index].stage == Stage::Open && self.are_together(first, index) {
                self.steps[index].stage = Stage::Asked;
            }
        }
        Some(first)
    }

    /// Whether two steps can be decided in one atomic call.
    #[inline(always)]
    fn are_together(&self, one: usize, other: usize) -> bool {
        let (place, store) = (self.steps[one].place, self.claims[one].rule.store);
        one == other
            || store == self.claims[other].rule.store
                && place == self.steps[other].place
                && place.group.is_some()
    }
}

/// Fills an empty `decision` once every step is answered, and says which claim has decided.
#[inline]
pub(super) fn write_verdict(
    claims: &[Claim<'_>],
    steps: &[Step],
    limits: &[LimitCheck],
    decision: &mut Decision,
) -> usize {
    let mut verdict = Verdict::new(decision, claims[0].rule.scope.rule(), limits.len());
    for (claim, step @ &Step { banned_for, degraded, refusal, .. }) in claims.iter().zip(steps) {
        verdict.begin_rule(claim.rule.scope.rule());
        for LimitCheck { charge, outcome } in &limits[step.limits.clone()] {
            verdict.limit(charge, charge.cost, outcome);
        }
        verdict.end_rule(RuleAnswer { banned_for, degraded, refusal });
    }
    verdict.finish();
    deciding_claim(claims, decision)
}

impl Step {
    /// Frees its slots and, if `all`, gives back its rates too. Its outcomes then say what is left without them.
    #[inline(never)]
    fn take_back(
        &mut self,
        Claim { rule, key, .. }: &Claim<'_>,
        checks: &mut [LimitCheck],
        ticket: Option<Ticket>,
        all: bool,
    ) {
        let Some(location) = self.charged.take() else { return };
        let mut refunds = Few::new();
        for LimitCheck { charge, outcome, .. } in &mut *checks {
            let (quota, taken) = (charge.quota, outcome.taken);
            if outcome.fit != Fit::Now || taken == 0 || !all && quota.algorithm() != Algorithm::Concurrent {
                continue;
            }
            let receipt = outcome.receipt;
            outcome.take_back(&quota);
            if receipt.epoch != 0 {
                refunds.push(Refund {
                    quota,
                    cost_name: charge.cost_name,
                    receipt,
                    charged: taken,
                    amount: taken,
                });
            }
        }
        if let (Some(slice), Backend::Remote(_, leases)) = (self.slice, &rule.backend)
            && leases.put_back(&self.row, checks, slice)
        {
            return;
        }
        let action = match (all, location, ticket.unwrap_or_else(Ticket::random)) {
            (true, _, ticket) => Action::Undo { ticket, refunds },
            (false, ChargeLocation::Remote, ticket) => Action::Release(ticket),
            (false, ChargeLocation::Memory, _) => Action::GiveBack(refunds),
        };
        rule.free(location, **key, action);
    }
}
