//! Judging and charging one limit of one key, as far as its entry can take that as it lies.

use super::entry::{Address, Entry, Shard, Shared};
use super::packed::{Held, OPEN, sole_receipt};
use super::store::MemoryStore;
use super::unpacked::{Body, Unpacked};
use crate::algorithm::calendar::{span_end, window_end};
use crate::algorithm::{Divide, Fit, Level, Meter, Standing, Usage, Width, WindowNow};
use crate::divisor::Divisor;
use crate::limit::Algorithm;
use crate::limit_check::CompiledCharge;
use crate::quota::MONTH;
use crate::request::{Charge, Mode, Outcome, Receipt};
use crate::tally::Tally;
use crate::time::Micros;

/// What is done with a limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Says only whether the cost fits.
    Judge,
    /// Says that, and what is left.
    Report,
    TakeIfFits,
    /// It has been judged to fit. Were it judged again, a key that has been evicted since might not.
    Take,
}

/// How a limit is taken through a step, worked out when it is compiled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Checker {
    check: fn(&mut Pass<'_>, &mut Shard, &CompiledCharge),
    count: Divisor,
    period: Divisor,
}

/// Does so for one algorithm, on an entry as it lies. `None` if that is not enough, and the entry is unchanged.
pub(super) type CheckEntry = fn(&mut Pass<'_>, &mut Entry, &mut Shared, &CompiledCharge) -> Option<()>;

/// A request on its way through its limits.
pub(super) struct Pass<'a> {
    pub(super) store: &'a MemoryStore,
    pub(super) mode: &'a Mode,
    /// Whether the mode keeps what it has changed, and whether it gives receipts.
    pub(super) stores: bool,
    pub(super) holds: bool,
    pub(super) own_cost: u64,
    /// Read before the lock, so that the clock takes its time while the key is fetched. That serves for state that
    /// nobody has changed since. For any other the clock is read again, as an old reading would look like a step back,
    /// or bring back a window that has ended.
    pub(super) now: Micros,
    /// The key that it is at, what it does there, and what has come of that.
    pub(super) address: Address,
    pub(super) step: Step,
    pub(super) outcome: Outcome,
    /// Whether an answer may count more than the key has used.
    pub(super) approximate: bool,
    pub(super) evicted: u64,
}

impl Checker {
    pub(crate) fn new(Charge { quota, up_to, .. }: &Charge) -> Self {
        let fits_word = quota.capacity().checked_mul(quota.period()).is_some_and(|full| full < OPEN);
        macro_rules! by {
            ($check_entry:expr) => {
                |pass, shard, charge| pass.check_with(shard, charge, $check_entry)
            };
        }
        let check: fn(&mut Pass<'_>, &mut Shard, &CompiledCharge) = match quota.algorithm() {
            // The slice of a lease needs a `Tally`, as a plug-in does.
            _ if *up_to > 0 => by!(|_, _, _, _| None),
            Algorithm::Custom => by!(|_, _, _, _| None),
            Algorithm::Bucket if fits_word => by!(narrow_bucket),
            Algorithm::Bucket | Algorithm::Leaky => by!(any_bucket),
            Algorithm::Fixed if quota.has_calendar() => by!(calendar_window),
            Algorithm::Fixed if quota.period() == MONTH => by!(month_window),
            Algorithm::Fixed => by!(span_window),
            Algorithm::Sliding => by!(sliding),
            Algorithm::Concurrent => by!(slots),
        };
        Self { check, count: Divisor::new(quota.count()), period: Divisor::new(quota.period()) }
    }
}

impl<'a> Pass<'a> {
    #[inline(always)]
    pub(super) fn new(
        store: &'a MemoryStore,
        mode: &'a Mode,
        own_cost: u64,
        address: Address,
        now: Micros,
    ) -> Self {
        Self {
            now,
            store,
            mode,
            stores: !matches!(mode, Mode::Peek),
            holds: matches!(mode, Mode::Hold { .. }),
            own_cost,
            address,
            step: Step::Judge,
            outcome: Outcome::default(),
            approximate: false,
            evicted: 0,
        }
    }

    #[inline(always)]
    pub(super) fn check(&mut self, shard: &mut Shard, charge: &CompiledCharge, step: Step) -> &mut Outcome {
        self.step = step;
        (charge.checker().check)(self, shard, charge);
        &mut self.outcome
    }

