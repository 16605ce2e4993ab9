//! Deciding a request in memory: judge every limit, then charge all or none.

use smallvec::SmallVec;

use super::chargeable::Chargeable;
use super::check::{Pass, Progress, check_boxed};
use super::entry::{Address, Shard};
use super::packed::{Pack, with_state_of};
use super::store::MemoryStore;
use crate::algorithm::Fit;
use crate::limit_check::{CompiledCharge, LimitCheck};
use crate::request::{Charge, Mode, Outcome};
use crate::table::{RowId, SpinGuard};
use crate::time::Micros;

/// What one rule asks of [`MemoryStore::decide_rules`], and what has come of it.
pub struct RuleCheck<'a> {
    /// No two agree in algorithm, period and cost name.
    pub limits: &'a mut [LimitCheck],
    /// How long to ban a key that has to wait for one of the limits. 0 starts no ban.
    pub ban: Micros,
    /// How long the key stays banned or blocked.
    pub banned_for: Micros,
    /// Whether the outcomes may count more than the key has used.
    pub approximate: bool,
    address: Address,
    /// Which of the request's locks is that of its shard.
    lock: usize,
}

/// What [`MemoryStore::decide_single`] is asked.
pub struct SingleRequest<'a> {
    /// Whose state it charges.
    pub row: RowId,
    /// The limit.
    pub charge: &'a CompiledCharge,
    /// In place of the charge's own, and at most 10^15 + 1.
    pub cost: u64,
    /// As in a [`RuleCheck`].
    pub ban: Micros,
}

/// What [`MemoryStore::decide_single`] says.
#[derive(Clone, Copy, Default)]
pub struct SingleAnswer {
    /// As in a [`LimitCheck`].
    pub outcome: Outcome,
    /// As in a [`RuleCheck`].
    pub banned_for: Micros,
    /// As in a [`RuleCheck`].
    pub approximate: bool,
    /// How many keys were evicted.
    pub evicted: u64,
}

impl<'a> RuleCheck<'a> {
    /// Asks for `limits` under the rule and key of `row`.
    #[inline(always)]
    pub fn new(row: RowId, limits: &'a mut [LimitCheck], ban: Micros) -> Self {
        Self { limits, ban, banned_for: 0, approximate: false, address: Address { row, hash: 0 }, lock: 0 }
    }

    /// Whose state it charges.
    #[inline(always)]
    pub fn row(&self) -> &RowId {
        &self.address.row
    }
}

