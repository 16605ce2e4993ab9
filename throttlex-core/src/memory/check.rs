//! Judging and charging one limit of one key, as far as its entry can take that as it lies.

use super::entry::{Entry, Shard, Shared};
use super::packed::{Held, OPEN, sole_receipt};
use super::pass::{Pass, Step};
use super::unpacked::{Body, Unpacked};
use crate::algorithm::calendar::span_end;
use crate::algorithm::{Divide, Fit, Level, Meter, Standing, Usage, Width, WindowNow};
use crate::divisor::Divisor;
use crate::limit::Algorithm;
use crate::limit_check::CompiledCharge;
use crate::quota::MONTH;
use crate::request::{Charge, Mode, Outcome, Receipt};
use crate::tally::Tally;
use crate::time::Micros;

/// What a check needs of a limit, worked out when that is compiled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Checker {
    /// Each algorithm has a small function of its own. That is quicker than one for all, even one that is inlined.
    check: CheckKey,
    count: Divisor,
    period: Divisor,
}

/// Takes a limit through the pass's step, and leaves the outcome in the pass.
type CheckKey = fn(&mut Pass<'_>, &mut Shard, &CompiledCharge);

/// Does so on an entry as it lies. `None` if that is not enough, and the entry is unchanged.
pub(super) type CheckEntry = fn(&mut Pass<'_>, Found<'_>, &CompiledCharge) -> Option<()>;

/// An entry, and what it has in common with the others of its shard.
pub(super) type Found<'s> = (&'s mut Entry, &'s mut Shared);

impl Checker {
    pub(crate) fn new(Charge { quota, up_to, .. }: &Charge) -> Self {
        macro_rules! by {
            ($check_entry:expr) => {
                |pass, shard, charge| check_key(pass, shard, charge, $check_entry)
            };
        }
        let fits_word = quota.capacity().checked_mul(quota.period()).is_some_and(|full| full < OPEN);
        let check: CheckKey = match quota.algorithm() {
            // The slice of a lease needs a `Tally`, as a plug-in does.
            _ if *up_to > 0 => by!(|_, _, _| None),
            Algorithm::Custom => by!(|_, _, _| None),
            Algorithm::Bucket if fits_word => by!(narrow_bucket),
            Algorithm::Bucket | Algorithm::Leaky => by!(any_bucket),
            Algorithm::Fixed if quota.has_calendar() || quota.period() == MONTH => by!(calendar_window),
            Algorithm::Fixed => by!(span_window),
            Algorithm::Sliding => by!(sliding),
            Algorithm::Concurrent => by!(slots),
        };
        Self { check, count: Divisor::new(quota.count()), period: Divisor::new(quota.period()) }
    }

    #[inline(always)]
    pub(super) fn check(&self, pass: &mut Pass<'_>, shard: &mut Shard, charge: &CompiledCharge) {
        (self.check)(pass, shard, charge);
    }
}

#[inline(always)]
fn check_key(pass: &mut Pass<'_>, shard: &mut Shard, charge: &CompiledCharge, check_entry: CheckEntry) {
    if let Some(found) = pass.address.find_exact(shard, charge.fingerprint())
        && check_entry(pass, found, charge).is_some()
    {
        return;
    }
    pass.check_in_full(shard, charge, check_entry);
}

/// A token bucket whose capacity times its period fits a word.
#[inline(always)]
fn narrow_bucket(pass: &mut Pass<'_>, (entry, _): Found<'_>, charge: &CompiledCharge) -> Option<()> {
    let (Checker { count, period, .. }, used) = (charge.checker(), drained(entry, charge, pass.now)?);
    pass.fill(entry, charge, Level::new(&charge.quota, false, used, [count, period]))
}

#[inline(always)]
fn any_bucket(pass: &mut Pass<'_>, (entry, _): Found<'_>, charge: &CompiledCharge) -> Option<()> {
    pass.fill(entry, charge, Level::wide(&charge.quota, drained(entry, charge, pass.now)?.into()))
}

/// What is left at `now` of a packed bucket's level.
#[inline(always)]
fn drained(entry: &Entry, charge: &Charge, now: Micros) -> Option<u64> {
    let (at, level) = entry.packed_by(now)?;
    Some(level.saturating_sub((now - at).saturating_mul(charge.quota.count())))
}

/// A fixed window whose periods all have one length.
#[inline(always)]
fn span_window(pass: &mut Pass<'_>, (entry, _): Found<'_>, charge: &CompiledCharge) -> Option<()> {
    let (period, (at, used)) = (charge.quota.period(), entry.packed_by(pass.now)?);
    let end = span_end(period, pass.now, |time| charge.checker().period.divide(time).1);
    pass.count(entry, charge, if end <= at + period { used } else { 0 }, end, true)
}

/// A month, or a window with a calendar, whose end is in its label. The next window starts when it is lifted.
#[inline(always)]
fn calendar_window(pass: &mut Pass<'_>, (entry, shared): Found<'_>, charge: &CompiledCharge) -> Option<()> {
    let (at, used) = entry.packed_by(pass.now)?;
    let quota = if charge.quota.has_calendar() { &shared.label(entry).quota } else { &charge.quota };
    match quota.window_end(at) {
        end if pass.now < end => pass.count(entry, charge, used, end, true),
        _ => None,
    }
}

#[inline(always)]
fn sliding(pass: &mut Pass<'_>, (entry, shared): Found<'_>, charge: &CompiledCharge) -> Option<()> {
    let (period, now) = (charge.quota.period(), pass.now);
    let Some(full) = entry.denies_during() else {
        // A log with one admission counts as a window that began then.
        let (at, word) = entry.packed_by(now)?;
        let (used, start) = if now < at + period { (word, at) } else { (0, now) };
        return pass.count(entry, charge, used, start + period, start == now);
    };
    // A log that is full denies a cost of 1 until its oldest entry expires, whatever its other entries are.
    if full.contains(&now) && pass.cost(charge) == 1 {
        let standing = Standing { remaining: 0, reset_after: full.start + period - now };
        return pass.report(Fit::After(full.end - now), standing);
    }
    log(pass, (entry, shared), charge)
}

/// For a log that is exact, and needs no receipt and no allocation.
#[inline(never)]
fn log(pass: &mut Pass<'_>, (entry, shared): Found<'_>, charge: &CompiledCharge) -> Option<()> {
    let (quota, now, cost) = (&charge.quota, pass.now, pass.cost(charge));
    let Unpacked { body, approximate_until, .. } = shared.unpacked_mut(entry);
    let Body::Tally(Tally { usage: Usage::Log(log), .. }) = body else { return None };
    (log.at <= now && *approximate_until <= now).then_some(())?;
    let fit = log.judge(quota, now, cost);
    if !pass.takes(cost, fit) {
        return pass.report(fit, log.standing(quota, now));
    }
    (pass.stores && !pass.holds && !log.may_allocate()).then_some(())?;
    log.add(quota, now, cost);
    entry.summarize(now, log.full_for(quota));
    pass.admit(cost, log.standing(quota, now))
}

#[inline(always)]
fn slots(pass: &mut Pass<'_>, (entry, _): Found<'_>, charge: &CompiledCharge) -> Option<()> {
    let (quota, now, cost) = (&charge.quota, pass.now, pass.cost(charge));
    let mut held = Held::unpack(entry.packed_by(now)?.1);
    let fit = held.counter.judge(quota, now, cost);
    // Only a permit takes slots.
    if !pass.takes(cost, fit) || !pass.holds {
        return pass.report(fit, held.counter.standing(quota, now));
    }
    held.counter.add(quota, now, cost);
    pass.repack(entry, held.pack()?, held.epoch)?;
    pass.admit(cost, held.counter.standing(quota, now))
}

impl Pass<'_> {
    /// Takes a packed bucket that stands at `level` through this step.
    #[inline(always)]
    fn fill<W: Width, D: Divide<W>>(
        &mut self,
        entry: &mut Entry,
        charge: &CompiledCharge,
        mut level: Level<W, D>,
    ) -> Option<()> {
        let cost = self.cost(charge);
        let fit = level.judge(cost);
        if !self.takes(cost, fit) {
            return self.report(fit, level.standing());
        }
        level.add(cost);
        let word = level.used.try_into().ok().filter(|word| *word < OPEN)?;
        self.repack(entry, word, sole_receipt(self.now).epoch)?;
        self.admit(cost, level.standing())
    }

    /// The same for a window that has `used` this much and lasts until `end`. It takes no cost unless it `is_open`.
    #[inline(always)]
    fn count(
        &mut self,
        entry: &mut Entry,
        charge: &CompiledCharge,
        used: u64,
        end: Micros,
        is_open: bool,
    ) -> Option<()> {
        let mut window = WindowNow { used, count: charge.quota.count(), left: end - self.now };
        let cost = self.cost(charge);
        let fit = window.judge(cost);
        if !self.takes(cost, fit) {
            return self.report(fit, window.standing());
        }
        window.used += is_open.then_some(cost)?;
        self.repack(entry, window.used, sole_receipt(self.now).epoch)?;
        self.admit(cost, window.standing())
    }

    /// Gives a packed entry its new `word`, unless this is a peek. If the mode gives a receipt, that gets the `epoch`.
    #[inline(always)]
    fn repack(&mut self, entry: &mut Entry, word: u64, epoch: u64) -> Option<()> {
        if self.holds {
            // A packed entry has no room for a ticket.
            matches!(*self.mode, Mode::COUNT).then_some(())?;
            self.outcome.receipt = Receipt { epoch, at: self.now };
            return entry.repack(self.now, word | epoch & OPEN);
        }
        if self.stores { entry.repack(self.now, word) } else { Some(()) }
    }

    /// Answers a step that has taken `cost`.
    #[inline(always)]
    fn admit(&mut self, cost: u64, standing: Standing) -> Option<()> {
        (self.outcome.fit, self.outcome.taken, self.outcome.standing) = (Fit::Now, cost, standing);
        Some(())
    }

    /// Answers a step that takes nothing. `None` if the cost has to be taken although it no longer fits.
    #[inline(always)]
    fn report(&mut self, fit: Fit, standing: Standing) -> Option<()> {
        match self.step {
            Step::Judge => self.outcome.fit = fit,
            Step::Take if fit != Fit::Now => return None,
            _ => self.outcome = Outcome { fit, standing, ..Outcome::default() },
        }
        Some(())
    }
}
