//! The laws that a plug-in algorithm must keep.

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::wording::span;
use crate::algorithm::{Fit, Meter, Standing};
use crate::amendment::Refund;
use crate::limit::Limit;
use crate::plugin::{Persist, Plugin};
use crate::quota::{MAX_COUNT, Quota};
use crate::request::Receipt;
use crate::time::{CENTURY, DAY, Micros};

const TIMELINES: u64 = 200;
const LONGEST: u64 = 60;

/// The law that was broken, and how.
type LawResult = Result<(), String>;

/// Holds a plug-in algorithm to its laws, on generated timelines under a limit of `count` in each `period`.
/// `unused` is the state of a key that has used nothing, with the arguments to test.
///
/// | Law | Means |
/// |---|---|
/// | A denial charges nothing | Asking changes neither the state's bytes nor its next answers. |
/// | `retry_after` is exact | A cost fits when its wait ends, and not a microsecond earlier. Every cost within the count fits in the end. |
/// | `remaining` is exact | That cost fits, and one more does not. |
/// | A charge counts | It leaves state behind, and giving it back leaves no more than there was before. |
/// | A refund is whole | Giving back all or part of a charge that fitted, at once, leaves what charging only the rest would. |
/// | State survives its bytes | Restored state gives the same answers, then and later. |
/// | Expired state is the same as none | Once its `ttl` has passed it answers as `unused` does, also after a charge. |
///
/// The timelines have debt, refunds and changes of the count, as settlements, tiers and failover bring.
/// `THROTTLEX_SEED` picks others.
///
/// # Panics
///
/// With the law that is broken and the calls that break it, or if the limit is not valid.
#[track_caller]
pub fn check_algorithm<M: Meter + Persist>(unused: M, count: u64, period: Duration) {
    let quota = |count| Plugin::new("testkit").and_then(|plugin| Limit::using(plugin, count, period).quota());
    let counts = [count, count.div_ceil(3), count.saturating_mul(2).min(MAX_COUNT)];
    let quotas = counts.map(|count| quota(count.max(1)).unwrap_or_else(|error| panic!("{error}")));
    let seed = super::kit::seed_from_environment();
    // Short timelines come first, so that a report is short.
    for case in 0..TIMELINES {
        let mut random = fastrand::Rng::with_seed(seed.wrapping_mul(TIMELINES).wrapping_add(case));
        let start = random.u64(11_000 * DAY..20_000 * DAY);
        let (state, charges, calls) = (unused.clone(), Vec::new(), String::new());
        let mut run = LawCheck {
            unused: &unused,
            state,
            quota: quotas[0],
            start,
            now: start,
            expires: 0,
            charges,
            calls,
        };
        let play = || (0..=case * LONGEST / TIMELINES).try_for_each(|_| run.step(&mut random, &quotas));
        if let Err(law) =
            catch_unwind(AssertUnwindSafe(play)).unwrap_or_else(|_| Err("it must not panic.".into()))
        {
            panic!(
                "The algorithm breaks a law: {law}\n\n{}\nTime counts from {start} microseconds after the Unix epoch. \
                 Repeat with THROTTLEX_SEED={seed}.",
                run.calls
            );
        }
    }
}

struct LawCheck<'a, M> {
    unused: &'a M,
    state: M,
    quota: Quota,
    start: Micros,
    now: Micros,
    expires: Micros,
    /// Those that can still be given back.
    charges: Vec<Refund>,
    /// What has happened, for the report.
    calls: String,
}

