//! Deciding in an outage, by this process's share of each limit.
//!
//! A request must fit twice. Its share of the whole limit, in a store in memory, counts all that this process has
//! admitted in outages, and forgets nothing at the budget. Its share of what the store last had left is in a
//! [`KeyState`], which also counts what the store is owed.

use throttlex_core::memory::{Outcomes, RuleCheck};
use throttlex_core::table::{Entry, RowId, Shard, Share, SpinGuard, Table};
use throttlex_core::time::SECOND;
use throttlex_core::{
    Action, Algorithm, Charge, CompiledCharge, Few, Fit, KeyBytes, Limit, LimitCheck, MAX_COUNT, MemoryStore,
    Micros, Mode, Outcome, Receipt, Refund, Scope, Standing,
};

use super::Fleet;
use super::estimate::{Estimate, is_bucket};
use super::key_state::{Debt, KeyState, span, stricter};
use super::renewals::Renewals;

/// How long the other processes are given to charge their part of an outage, once this one has.
const GRACE: Micros = 2 * SECOND;

pub(super) struct Shares {
    pub(super) admitted: MemoryStore,
    pub(super) keys: Table<KeyState>,
}

/// One rule's part of a request, for its share to decide.
pub(crate) struct LocalRequest<'a> {
    pub(crate) scope: &'a Scope,
    pub(crate) key: &'a KeyBytes,
    pub(crate) row: &'a RowId,
    pub(crate) checks: &'a mut [LimitCheck],
    pub(crate) fleet: Fleet,
    pub(crate) mode: Mode,
    pub(crate) cause: Cause,
}

/// Why a share decides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The store has not had the request.
    Unsent,
    /// The store may have charged it, so it is never sent again.
    ReplyLost,
    /// The store is back, but may not have heard yet what the outage admitted elsewhere.
    Grace,
}

/// How a share has answered, besides the outcomes of the limits.
#[derive(Default)]
pub(crate) struct LocalAnswer {
    pub(crate) admits: bool,
    pub(crate) banned_for: Micros,
    /// Whether it has left work for the write-back.
    pub(super) opens_debt: bool,
    pub(super) evicted: u64,
}

impl Shares {
    pub(super) fn new(admitted: MemoryStore, budget: Share) -> Self {
        Self { admitted, keys: Table::new(budget) }
    }

    #[inline(always)]
    pub(super) fn decide(
        &self,
        request: &mut LocalRequest<'_>,
        renewals: &Renewals,
        now: Micros,
    ) -> LocalAnswer {
        let mut answer = LocalAnswer::default();
        let evicted = self.update(
            request.row,
            now,
            #[inline(always)]
            |state| {
                answer.banned_for = state.banned_until.saturating_sub(now);
                let (mode, mut fits) = (request.mode, answer.banned_for == 0);
                for LimitCheck { charge, outcome, .. } in &mut *request.checks {
                    state.judge(charge, request.fleet, now, outcome);
                    fits &= outcome.fit == Fit::Now;
                }
                let (admitted, evicted) =
                    self.decide_share(request, renewals, if fits { mode } else { Mode::Denied });
                (answer.admits, answer.evicted) = (admitted && fits, evicted);
                answer.opens_debt = match mode {
                    Mode::Peek | Mode::Denied => false,
                    _ if answer.admits => request.admit(state, now),
                    _ => request.deny(state),
                };
            },
        );
        answer.evicted += evicted;
        answer
    }

    /// Charges this process's share of each limit, and merges its answers into those of [`KeyState::judge`].
    #[inline(always)]
    fn decide_share(&self, request: &mut LocalRequest<'_>, renewals: &Renewals, mode: Mode) -> (bool, u64) {
        let mut shares: Few<CompiledCharge> = Few::new();
        for LimitCheck { charge, .. } in &*request.checks {
            let mut share = charge.quota.share(request.fleet.nodes);
            if share.algorithm() == Algorithm::Concurrent {
                // Permits from before the outage count against the share.
                let free =
                    share.count().saturating_sub(renewals.held_from_store(*request.row, charge.cost_name));
                share = Limit::concurrent(free).quota().unwrap_or(share);
            }
            shares.push(charge.with_quota(share));
        }
        let (rules, mut outcomes) = (&mut [RuleCheck::new(*request.row, &shares, 0)], Outcomes::new());
        let answer = self.admitted.decide_outcomes(&mode, rules, &mut outcomes);
        for (LimitCheck { charge, outcome }, (share, own)) in
            request.checks.iter_mut().zip(shares.iter().zip(&outcomes))
        {
            let fits_once_freed = charge.cost > share.quota.capacity()
                && charge.cost <= charge.quota.share(request.fleet.nodes).capacity();
            let fit = stricter(if fits_once_freed { Fit::Busy } else { own.fit }, outcome.fit);
            let standing = Standing {
                remaining: own.standing.remaining.min(outcome.standing.remaining.saturating_sub(own.taken)),
                reset_after: own.standing.reset_after.max(outcome.standing.reset_after),
            };
            *outcome = Outcome { fit, standing, ..*own };
        }
        answer
    }

