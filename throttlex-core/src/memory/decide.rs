//! Deciding a request in memory: judge every limit, then charge all or none.

use std::hint::select_unpredictable;
use std::mem::{replace, take};

use smallvec::SmallVec;

use super::entry::{Address, Shard};
use super::pass::{Pass, Step};
use super::store::MemoryStore;
use crate::algorithm::Fit;
use crate::limit_check::CompiledCharge;
use crate::request::{Mode, Outcome};
use crate::table::{RowId, SpinGuard};
use crate::time::Micros;

/// What one rule asks of a [`MemoryStore`], and what has come of it.
pub struct RuleCheck<'a> {
    /// No two agree in algorithm, period and cost name.
    pub charges: &'a [CompiledCharge],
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

/// Takes the answers of a [`MemoryStore`] in the order of the request, under its locks.
pub trait Answers {
    /// The outcome of the next limit. [`Fit::Never`] for a cost within the limit means that there was no room for the
    /// key. Whether the request `is_admitted` is settled by its first answer.
    fn limit(&mut self, row: &RowId, charge: &CompiledCharge, outcome: &Outcome, is_admitted: bool);

    /// Whether a denial may start the bans of its rules.
    #[inline(always)]
    fn may_ban(&self) -> bool {
        true
    }

    /// The next rule has had all its answers.
    #[inline(always)]
    fn rule(&mut self, _rule: &RuleCheck<'_>) {}
}

/// One for each limit of a request.
pub type Outcomes = SmallVec<[Outcome; 4]>;

impl Answers for Outcomes {
    #[inline(always)]
    fn limit(&mut self, _: &RowId, _: &CompiledCharge, outcome: &Outcome, _: bool) {
        self.push(*outcome);
    }
}

impl<'a> RuleCheck<'a> {
    /// Asks for `charges` under the rule and key of `row`.
    #[inline(always)]
    pub fn new(row: RowId, charges: &'a [CompiledCharge], ban: Micros) -> Self {
        Self { charges, ban, banned_for: 0, approximate: false, address: Address { row, hash: 0 }, lock: 0 }
    }
}

impl MemoryStore {
    /// Decides as [`Store::decide`](crate::Store::decide) does, with the request's `own` cost for the charges that
    /// [take it](CompiledCharge::cost_with). Returns whether the request is admitted, and how many keys were evicted.
    ///
    /// It is compiled into its caller, so that the answers are written where they are read.
    #[inline(always)]
    pub fn decide_rules(
        &self,
        mode: &Mode,
        own: u64,
        rules: &mut [RuleCheck<'_>],
        answers: &mut impl Answers,
    ) -> (bool, u64) {
        let (table, now, mut request) = (self.table(), self.now_after_sweep(), Request::new(mode));
        if let [rule] = rules {
            let address = Address::new(table, rule.address.row);
            let mut shard = table.lock(table.shard_of(address.hash));
            let mut pass = Pass::new(self, mode, own, address, now);
            request.judge(&mut pass, &mut shard, rule, 0);
            request.charge(&mut pass, &mut shard, rule, 0, answers);
            return (request.admitted, pass.evicted);
        }
        let (mut pass, mut locks) = (Pass::new(self, mode, own, Address::default(), now), SmallVec::new());
        self.lock_all(rules, &mut locks);
        let shards = &mut locks[..];
        for (index, rule) in rules.iter_mut().enumerate() {
            pass.address = rule.address;
            request.judge(&mut pass, &mut shards[rule.lock], rule, index);
            rule.approximate = take(&mut pass.approximate);
        }
        for (index, rule) in rules.iter_mut().enumerate() {
            (pass.address, pass.approximate) = (rule.address, rule.approximate);
            request.charge(&mut pass, &mut shards[rule.lock], rule, index, answers);
        }
        (request.admitted, pass.evicted)
    }

    /// As [`decide_rules`](Self::decide_rules), for charges whose costs are set. It appends their `outcomes`.
    #[inline(never)]
    pub fn decide_outcomes(
        &self,
        mode: &Mode,
        rules: &mut [RuleCheck<'_>],
        outcomes: &mut Outcomes,
    ) -> (bool, u64) {
        self.decide_rules(mode, 0, rules, outcomes)
    }

    /// Locks in rising order, so that overlapping requests cannot deadlock.
    #[inline(always)]
    fn lock_all<'a>(&'a self, rules: &mut [RuleCheck<'_>], locks: &mut SmallVec<[SpinGuard<'a, Shard>; 8]>) {
        let (table, mut next) = (self.table(), usize::MAX);
        for RuleCheck { address, .. } in &mut *rules {
            address.hash = table.hash(&address.row);
            let own = table.shard_of(address.hash);
            next = select_unpredictable(own < next, own, next);
        }
        while next != usize::MAX {
            let (shard, index) = (replace(&mut next, usize::MAX), locks.len());
            locks.push(table.lock(shard));
            // Which shard is lower is a toss-up, so this is written with no branches.
            for RuleCheck { address, lock, .. } in &mut *rules {
                let own = table.shard_of(address.hash);
                *lock = select_unpredictable(own == shard, index, *lock);
                next = select_unpredictable((own > shard) & (own < next), own, next);
            }
        }
    }
}

/// Charges all limits of a request or none. All but the first are judged beforehand, so the first has the last word,
/// and nothing is ever undone.
struct Request {
    admitted: bool,
    /// What the next limit does, if the request is admitted so far.
    step: Step,
    /// The rule and limit that did not fit when judged. That stands, even if the clock is read again and it fits by then.
    objection: Option<(usize, u64, Fit)>,
}

impl Request {
    #[inline(always)]
    fn new(mode: &Mode) -> Self {
        let step = if matches!(mode, Mode::Denied) { Step::Report } else { Step::TakeIfFits };
        Self { admitted: true, step, objection: None }
    }