impl MemoryStore {
    /// Decides as [`Store::decide`](crate::Store::decide) does, and writes the answers into `rules`. Returns whether
    /// the request is admitted, and how many keys were evicted.
    pub fn decide_rules(&self, mode: &Mode, rules: &mut [RuleCheck<'_>]) -> (bool, u64) {
        let (table, mut pass) = (self.table(), Pass::new(self, mode, self.now()));
        for RuleCheck { address, .. } in &mut *rules {
            address.hash = table.hash(&address.row);
        }
        // With a length that is known, the loops over the rules are unrolled.
        let admitted = match rules {
            [_] => self.lock_and_decide(&mut pass, &mut [None], rules),
            [_, _] => self.lock_and_decide(&mut pass, &mut [None, None], rules),
            _ => self.lock_and_decide(
                &mut pass,
                &mut rules.iter().map(|_| None).collect::<SmallVec<[_; 8]>>(),
                rules,
            ),
        };
        table.sweep(pass.now);
        (admitted, pass.evicted)
    }

    /// [`decide_rules`](Self::decide_rules) for one rule with one limit, compiled for each algorithm. The mode is
    /// [`Mode::COUNT`] if it `holds`, and otherwise [`Mode::Check`].
    #[inline(always)]
    pub fn decide_single(&self, holds: bool, request: &SingleRequest<'_>) -> SingleAnswer {
        let decide = match holds {
            true => with_state_of!(request.charge.quota, |S| Self::decide_single_as::<S, true>),
            false => with_state_of!(request.charge.quota, |S| Self::decide_single_as::<S, false>),
        };
        // Returned, it would be copied from wherever the branch taken had built it.
        let mut answer = SingleAnswer::default();
        decide(self, request, &mut answer);
        answer
    }

    #[inline(never)]
    fn decide_single_as<S: Pack + Chargeable, const HOLDS: bool>(
        &self,
        request: &SingleRequest<'_>,
        answer: &mut SingleAnswer,
    ) {
        let (table, now, mode) = (self.table(), self.now(), if HOLDS { &Mode::COUNT } else { &Mode::Check });
        let (address, outcome) = (Address::new(table, request.row), &mut answer.outcome);
        let mut shard = table.lock(table.shard_of(address.hash));
        let pass = || Pass { is_final: true, ..Pass::new(self, mode, now) };
        let charge = || Charge { cost: request.cost, up_to: 0, ..**request.charge };
        if !address.may_be_banned(&mut shard)
            && let Some((entry, shared)) = address.find_exact(&mut shard, request.charge.fingerprint())
            && (pass().check_packed::<S>(entry, shared, &charge(), outcome).is_some() || {
                let mut pass = pass();
                let checked =
                    check_boxed::<S>(&mut pass, (entry, shared), &charge(), outcome, &mut Progress::None);
                answer.approximate = pass.approximate;
                checked.is_some()
            })
            && (outcome.fit == Fit::Now || request.ban == 0)
        {
            drop(shard);
            return table.sweep(now);
        }
        *answer = self.decide_single_locked::<HOLDS>(shard, now, request);
    }

    /// For state that has to be lifted, and for bans.
    #[inline(never)]
    fn decide_single_locked<const HOLDS: bool>(
        &self,
        shard: SpinGuard<'_, Shard>,
        now: Micros,
        &SingleRequest { row, charge, cost, ban }: &SingleRequest<'_>,
    ) -> SingleAnswer {
        let mut pass = Pass::new(self, if HOLDS { &Mode::COUNT } else { &Mode::Check }, now);
        let mut limits = [LimitCheck::from(*charge)];
        limits[0].charge.set_cost(cost);
        let mut rules =
            [RuleCheck { address: Address::new(self.table(), row), ..RuleCheck::new(row, &mut limits, ban) }];
        decide_locked(&mut pass, &mut [Some(shard)], &mut rules);
        self.table().sweep(now);
        let [RuleCheck { banned_for, approximate, .. }] = rules;
        SingleAnswer { outcome: limits[0].outcome, banned_for, approximate, evicted: pass.evicted }
    }

    /// Has a place in `locks` for each rule. It locks in rising order, so that overlapping requests cannot deadlock.
    #[inline(always)]
    fn lock_and_decide<'a>(
        &'a self,
        pass: &mut Pass<'_>,
        locks: &mut [Lock<'a>],
        rules: &mut [RuleCheck<'_>],
    ) -> bool {
        let table = self.table();
        let mut next =
            rules.iter().map(|rule| table.shard_of(rule.address.hash)).fold(usize::MAX, usize::min);
        for (index, place) in locks.iter_mut().enumerate() {
            let shard = std::mem::replace(&mut next, usize::MAX);
            if index > 0 && shard == usize::MAX {
                break;
            }
            *place = Some(table.lock(shard));
            // Which shard is lower is a toss-up, so this is written with no branches.
            for RuleCheck { address, lock, .. } in &mut *rules {
                let own = table.shard_of(address.hash);
                *lock = std::hint::select_unpredictable(own == shard, index, *lock);
                next = next.min(std::hint::select_unpredictable(own > shard, own, usize::MAX));
            }
        }
        decide_locked(pass, locks, rules)
    }
}

type Lock<'a> = Option<SpinGuard<'a, Shard>>;

#[inline(always)]
fn locked<'l>(locks: &'l mut [Lock<'_>], index: usize) -> &'l mut Shard {
    locks[index].as_mut().expect("every rule's shard has been locked")
}

/// Charges all limits or none, and says which. Most requests are admitted, so a packed limit is charged as soon as it
/// fits, and that is undone if a later one denies.
#[inline(always)]
fn decide_locked(pass: &mut Pass<'_>, locks: &mut [Lock<'_>], rules: &mut [RuleCheck<'_>]) -> bool {
    let (mut admitted, count) = (true, rules.len());
    for (index, RuleCheck { limits, banned_for, approximate, address, lock, .. }) in
        rules.iter_mut().enumerate()
    {
        let shard = locked(locks, *lock);
        *banned_for = pass.banned_for(shard, address, 0);
        admitted &= *banned_for == 0;
        let last = if index + 1 == count { limits.len() } else { usize::MAX };
        for (index, limit) in limits.iter_mut().enumerate() {
            (pass.is_final, pass.charges, limit.progress) =
                (index + 1 == last, pass.charges && admitted, Progress::None);
            pass.check(shard, address, limit);
            admitted &= limit.outcome.fit == Fit::Now;
        }
        *approximate = std::mem::take(&mut pass.approximate);
    }
    if pass.is_unfinished || !admitted {
        (pass.is_final, pass.charges) = (true, pass.charges && admitted);
        rules.iter_mut().for_each(|rule| finish(pass, locked(locks, rule.lock), rule));
    }
    admitted
}

/// Once all limits of a request are judged: takes the costs that are still to be taken, or else undoes the others
/// and starts the rule's ban.
#[inline(never)]
fn finish(pass: &mut Pass<'_>, shard: &mut Shard, rule: &mut RuleCheck<'_>) {
    let (address, mut must_wait) = (&rule.address, false);
    pass.approximate = rule.approximate;
    for limit in &mut *rule.limits {
        must_wait |= matches!(limit.outcome.fit, Fit::After(_));
        match limit.progress {
            Progress::Judged => pass.check(shard, address, limit),
            Progress::Undoable(before) if !pass.charges && limit.outcome.taken > 0 => {
                // An entry that has been evicted since stays charged, which errs toward denial.
                if let Some((entry, _)) = address.find_exact(shard, limit.charge.fingerprint()) {
                    entry.restore(before);
                }
                limit.progress = Progress::Judged;
                pass.check(shard, address, limit);
            }
            _ => {}
        }
    }
    if must_wait
        && rule.ban > 0
        && (rule.banned_for, pass.approximate) == (0, false)
        && !matches!(pass.mode, Mode::Peek)
    {
        rule.banned_for = pass.banned_for(shard, address, rule.ban);
    }
    rule.approximate = pass.approximate;
}