impl<M: Meter + Persist> LawCheck<'_, M> {
    fn step(&mut self, random: &mut fastrand::Rng, quotas: &[Quota; 3]) -> LawResult {
        let (period, left) = (self.quota.period(), self.expires.saturating_sub(self.now));
        let gaps = [0, 0, 0, 1, period / 8, period / 8, period, left / 2];
        let gap = gaps[random.usize(..gaps.len())];
        self.now += if random.u8(..16) == 0 { left } else { random.u64(..=gap) };
        if self.expires <= self.now {
            (self.state, self.charges) = (self.unused.clone(), Vec::new());
        }
        let count = self.quota.count();
        let most = [1, count.div_ceil(8), count.div_ceil(2), count][random.usize(..4)];
        let cost = random.u64(1..=most);
        match random.u8(..16) {
            0 => {
                self.quota = quotas[random.usize(..quotas.len())];
                self.note(format!("the count becomes {}", self.quota.count()));
            }
            1 => {
                self.note(format!("settle {cost} more"));
                self.add(cost)?;
            }
            2 | 3 if !self.charges.is_empty() => {
                let charge = self.charges.swap_remove(random.usize(..self.charges.len()));
                let refund = Refund { amount: random.u64(1..=charge.charged), ..charge };
                self.note(format!(
                    "give back {} from {}",
                    refund.amount,
                    span(refund.receipt.at - self.start)
                ));
                self.state.give_back(&self.quota, self.now, &refund);
            }
            _ => self.check(cost)?,
        }
        self.expires = self.now + self.state.ttl(&self.quota, self.now).min(CENTURY);
        self.remaining_is_exact()?;
        self.survives_its_bytes()?;
        self.expired_is_none()
    }

    fn check(&mut self, cost: u64) -> LawResult {
        self.note(format!("check {cost}"));
        let (bytes, fit) = (self.state.to_bytes(), self.fit(self.now, cost));
        self.state.standing(&self.quota, self.now);
        if self.state.to_bytes() != bytes || self.fit(self.now, cost) != fit {
            return Err("a denial charges nothing. Asking has changed the state.".into());
        }
        match fit {
            Fit::Now => self.add(cost),
            Fit::After(wait @ 1..=CENTURY) => {
                let answers = [wait / 2, wait - 1, wait].map(|later| self.fit(self.now + later, cost));
                if answers == [Fit::After(wait - wait / 2), Fit::After(1), Fit::Now] {
                    return Ok(());
                }
                let [half, before, then] = answers;
                Err(format!(
                    "`retry_after` is exact. It gave {fit:?}, and then {half:?} half way, {before:?} a microsecond \
                     before the end, and {then:?} at the end."
                ))
            }
            _ => Err(format!("`retry_after` is exact. It gave {fit:?} for a cost within the count.")),
        }
    }

    fn add(&mut self, cost: u64) -> LawResult {
        let (quota, now) = (self.quota, self.now);
        let uncharged = self.state.clone();
        let remaining = |state: &M| state.standing(&quota, now).remaining;
        let before = remaining(&uncharged);
        self.state.add(&quota, now, cost);
        if self.state.ttl(&quota, now) == 0 {
            return Err("a charge counts. Its `ttl` is 0, so it is forgotten at once.".into());
        }
        let refund = Refund {
            quota,
            cost_name: None,
            receipt: Receipt { epoch: 1, at: now },
            charged: cost,
            amount: cost,
        };
        self.charges.push(refund);
        for kept in [0, cost / 2] {
            let (mut refunded, mut expected) = (self.state.clone(), uncharged.clone());
            refunded.give_back(&quota, now, &Refund { amount: cost - kept, ..refund });
            if kept > 0 {
                expected.add(&quota, now, kept);
            }
            let (after, expected) = (remaining(&refunded), remaining(&expected));
            if after > before {
                return Err(format!(
                    "a charge counts. {before} remained before it, and {after} once it is given back."
                ));
            }
            // A charge past the limit may have been cut short, as debt is bounded.
            if cost <= before && after != expected {
                return Err(format!(
                    "a refund is whole. Giving back {} of it at once leaves {after}, not {expected}.",
                    cost - kept
                ));
            }
        }
        Ok(())
    }

    fn remaining_is_exact(&self) -> LawResult {
        let (count, remaining) = (self.quota.count(), self.state.standing(&self.quota, self.now).remaining);
        let fits = |cost| cost <= count && self.fit(self.now, cost) == Fit::Now;
        if (remaining == 0 || fits(remaining)) && !fits(remaining.saturating_add(1)) {
            return Ok(());
        }
        Err(format!("`remaining` is exact. It is {remaining}, which is not the largest cost that fits."))
    }

    fn survives_its_bytes(&self) -> LawResult {
        let Some(restored) = self.unused.restore(M::VERSION, &self.state.to_bytes()) else {
            return Err("state survives its bytes. `restore` refused what `to_bytes` gave.".into());
        };
        let times = [self.now, self.now.midpoint(self.expires), self.now.max(self.expires - 1)];
        let compared = times.into_iter().try_for_each(|time| self.compare(&restored, time));
        compared.map_err(|difference| format!("state survives its bytes. {difference} once restored."))
    }

    fn expired_is_none(&self) -> LawResult {
        let times = [self.expires, self.expires + self.quota.period() / 2];
        let compared = times.into_iter().try_for_each(|time| self.compare(self.unused, time));
        compared.map_err(|difference| format!("expired state is the same as none. {difference} with none."))
    }

    /// Whether `other` gives the state's answers at `time`, before and after a charge.
    fn compare(&self, other: &M, time: Micros) -> LawResult {
        let answers = |state: &M| -> [(Standing, Fit); 2] {
            let mut charged = state.clone();
            charged.add(&self.quota, time, 1);
            [state, &charged]
                .map(|it| (it.standing(&self.quota, time), it.fit(&self.quota, time, self.quota.count())))
        };
        let pairs = ["", " and after a charge of 1"]
            .into_iter()
            .zip(answers(&self.state).into_iter().zip(answers(other)));
        match pairs.into_iter().find(|(_, (own, others))| own != others) {
            Some((charged, (own, others))) => {
                Err(format!("At {}{charged} it gives {own:?}, and {others:?}", span(time - self.start)))
            }
            None => Ok(()),
        }
    }

    /// As a store would answer, which forgets expired state.
    fn fit(&self, time: Micros, cost: u64) -> Fit {
        if self.expires <= time { self.unused } else { &self.state }.fit(&self.quota, time, cost)
    }

    fn note(&mut self, call: String) {
        let _infallible = writeln!(self.calls, "{:>14}  {call}", span(self.now - self.start));
    }
}
