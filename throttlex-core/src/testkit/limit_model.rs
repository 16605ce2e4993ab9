//! The model of one limit of one key. It keeps every admission, and adds them up for every question.

use crate::limit::Algorithm;
use crate::name::Name;
use crate::quota::Quota;
use crate::request::Ticket;
use crate::time::{DAY, Micros, SECOND};

/// How far state may lie ahead of the clock before it is moved to the present.
pub(super) const TOLERATED_STEP: Micros = 10 * SECOND;
const MAX_DEBT: u128 = 4_000_000_000_000_000;
const LONGEST_DRAIN: u128 = 36_525 * DAY as u128;

/// A sliding window above 1,000 may remember admissions a little longer, and a bucket that remembers its past
/// levels gives back more. So questions have two answers.
#[derive(Clone, Copy)]
pub(super) enum Retention {
    Shortest,
    Longest,
}

#[derive(Clone)]
pub(super) struct LimitModel {
    pub(super) algorithm: Algorithm,
    period: Micros,
    cost_name: Option<Name>,
    /// While the clock reads less than this, time stands still.
    changed: Micros,
    admissions: Vec<ModelCharge>,
    /// What a bucket held at `changed`, in parts of which `period` make one unit of cost.
    level: u128,
    /// The parts that leave a bucket each microsecond.
    rate: u128,
    /// The highest rate since the first admission that can be given back.
    fastest: u128,
    /// How much more the last refund may have taken from `level`, by a store that remembers past levels.
    pub(super) leeway: u128,
    /// Whether some debt was forgiven, after which the effect of a refund is unspecified.
    pub(super) capped: bool,
}

#[derive(Clone)]
struct ModelCharge {
    ticket: Option<Ticket>,
    made: Micros,
    ends: Micros,
    /// How much longer it may be remembered.
    slack: Micros,
    cost: u64,
    /// The lowest that a bucket has been since.
    lowest: u128,
}

impl LimitModel {
    pub(super) fn new(quota: &Quota, cost_name: Option<Name>) -> Self {
        Self {
            algorithm: quota.algorithm(),
            period: quota.period(),
            cost_name,
            changed: 0,
            admissions: Vec::new(),
            level: 0,
            rate: quota.count().into(),
            fastest: 0,
            leeway: 0,
            capped: false,
        }
    }

    pub(super) fn is_for(&self, quota: &Quota, cost_name: Option<Name>) -> bool {
        (self.algorithm, self.period, self.cost_name) == (quota.algorithm(), quota.period(), cost_name)
    }

    /// How long until `cost`, which is within the capacity, passes.
    pub(super) fn wait(&self, quota: &Quota, cost: u64, now: Micros, retention: Retention) -> Micros {
        let may_be_used = if self.algorithm == Algorithm::Leaky { 0 } else { quota.capacity() - cost };
        self.time_until(may_be_used, now, retention)
    }

    pub(super) fn remaining(&self, quota: &Quota, now: Micros, retention: Retention) -> u64 {
        match self.used(now, retention) {
            1.. if self.algorithm == Algorithm::Leaky => 0,
            used => quota.capacity().saturating_sub(used),
        }
    }

    /// How long until no more than `most` is in use.
    pub(super) fn time_until(&self, most: u64, now: Micros, retention: Retention) -> Micros {
        let mut used = self.used(now, retention);
        if used <= most {
            return 0;
        }
        if self.drains() {
            let excess = self.level - self.leeway_in(retention) - u128::from(most) * u128::from(self.period);
            return self.changed + excess.div_ceil(self.rate) as Micros - now;
        }
        let mut live: Vec<_> = self.live(now, retention).collect();
        live.sort_unstable();
        let last_to_go = live.into_iter().find(|(_, cost)| {
            used -= cost;
            used <= most
        });
        last_to_go.map_or(0, |(end, _)| end - now)
    }