    #[inline(always)]
    fn check_with(&mut self, shard: &mut Shard, charge: &CompiledCharge, check_entry: CheckEntry) {
        if let Some((entry, shared)) = self.address.find_exact(shard, charge.fingerprint())
            && check_entry(self, entry, shared, charge).is_some()
        {
            return;
        }
        self.check_in_full(shard, charge, check_entry);
    }

    #[inline(always)]
    pub(super) fn cost(&self, charge: &CompiledCharge) -> u64 {
        charge.cost_with(self.own_cost)
    }

    /// Whether this step takes a `cost` that fits so.
    #[inline(always)]
    pub(super) fn takes(&self, cost: u64, fit: Fit) -> bool {
        fit == Fit::Now && matches!(self.step, Step::TakeIfFits | Step::Take) && cost > 0
    }

    /// Answers a step that takes nothing.
    #[inline(always)]
    fn report(&mut self, fit: Fit, standing: Standing) -> Option<()> {
        match self.step {
            Step::Judge => self.outcome.fit = fit,
            Step::Take if fit != Fit::Now => return None,
            _ => self.outcome = Outcome { fit, standing, ..Outcome::default() },
        }
        Some(())
    }

    /// Answers a step that has taken `cost`, and stores the new `word` of a packed entry. A receipt gets the `epoch`.
    #[inline(always)]
    fn admit(
        &mut self,
        entry: &mut Entry,
        (word, epoch): (u64, u64),
        cost: u64,
        standing: Standing,
    ) -> Option<()> {
        if self.holds {
            // A packed entry has no room for a ticket.
            matches!(*self.mode, Mode::COUNT).then_some(())?;
            entry.repack(self.now, word | epoch & OPEN)?;
            self.outcome.receipt = Receipt { epoch, at: self.now };
        } else if self.stores {
            entry.repack(self.now, word)?;
        }
        (self.outcome.fit, self.outcome.taken, self.outcome.standing) = (Fit::Now, cost, standing);
        Some(())
    }

    /// Takes a window through this step. It cannot take a cost unless it `is_open`.
    #[inline(always)]
    fn count_in(&mut self, entry: &mut Entry, mut window: WindowNow, cost: u64, is_open: bool) -> Option<()> {
        let fit = window.judge(cost);
        if !self.takes(cost, fit) {
            return self.report(fit, window.standing());
        }
        is_open.then_some(())?;
        window.used += cost;
        self.admit(entry, (window.used, sole_receipt(self.now).epoch), cost, window.standing())
    }
}

/// A token bucket whose capacity times its period fits a word.
#[inline(always)]
fn narrow_bucket(
    pass: &mut Pass<'_>,
    entry: &mut Entry,
    _: &mut Shared,
    charge: &CompiledCharge,
) -> Option<()> {
    let Checker { count, period, .. } = charge.checker();
    bucket(pass, entry, charge, |used| Level::new(&charge.quota, false, used, [count, period]))
}

#[inline(always)]
fn any_bucket(pass: &mut Pass<'_>, entry: &mut Entry, _: &mut Shared, charge: &CompiledCharge) -> Option<()> {
    bucket(pass, entry, charge, |used| Level::wide(&charge.quota, used.into()))
}

#[inline(always)]
fn bucket<W: Width, D: Divide<W>>(
    pass: &mut Pass<'_>,
    entry: &mut Entry,
    charge: &CompiledCharge,
    level: impl FnOnce(u64) -> Level<W, D>,
) -> Option<()> {
    let ((at, word), cost) = (entry.packed_by(pass.now)?, pass.cost(charge));
    let mut level = level(word.saturating_sub((pass.now - at).saturating_mul(charge.quota.count())));
    let fit = level.judge(cost);
    if !pass.takes(cost, fit) {
        return pass.report(fit, level.standing());
    }
    level.add(cost);
    let word = level.used.try_into().ok().filter(|word| *word < OPEN)?;
    pass.admit(entry, (word, sole_receipt(pass.now).epoch), cost, level.standing())
}

