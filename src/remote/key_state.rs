//! What this process knows of one key in a remote store, and what it owes for it.

use std::time::Duration;

use smallvec::SmallVec;
use throttlex_core::table::{Entry, RowId, RuleId};
use throttlex_core::time::{DAY, MAX_CLOCK_SKEW, SECOND};
use throttlex_core::{
    Algorithm, Charge, Fit, KeyBytes, Limit, LimitCheck, MAX_PERIOD, Micros, Name, Outcome, Quota, Receipt,
    Scope, Standing,
};

use super::Fleet;
use super::estimate::Estimate;

pub(super) struct KeyState {
    pub(super) row: RowId,
    pub(super) banned_until: Micros,
    /// When the call was sent that gave the answers.
    asked: Micros,
    /// One for each rate limit of which something was used.
    pub(super) answers: SmallVec<[LastAnswer; 1]>,
    /// Only a key that was admitted in an outage has one.
    pub(super) debt: Option<Box<Debt>>,
}

/// The store's last answer for one limit, plus what the fleet may have admitted since: each of this process's
/// admissions counts once for every process.
pub(super) struct LastAnswer {
    limit: LimitId,
    /// The part of the limit that was used, out of [`FULL`].
    fullness: u32,
    estimate: Estimate,
}

/// What an outage has admitted of a key.
pub(super) struct Debt {
    pub(super) scope: Scope,
    pub(super) key: KeyBytes,
    /// The fleet as it was at the last admission.
    pub(super) fleet: Fleet,
    /// When the last admission stops counting.
    pub(super) expires: Micros,
    /// Until when its share decides, even if the store answers.
    pub(super) stays_local_until: Micros,
    pub(super) lines: SmallVec<[DebtLine; 1]>,
}

/// One rate limit's part of a [`Debt`].
pub(super) struct DebtLine {
    /// Its cost is what the store has not been charged.
    pub(super) owed: Charge,
    /// The last payment, as far as it has not been refunded.
    pub(super) paid: (Receipt, u64),
    /// What is used of the limit's [`pace`].
    paced: Estimate,
}

/// A hash of what tells a limit's state from that of the rule's others: its algorithm, period and cost name.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LimitId(u32);

const FULL: u32 = 1 << 16;

impl KeyState {
    pub(super) fn new(row: RowId) -> Self {
        Self { row, banned_until: 0, asked: 0, answers: SmallVec::new(), debt: None }
    }

    /// Takes in the store's answer to a call that was sent at `asked`, unless it has that of a later call.
    #[inline]
    pub(super) fn remember(
        &mut self,
        checks: &[LimitCheck],
        peeked: bool,
        banned_for: Micros,
        asked: Micros,
        now: Micros,
    ) {
        if (1..MAX_CLOCK_SKEW).contains(&self.asked.wrapping_sub(asked)) {
            return;
        }
        (self.asked, self.banned_until) =
            (asked, if banned_for > 0 { now.saturating_add(banned_for) } else { 0 });
        for LimitCheck { charge, outcome, .. } in checks {
            let Charge { quota, cost_name, .. } = &**charge;
            let (limit, mut estimate) =
                (LimitId::new(quota, *cost_name), Estimate::new(quota, outcome.standing, now));
            if peeked {
                // A peek answers as if it had charged.
                estimate.add(quota, -(outcome.taken as i64), now);
            }
            let left = outcome.standing.remaining as f32 / quota.capacity().max(1) as f32;
            let answer = LastAnswer { limit, fullness: ((1.0 - left) * FULL as f32) as u32, estimate };
            match self.answers.iter_mut().find(|known| known.limit == limit) {
                Some(known) => *known = answer,
                None if estimate.resets_at > now => self.answers.push(answer),
                None => {}
            }
        }
    }

    /// The estimate of a limit, for as long as any of it is used.
    #[inline]
    pub(super) fn estimate(&mut self, charge: &Charge, now: Micros) -> Option<&mut Estimate> {
        let mut live = self.answers.iter_mut().filter(|answer| now < answer.estimate.resets_at);
        let answer = live.find(|answer| answer.limit == LimitId::new(&charge.quota, charge.cost_name))?;
        Some(&mut answer.estimate)
    }

    /// How a charge fits what the store had left and, in a fleet of unknown size, the [`pace`].
    #[inline]
    pub(super) fn judge(&mut self, charge: &Charge, fleet: Fleet, now: Micros, outcome: &mut Outcome) {
        (outcome.fit, outcome.standing) = (Fit::Now, Standing { remaining: u64::MAX, reset_after: 0 });
        if let Some(estimate) =
            self.estimate(charge, now).filter(|estimate| estimate.used(&charge.quota, now) > 0)
        {
            let (fit, remaining) =
                estimate.judge(&charge.quota, charge.cost.saturating_mul(fleet.nodes), now);
            outcome.fit = fit;
            outcome.standing =
                Standing { remaining: remaining / fleet.nodes, reset_after: estimate.resets_at - now };
        }
        if let Some(pace) = pace(&charge.quota, fleet) {
            let line = self.debt.as_ref().and_then(|debt| debt.lines.iter().find(|line| line.is_for(charge)));
            let (fit, remaining) =
                line.map(|line| line.paced).unwrap_or_default().judge(&pace, charge.cost, now);
            outcome.fit = stricter(outcome.fit, if charge.cost > pace.capacity() { Fit::Never } else { fit });
            outcome.standing.remaining = outcome.standing.remaining.min(remaining);
        }
    }