    /// Changes what [`decide`](Self::decide) has charged. Gives the receipts, the refunds of what the store has been
    /// charged meanwhile, and how many keys were evicted.
    pub(super) fn amend(
        &self,
        (scope, key): (Scope, KeyBytes),
        mut action: Action,
        fleet: Fleet,
        now: Micros,
    ) -> (Few<Receipt>, Few<Refund>, u64) {
        let (row, mut amended, mut refunds) = (&RowId::new(&scope, &key), Default::default(), Few::new());
        let evicted = self.update(row, now, |state| {
            match &mut action {
                Action::Add { charges, .. } => {
                    state.debt.get_or_insert_with(|| Debt::new(scope, key, fleet));
                    for charge in charges {
                        if let Some(line) = state.add(charge, charge.cost as i64, now) {
                            line.owed.cost = line.owed.cost.saturating_add(charge.cost);
                        }
                        state
                            .debt
                            .iter_mut()
                            .for_each(|debt| debt.expires = debt.expires.max(now + span(&charge.quota)));
                        charge.quota = charge.quota.share(fleet.nodes);
                    }
                }
                Action::GiveBack(given) | Action::Undo { refunds: given, .. } => {
                    refunds.extend(given.iter().filter_map(|refund| give_back(state, refund, now)));
                }
                Action::Block(length) => {
                    return state.banned_until = state.banned_until.max(now.saturating_add(*length));
                }
                Action::Unblock => return state.banned_until = 0,
                Action::Reset => *state = KeyState::new(*row),
                Action::Release(_) | Action::Renew { .. } => {}
            }
            amended = self.admitted.amend_row(row, &action);
        });
        (amended.0, refunds, amended.1 + evicted)
    }

    /// The keys whose debts are open, a shard at a time.
    pub(super) fn open_debts(
        &self,
        now: Micros,
    ) -> Box<dyn Iterator<Item = Vec<(Scope, KeyBytes)>> + Send + '_> {
        Box::new(self.keys.shards().map(move |shard| {
            let debts = shard.entries().filter_map(|state| state.debt.as_deref());
            debts.filter(|debt| debt.is_open(now)).map(|debt| (debt.scope, debt.key)).collect()
        }))
    }

    /// Takes what a key owes, as far as it would still count, and says whether its share has to go on deciding.
    pub(super) fn take_debt(&self, row: &RowId, now: Micros) -> (Few<Charge>, bool) {
        let take = |state: &mut KeyState| {
            let mut debt = state.debt.take()?;
            let mut charges = Few::new();
            for line in debt.lines.iter_mut().filter(|line| line.owed.cost > 0) {
                // A bucket drains what the store had first, so there the estimate can hold more than the share.
                let estimate = state.estimate(&line.owed, now).filter(|_| is_bucket(&line.owed.quota));
                let estimated =
                    estimate.map_or(0, |estimate| estimate.used(&line.owed.quota, now) / debt.fleet.nodes);
                let counts = self.used((&debt.scope, &debt.key), &line.owed, debt.fleet, now).max(estimated);
                let cost = std::mem::take(&mut line.owed.cost).min(counts).min(MAX_COUNT);
                charges.extend((cost > 0).then_some(Charge { cost, ..line.owed }));
            }
            debt.stays_local_until = debt.stays_local_until.min(now + GRACE);
            Some((charges, now < state.debt.insert(debt).stays_local_until))
        };
        self.keys.with(row, take).flatten().unwrap_or_default()
    }

    /// Runs `change` on a key's state under its lock, and keeps the result if it is worth it and there is room.
    /// Returns how many keys were evicted.
    #[inline(always)]
    pub(super) fn update(&self, row: &RowId, now: Micros, mut change: impl FnMut(&mut KeyState)) -> u64 {
        let hash = self.keys.hash(row);
        let mut shard = self.keys.lock(self.keys.shard_of(hash));
        let Some(index) = shard.find(row, hash, |_, _| true) else {
            let mut new = KeyState::new(*row);
            change(&mut new);
            let is_worth_keeping = !new.answers.is_empty() || new.debt.is_some() || new.banned_until > 0;
            return if is_worth_keeping { self.make_room(shard, row, Some(new), now) } else { 0 };
        };
        let has_grown = shard.update(
            index,
            #[inline(always)]
            |state| {
                let size = state.heap_bytes(&());
                change(state);
                state.heap_bytes(&()) > size
            },
        );
        if has_grown {
            return self.make_room(shard, row, None, now);
        }
        drop(shard);
        self.keys.sweep(now);
        0
    }

    /// Brings a shard within its budget, with a `new` key if that fits. Returns how many keys were evicted.
    #[inline(never)]
    fn make_room(
        &self,
        mut shard: SpinGuard<'_, Shard<KeyState>>,
        row: &RowId,
        new: Option<KeyState>,
        now: Micros,
    ) -> u64 {
        let room = self.keys.room(row, self.keys.hash(row), now);
        match (shard.make_room(&room, new.as_ref().map_or(0, |new| new.heap_bytes(&())), true), new) {
            (true, Some(new)) => _ = shard.insert(&room, new),
            (false, Some(_)) => shard.evicted += 1,
            (_, None) => {}
        }
        let evicted = std::mem::take(&mut shard.evicted);
        drop(shard);
        self.keys.sweep(now);
        evicted
    }

    /// What this process's admissions in outages use of a limit now.
    fn used(&self, (scope, key): (&Scope, &KeyBytes), charge: &Charge, fleet: Fleet, now: Micros) -> u64 {
        // What remains of a window's share would hide a settlement that went past it.
        let quota =
            if is_bucket(&charge.quota) { charge.quota.share(fleet.nodes) } else { charge.quota.widest() };
        let (peek, mut outcomes) =
            ([CompiledCharge::new(Charge { quota, cost: 0, ..*charge }, false)], Outcomes::new());
        self.admitted.decide_outcomes(
            &Mode::Peek,
            &mut [RuleCheck::new(RowId::new(scope, key), &peek, 0)],
            &mut outcomes,
        );
        Estimate::new(&quota, outcomes[0].standing, now).used(&quota, now)
    }
}