    /// Looks for a ban on the rule at `index`, and judges its limits until one does not fit.
    #[inline(always)]
    fn judge(&mut self, pass: &mut Pass<'_>, shard: &mut Shard, rule: &mut RuleCheck<'_>, index: usize) {
        rule.banned_for = pass.banned_for(shard, 0);
        self.admitted &= rule.banned_for == 0;
        let mut charges = rule.charges.get(usize::from(index == 0)..).unwrap_or_default().iter();
        while self.admitted
            && let Some(charge) = charges.next()
        {
            let fit = pass.check(shard, charge, Step::Judge).fit;
            if fit != Fit::Now {
                (self.admitted, self.objection) = (false, Some((index, charge.fingerprint(), fit)));
            }
        }
    }

    /// Answers the limits of the rule at `index`, and takes their costs if the request is admitted, or else starts its ban.
    #[inline(always)]
    fn charge(
        &mut self,
        pass: &mut Pass<'_>,
        shard: &mut Shard,
        rule: &mut RuleCheck<'_>,
        index: usize,
        answers: &mut impl Answers,
    ) {
        let mut must_wait = false;
        for charge in rule.charges {
            let outcome = pass.check(shard, charge, if self.admitted { self.step } else { Step::Report });
            if self.admitted && outcome.fit == Fit::Now {
                self.step = if self.step == Step::Report { Step::Report } else { Step::Take };
                answers.limit(&pass.address.row, charge, &pass.outcome, true);
                continue;
            }
            if let Some((.., fit)) = self.objection.filter(|it| (it.0, it.1) == (index, charge.fingerprint()))
            {
                outcome.fit = fit;
            }
            (self.admitted, must_wait) = (false, must_wait || matches!(outcome.fit, Fit::After(_)));
            answers.limit(&pass.address.row, charge, &pass.outcome, false);
        }
        if must_wait
            && rule.ban > 0
            && rule.banned_for == 0
            && !pass.approximate
            && pass.stores
            && answers.may_ban()
        {
            rule.banned_for = pass.banned_for(shard, rule.ban);
        }
        rule.approximate = pass.approximate;
        answers.rule(rule);
    }
}