    /// Counts `amount` of a rate limit as admitted, or as given back if it is negative. It has a debt by now, and
    /// this gives the limit's line of it.
    #[inline]
    pub(super) fn add(&mut self, charge: &Charge, amount: i64, now: Micros) -> Option<&mut DebtLine> {
        let fleet = self.debt.as_ref()?.fleet;
        if let Some(estimate) = self.estimate(charge, now) {
            estimate.add(
                &charge.quota,
                amount.saturating_mul(fleet.nodes.try_into().unwrap_or(i64::MAX)),
                now,
            );
        }
        let debt = self.debt.as_mut()?;
        let index = debt.lines.iter().position(|line| line.is_for(charge)).unwrap_or_else(|| {
            let owed = Charge { cost: 0, up_to: 0, ..*charge };
            debt.lines.push(DebtLine { owed, paid: Default::default(), paced: Estimate::default() });
            debt.lines.len() - 1
        });
        let line = &mut debt.lines[index];
        if let Some(pace) = pace(&charge.quota, fleet) {
            line.paced.add(&pace, amount, now);
            debt.expires = debt.expires.max(line.paced.resets_at);
        }
        Some(line)
    }
}

impl Debt {
    #[cold]
    pub(super) fn new(scope: Scope, key: KeyBytes, fleet: Fleet) -> Box<Self> {
        Box::new(Self { scope, key, fleet, expires: 0, stays_local_until: 0, lines: SmallVec::new() })
    }

    /// Whether the write-back still has to see to it.
    pub(super) fn is_open(&self, now: Micros) -> bool {
        now < self.stays_local_until || self.lines.iter().any(|line| line.owed.cost > 0)
    }
}

impl DebtLine {
    #[inline]
    pub(super) fn is_for(&self, charge: &Charge) -> bool {
        self.owed.quota.same_shape(&charge.quota) && self.owed.cost_name == charge.cost_name
    }
}

impl LimitId {
    #[inline]
    fn new(quota: &Quota, cost_name: Option<Name>) -> Self {
        const HASHER: ahash::RandomState = ahash::RandomState::with_seeds(1, 2, 3, 4);
        Self(HASHER.hash_one((quota.period(), quota.algorithm() as u8, cost_name)) as u32)
    }
}

impl Entry for KeyState {
    type Shared = ();

    #[inline]
    fn key(&self, (): &()) -> [u64; 2] {
        self.row.key
    }

    fn rule(&self, (): &()) -> RuleId {
        self.row.rule
    }

    #[inline]
    fn heap_bytes(&self, (): &()) -> usize {
        spilled_bytes(&self.answers)
            + self.debt.as_ref().map_or(0, |debt| size_of::<Debt>() + spilled_bytes(&debt.lines))
    }

    /// A key that is well within its limit has nothing in use most of the time, so it is kept for a while longer.
    fn is_idle(&self, (): &(), now: Micros) -> bool {
        let ends = self.answers.iter().map(|answer| answer.estimate.resets_at);
        let debt_ends = self.debt.as_ref().map_or(0, |debt| debt.expires);
        ends.fold(self.banned_until.max(debt_ends).max(self.asked + SECOND), Micros::max) <= now
    }

    /// Bans go last, and before them the keys that have used or owe most of a limit.
    fn eviction_priority(&self, (): &(), now: Micros) -> Option<u64> {
        if now < self.banned_until {
            return Some(u64::MAX);
        }
        let lines = self.debt.iter().flat_map(|debt| &debt.lines);
        let owed = lines.map(|line| line.owed.cost as f32 / line.owed.quota.capacity().max(1) as f32);
        let live = self.answers.iter().filter(|answer| now < answer.estimate.resets_at);
        let parts = live.map(|answer| answer.fullness).chain(owed.map(|part| (part * FULL as f32) as u32));
        Some(parts.max().unwrap_or(0).into())
    }
}

/// The answer of two limits that a cost must both fit.
#[inline]
pub(super) fn stricter(one: Fit, other: Fit) -> Fit {
    match (one, other) {
        (Fit::Now, fit) | (fit, Fit::Now) => fit,
        (Fit::After(one), Fit::After(other)) => Fit::After(one.max(other)),
        _ => Fit::Never,
    }
}

/// A rate limit's period, with a month at its longest.
pub(super) fn span(quota: &Quota) -> Micros {
    if quota.period() == 0 { 31 * DAY } else { quota.period().min(MAX_PERIOD) }
}

/// What else bounds a process that does not know how many others there are: a tenth of the limit at once, and
/// the rest at the limit's own rate. Slots have no rate, and a leaky bucket has no burst to cut.
#[inline]
fn pace(quota: &Quota, fleet: Fleet) -> Option<Quota> {
    if fleet.is_counted || matches!(quota.algorithm(), Algorithm::Concurrent | Algorithm::Leaky) {
        return None;
    }
    let period = Duration::from_micros(span(quota));
    Limit::bucket(quota.count(), period).burst((quota.capacity() / 10).max(1)).quota().ok()
}

#[inline]
fn spilled_bytes<T>(list: &SmallVec<[T; 1]>) -> usize {
    if list.spilled() { list.capacity() * size_of::<T>() } else { 0 }
}