impl LocalRequest<'_> {
    /// Counts its admission, and says whether the store is owed anything for it.
    #[inline(always)]
    fn admit(&self, state: &mut KeyState, now: Micros) -> bool {
        let is_owed = self.cause != Cause::ReplyLost;
        for LimitCheck { charge, outcome, .. } in &*self.checks {
            if charge.quota.algorithm() != Algorithm::Concurrent {
                let debt = state.debt.get_or_insert_with(|| Debt::new(*self.scope, *self.key, self.fleet));
                (debt.fleet, debt.expires) =
                    (self.fleet, debt.expires.max(now + outcome.standing.reset_after));
                if let Some(line) = state.add(charge, outcome.taken as i64, now).filter(|_| is_owed) {
                    line.owed.quota = charge.quota;
                    line.owed.cost = line.owed.cost.saturating_add(outcome.taken);
                }
            }
        }
        is_owed && state.debt.is_some()
    }

    /// A key that has used up its share here has likely done so everywhere. Were it sent to the store before the
    /// other processes have charged theirs, it would get those shares a second time. Says whether that is so.
    fn deny(&self, state: &mut KeyState) -> bool {
        let is_used_up = self.checks.iter().any(|check| matches!(check.outcome.fit, Fit::After(_)));
        let has_others = self.fleet.nodes > 1 || !self.fleet.is_counted;
        let debt = state.debt.as_mut().filter(|_| is_used_up && has_others && self.cause != Cause::Grace);
        debt.map(|debt| debt.stays_local_until = Micros::MAX).is_some()
    }
}

/// Takes a refund off a key's debt. The rest of it has been paid, and so is for the store to give back.
fn give_back(state: &mut KeyState, refund: &Refund, now: Micros) -> Option<Refund> {
    if refund.quota.algorithm() == Algorithm::Concurrent {
        return None;
    }
    let charge = Charge { cost_name: refund.cost_name, ..Charge::new(refund.quota, 0) };
    let line = state.add(&charge, -(refund.amount as i64), now)?;
    let (unpaid, (receipt, charged)) = (refund.amount.min(line.owed.cost), line.paid);
    let amount = (refund.amount - unpaid).min(charged);
    (line.owed.cost, line.paid.1) = (line.owed.cost - unpaid, charged - amount);
    (amount > 0).then_some(Refund { receipt, charged, amount, ..*refund })
}