    /// The moments after `now` at which something runs out.
    pub(super) fn ends(&self, now: Micros) -> Vec<Micros> {
        if self.drains() {
            let wait = self.time_until(0, now, Retention::Shortest);
            return Vec::from_iter((wait > 0).then_some(now + wait));
        }
        self.live(now, Retention::Shortest).map(|(end, _)| end).collect()
    }

    /// Whether stores may differ in what they make of it if the clock goes back from `now`.
    pub(super) fn step_back_is_unspecified(&self, now: Micros) -> bool {
        if self.drains() {
            return self.level_at(now) == 0;
        }
        self.admissions.iter().any(|admission| admission.ends <= now || admission.slack > 0)
    }

    /// Whether stores may differ in how much of a debt of `cost` they forgive.
    pub(super) fn debt_is_unspecified(&self, cost: u64, now: Micros) -> bool {
        let most = self.used(now, Retention::Longest);
        u128::from(most + cost) > MAX_DEBT && most != self.used(now, Retention::Shortest)
    }

    pub(super) fn is_empty(&self) -> bool {
        if self.drains() { self.level == 0 } else { self.admissions.is_empty() }
    }

    /// State that is far ahead of the clock moves to the present, and its receipts lapse. A fixed window's moves to
    /// the next boundary instead if it would otherwise end early, and stays if it is already there.
    pub(super) fn follow_clock(&mut self, now: Micros) {
        if self.changed <= now + TOLERATED_STEP {
            return;
        }
        let mut present = now;
        if self.algorithm == Algorithm::Fixed && !self.is_empty() {
            let boundary = window_end(self.period, now);
            if self.changed == boundary {
                return;
            }
            if window_end(self.period, self.changed) - (self.changed - now) > boundary {
                present = boundary;
            }
        }
        for admission in &mut self.admissions {
            admission.ends = match self.algorithm {
                Algorithm::Fixed => window_end(self.period, present),
                _ if admission.ends == Micros::MAX => Micros::MAX,
                _ => admission.ends - (self.changed - now),
            };
            admission.ticket.take_if(|_| self.algorithm != Algorithm::Concurrent);
        }
        (self.changed, self.fastest) = (present, 0);
    }

    /// A bucket drains at the last count above 0 that a request gave it.
    pub(super) fn apply_quota(&mut self, quota: &Quota, now: Micros) {
        self.follow_clock(now);
        let rate = u128::from(quota.count());
        if self.level_at(now) > 0 && rate > 0 && rate != self.rate {
            self.drain(now);
            self.rate = rate;
            if self.fastest > 0 {
                self.fastest = self.fastest.max(rate);
            }
            self.forgive();
        }
    }

    pub(super) fn charge(
        &mut self,
        quota: &Quota,
        mut cost: u64,
        now: Micros,
        ticket: Option<Ticket>,
        ttl: Option<Micros>,
    ) {
        if self.drains() && self.level_at(now) == 0 {
            *self = Self::new(quota, self.cost_name);
        }
        self.drain(now);
        let made = self.changed;
        self.admissions.retain(|admission| admission.ends.saturating_add(admission.slack) > made);
        if self.drains() {
            self.level += u128::from(cost) * u128::from(self.period);
            self.forgive();
            if ticket.is_some() {
                self.fastest = self.fastest.max(self.rate);
            }
        } else {
            let room = (MAX_DEBT as u64).saturating_sub(self.used(made, Retention::Shortest));
            self.capped |= cost > room;
            cost = cost.min(room);
        }
        let ends = match self.algorithm {
            Algorithm::Sliding => made + self.period,
            Algorithm::Fixed => window_end(self.period, made),
            _ => ttl.filter(|_| !self.drains()).map_or(Micros::MAX, |ttl| made + ttl),
        };
        if cost > 0 {
            self.admissions.push(ModelCharge { ticket, made, ends, slack: 0, cost, lowest: u128::MAX });
        }
        if self.algorithm == Algorithm::Sliding && (quota.count() > 1_000 || self.admissions.len() > 1_001) {
            self.admissions.iter_mut().for_each(|admission| admission.slack = self.period / 1_000);
        }
    }