#[inline(always)]
fn span_window(
    pass: &mut Pass<'_>,
    entry: &mut Entry,
    _: &mut Shared,
    charge: &CompiledCharge,
) -> Option<()> {
    let (period, now) = (charge.quota.period(), pass.now);
    let end = span_end(period, now, |time| charge.checker().period.divide(time).1);
    let (at, word) = entry.packed_by(now)?;
    let used = if end <= at + period { word } else { 0 };
    pass.count_in(
        entry,
        WindowNow { used, count: charge.quota.count(), left: end - now },
        pass.cost(charge),
        true,
    )
}

#[inline(always)]
fn month_window(
    pass: &mut Pass<'_>,
    entry: &mut Entry,
    _: &mut Shared,
    charge: &CompiledCharge,
) -> Option<()> {
    let ((at, word), now) = (entry.packed_by(pass.now)?, pass.now);
    let (used, end) = match window_end(MONTH, at) {
        end if now < end => (word, end),
        _ => (0, window_end(MONTH, now)),
    };
    pass.count_in(
        entry,
        WindowNow { used, count: charge.quota.count(), left: end - now },
        pass.cost(charge),
        true,
    )
}

/// Its label has the end of its window, so it needs another label after that.
#[inline(always)]
fn calendar_window(
    pass: &mut Pass<'_>,
    entry: &mut Entry,
    shared: &mut Shared,
    charge: &CompiledCharge,
) -> Option<()> {
    let (_, used) = entry.packed_by(pass.now)?;
    let end = shared.label(entry).quota.stored_end().filter(|end| pass.now < *end)?;
    pass.count_in(
        entry,
        WindowNow { used, count: charge.quota.count(), left: end - pass.now },
        pass.cost(charge),
        true,
    )
}

#[inline(always)]
fn sliding(
    pass: &mut Pass<'_>,
    entry: &mut Entry,
    shared: &mut Shared,
    charge: &CompiledCharge,
) -> Option<()> {
    let (quota, now, cost) = (&charge.quota, pass.now, pass.cost(charge));
    let Some(full) = entry.denies_during() else {
        // A log with one admission counts as a window that began then.
        let (at, word) = entry.packed_by(now)?;
        let (used, start) = if now < at + quota.period() { (word, at) } else { (0, now) };
        let window = WindowNow { used, count: quota.count(), left: start + quota.period() - now };
        return pass.count_in(entry, window, cost, start == now);
    };
    // A log that is full denies a cost of 1 until its oldest entry expires, whatever its other entries are.
    if full.contains(&now) && cost == 1 {
        return pass.report(
            Fit::After(full.end - now),
            Standing { remaining: 0, reset_after: full.start + quota.period() - now },
        );
    }
    log(pass, entry, shared, charge)
}

/// For a log that is exact, and needs no receipt and no allocation.
#[inline(never)]
fn log(pass: &mut Pass<'_>, entry: &mut Entry, shared: &mut Shared, charge: &CompiledCharge) -> Option<()> {
    let (quota, now, cost) = (&charge.quota, pass.now, pass.cost(charge));
    let Unpacked { body: Body::Tally(Tally { usage: Usage::Log(log), .. }), approximate_until, .. } =
        shared.unpacked_mut(entry)
    else {
        return None;
    };
    (log.at <= now && *approximate_until <= now).then_some(())?;
    let fit = log.judge(quota, now, cost);
    if !pass.takes(cost, fit) {
        return pass.report(fit, log.standing(quota, now));
    }
    (pass.stores && !pass.holds && !log.may_allocate()).then_some(())?;
    log.add(quota, now, cost);
    entry.summarize(now, log.full_for(quota));
    (pass.outcome.fit, pass.outcome.taken, pass.outcome.standing) = (fit, cost, log.standing(quota, now));
    Some(())
}

#[inline(always)]
fn slots(pass: &mut Pass<'_>, entry: &mut Entry, _: &mut Shared, charge: &CompiledCharge) -> Option<()> {
    let (quota, now, cost) = (&charge.quota, pass.now, pass.cost(charge));
    let mut held = Held::unpack(entry.packed_by(now)?.1);
    let fit = held.counter.judge(quota, now, cost);
    // Only a permit takes slots.
    if !pass.takes(cost, fit) || !pass.holds {
        return pass.report(fit, held.counter.standing(quota, now));
    }
    held.counter.add(quota, now, cost);
    pass.admit(entry, (held.pack()?, held.epoch), cost, held.counter.standing(quota, now))
}