    pub(super) fn give_back(&mut self, ticket: Ticket, amount: u64, now: Micros) {
        self.follow_clock(now);
        let Some(index) = self.find(ticket, now) else { return };
        let ModelCharge { made, cost, .. } = self.admissions[index];
        if self.level_at(now) > 0 {
            self.drain(now);
            let drained = u128::from(self.changed - made) * self.fastest;
            let undrained = (u128::from(cost) * u128::from(self.period)).saturating_sub(drained);
            let asked = u128::from(amount) * u128::from(self.period);
            let (least, most) =
                (asked.min(undrained), asked.min(self.admissions[index].lowest).min(self.level));
            (self.level, self.leeway) = (self.level - least, most.saturating_sub(least));
        }
        self.admissions[index].cost -= amount;
        self.admissions.retain(|admission| admission.cost > 0);
    }

    pub(super) fn release(&mut self, ticket: Ticket) {
        self.admissions.retain(|slot| slot.ticket != Some(ticket));
    }

    pub(super) fn renew(&mut self, ticket: Ticket, ttl: Micros, now: Micros) {
        self.follow_clock(now);
        if let Some(index) = self.find(ticket, now) {
            self.changed = self.changed.max(now);
            self.admissions[index].ends = self.changed + ttl;
        }
    }

    fn drains(&self) -> bool {
        matches!(self.algorithm, Algorithm::Bucket | Algorithm::Leaky)
    }

    fn find(&self, ticket: Ticket, now: Micros) -> Option<usize> {
        self.admissions.iter().position(|admission| admission.ticket == Some(ticket) && admission.ends > now)
    }

    /// Rounded up.
    fn used(&self, now: Micros, retention: Retention) -> u64 {
        if self.drains() {
            return self.level_at(now).saturating_sub(self.leeway_in(retention)).div_ceil(self.period.into())
                as u64;
        }
        self.live(now, retention).map(|(_, cost)| cost).sum()
    }

    /// The end and the cost of each admission that still counts.
    fn live(&self, now: Micros, retention: Retention) -> impl Iterator<Item = (Micros, u64)> {
        self.admissions.iter().filter_map(move |admission| {
            let end = match retention {
                Retention::Shortest => admission.ends,
                Retention::Longest => admission.ends + admission.slack,
            };
            (end > now).then_some((end, admission.cost))
        })
    }

    fn level_at(&self, now: Micros) -> u128 {
        self.level.saturating_sub(u128::from(now.saturating_sub(self.changed)) * self.rate)
    }

    fn drain(&mut self, now: Micros) {
        (self.level, self.changed) = (self.level_at(now), self.changed.max(now));
        self.admissions.iter_mut().for_each(|admission| admission.lowest = admission.lowest.min(self.level));
    }

    /// The exact answer is that of a bucket which remembers no past levels, and the other that of one with them all.
    fn leeway_in(&self, retention: Retention) -> u128 {
        if matches!(retention, Retention::Longest) { self.leeway } else { 0 }
    }

    fn forgive(&mut self) {
        let most = (MAX_DEBT * u128::from(self.period)).min(LONGEST_DRAIN * self.rate);
        self.capped |= self.level > most;
        self.level = self.level.min(most);
    }
}

/// The first boundary after `time`. A period of 0 is the calendar month.
fn window_end(period: Micros, time: Micros) -> Micros {
    if period > 0 {
        let origin = i128::from(if period.is_multiple_of(7 * DAY) { 4 * DAY } else { 0 });
        let windows = (i128::from(time) - origin).div_euclid(period.into()) + 1;
        return (origin + windows * i128::from(period)) as Micros;
    }
    let (mut end, mut months) = (0, 0);
    while end <= time {
        let year = 1970 + months / 12;
        end += DAY
            * match months % 12 + 1 {
                2 if year % 400 == 0 || (year % 4 == 0 && year % 100 != 0) => 29,
                2 => 28,
                4 | 6 | 9 | 11 => 30,
                _ => 31,
            };
        months += 1;
    }
    end
}
