//! The count of one adaptive limit for one key.

use alloc::boxed::Box;

use super::latency::Latency;
use super::overload::OverloadDetector;
use super::pacer::Pacer;
use super::period_latency::PeriodLatency;
use super::pressure::DemandPressure;
use super::ratio::Ratio;
use super::recovery::Recovery;
use crate::limit::{Algorithm, Limit, Period};
use crate::time::{CENTURY, DAY, MAX_CLOCK_SKEW, Micros, SECOND, micros};

/// The most that the count rises in a tick.
const RISE: Ratio = Ratio::per_mille(18);
/// The most that a rate eases within the lag.
const EASE: Ratio = Ratio::per_mille(5);
/// The most that it eases in all, as a service may be slower for reasons other than load.
const MAX_EASE: Ratio = Ratio::per_mille(50);
/// The most that the trim holds back while calls are within the target.
const GENTLE_TRIM: Ratio = Ratio::per_mille(70);
/// A queue is draining once latency is below this much of its peak.
const DRAINING: Ratio = Ratio::per_mille(900);
/// The least that a cut takes. It doubles with each cut in a row.
const MIN_CUT: Ratio = Ratio::per_mille(35);
/// The most that a cut takes, and the most that the trim holds back.
const MAX_CUT: Ratio = Ratio::HALF;
/// A cut for this share of failures or more is taken for an outage.
const OUTAGE: Ratio = Ratio::per_mille(200);
/// After the service's queue has overflowed, the level recovers to this share of what it was.
const AFTER_OVERLOAD: Ratio = Ratio::per_mille(750);
/// How much of its speed the rise keeps near such a level.
const SPEED_NEAR_OVERLOAD: Ratio = Ratio::per_mille(200);
/// How often in a tick the count is worked out.
const ROUNDS: u64 = 32;
/// The bits of a count's fraction. 10^15 leaves room for no more.
const FRACTION_BITS: u32 = 14;

/// Moves the count of an adaptive limit between its bounds, by what becomes of the calls that it admits.
///
/// Call [`advance`](Self::advance) for the count to decide a request with, then
/// [`admitted`](Self::admitted) or [`denied`](Self::denied), and [`record`](Self::record) when the call
/// ends. To pace a sliding window as well, ask for the [`pause`](Self::pause) before deciding, and say what
/// was [`charged`](Self::charged) after.
///
/// Whatever it is told, the count stays within the bounds, and it does not rise past where it stood unless
/// the limit keeps denying requests.
#[derive(Clone, Debug)]
pub struct Controller {
    limit: Limit,
    low: u64,
    high: u64,
    target: Option<Micros>,
    /// The count before the trim, with [`FRACTION_BITS`] more bits.
    level: u64,
    /// The level at the last rise or cut, which bounds how far it eases.
    peak_level: u64,
    count: u64,
    /// How long a change of the count takes to show in latency. At least a second.
    lag: Micros,
    round: Round,
    /// Outcomes in a tick, smoothed, times [`ROUNDS`].
    throughput: u64,
    /// Set while a queue keeps the count from rising. Concurrency then stays put until the queue is gone.
    holding: bool,
    /// Whether a call has been admitted since the last outcome.
    awaiting_outcome: bool,
    /// When the last outcome came.
    last_outcome: Option<Micros>,
    demand: DemandPressure,
    latency: Latency,
    period_latency: Option<Box<PeriodLatency>>,
    /// Set for a sliding window, from a cut until it is no longer saturated.
    pacer: Option<Pacer>,
    detector: OverloadDetector,
    cut: Option<Cut>,
    /// With no target: the level at which the service's queue last overran, or 0.
    overloaded_at: u64,
    /// Set from an outage until the level is back.
    recovery: Option<Recovery>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Round {
    start: Micros,
    outcomes: u64,
    /// Whether any of them was admitted before the last cut took effect.
    deepens_cut: bool,
}

/// The latest cut. Bad calls that were admitted before `effective_at` can deepen it, but start no new cut.
#[derive(Clone, Copy, Debug)]
struct Cut {
    from: u64,
    /// The level before the first of the cuts in a row, or 0 if it was too high.
    last_good: u64,
    effective_at: Micros,
    min_depth: Ratio,
    detector: OverloadDetector,
    /// The highest mean latency since the cut.
    peak: Micros,
}

impl Controller {
    /// A controller at the limit's written count. `None` unless the limit is adaptive and valid.
    pub fn new(limit: &Limit, now: Micros) -> Option<Self> {
        let (adaptive, quota) = (limit.adaptive?, limit.quota().ok()?);
        let is_sliding = limit.algorithm == Algorithm::Sliding;
        let mut controller = Self {
            limit: *limit,
            low: adaptive.low << FRACTION_BITS,
            high: adaptive.high << FRACTION_BITS,
            target: adaptive.target.map(micros),
            level: limit.count << FRACTION_BITS,
            peak_level: limit.count << FRACTION_BITS,
            count: limit.count,
            lag: SECOND,
            round: Round { start: now, ..Round::default() },
            throughput: 0,
            holding: false,
            awaiting_outcome: false,
            last_outcome: None,
            demand: DemandPressure::default(),
            latency: Latency::default(),
            period_latency: is_sliding.then(|| Box::new(PeriodLatency::new(quota.period()))),
            pacer: None,
            detector: OverloadDetector::default(),
            cut: None,
            overloaded_at: 0,
            recovery: None,
        };
        controller.lag = controller.window().max(SECOND);
        Some(controller)
    }

    /// The limit as it was written.
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// The count as of the last call.
    #[inline]
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How long a change of the count takes to show: the longest of a second, twice the latency, and the time
    /// in which the limit renews its burst.
    pub fn lag(&self) -> Micros {
        self.lag
    }

    /// The bytes that it has allocated.
    pub fn heap_bytes(&self) -> usize {
        self.period_latency.as_deref().map_or(0, size_of_val)
    }

    /// Lets time pass, and gives the count to decide with at `now`.
    #[inline]
    pub fn advance(&mut self, now: Micros) -> u64 {
        if now.saturating_sub(self.round.start) >= self.tick() / ROUNDS {
            self.end_round(now);
        } else if self.round.start.saturating_sub(now) > MAX_CLOCK_SKEW {
            self.rewind(now);
        }
        self.count
    }

    /// Notes that a request was admitted.
    #[inline]
    pub fn admitted(&mut self, now: Micros) {
        self.advance(now);
        self.awaiting_outcome = true;
        self.demand.admitted();
    }

    /// How long a request has to wait although the count may have room, or 0. Once a sliding window of over
    /// 1,000 has overloaded its service, it spreads its admissions over the period until demand lets up.
    #[inline]
    pub fn pause(&self, now: Micros) -> Micros {
        self.pacer.as_ref().map_or(0, |pacer| pacer.pause(self.window(), now))
    }

    /// Notes the cost of a request that was admitted, for [`pause`](Self::pause).
    #[inline]
    pub fn charged(&mut self, cost: u64, now: Micros) {
        if let Some(mut pacer) = self.pacer.take() {
            pacer.charge(cost, self.count, self.window(), now);
            self.pacer = Some(pacer);
        }
    }

    /// Notes that this limit denied a request, for `wait` if that is known.
    pub fn denied(&mut self, wait: Option<Micros>, now: Micros) {
        self.advance(now);
        self.demand.denied(self.burst(), now.saturating_add(self.lag.max(wait.unwrap_or(0))));
    }

    /// Takes the outcome of the call that was admitted at `admitted`.
    pub fn record(&mut self, admitted: Micros, failed: bool, now: Micros) {
        self.advance(now);
        if self.recovery.is_some_and(|recovery| recovery.is_stale(admitted)) {
            return;
        }
        let held = now.saturating_sub(admitted);
        (self.awaiting_outcome, self.last_outcome) = (false, Some(now));
        self.round.outcomes += 1;
        // A quick failure says nothing about the service's queue, so it is left out of latency. A slow one,
        // such as a timeout, counts.
        if !failed || self.target.is_some() && held > self.latency.mean() && self.latency.mean() > 0 {
            self.latency.add(held, self.target);
            if let Some(period_latency) = &mut self.period_latency {
                period_latency.add(admitted, held);
            }
        }

        let bad = failed || self.target.is_some_and(|target| held > target);
        if let Some(cut) = self.cut.as_mut().filter(|cut| admitted < cut.effective_at) {
            cut.detector.add(bad, failed, admitted, now);
            self.round.deepens_cut = true;
            return;
        }
        if self.recovery.as_mut().is_some_and(|recovery| recovery.record(admitted, bad)) {
            self.detector = OverloadDetector::default();
        }
        self.detector.add(bad, failed, admitted, now);
        if self.detector.is_clear() {
            self.detector = OverloadDetector::default();
        } else if self.detector.is_overload(self.throughput / ROUNDS) {
            self.start_cut(admitted, now);
        }
    }

    fn end_round(&mut self, now: Micros) {
        let round = core::mem::replace(&mut self.round, Round { start: now, ..Round::default() });
        let (elapsed, tick) = (now - round.start, self.tick());
        let kept = Ratio::share(elapsed, tick).complement().of(self.throughput);
        self.throughput = kept + Ratio::share(tick, elapsed).of(round.outcomes * ROUNDS);
        self.latency.end_round(elapsed, tick);
        self.demand.advance(round.start, now, tick);
        self.pacer.take_if(|_| !self.demand.is_saturated(now));
        if round.deepens_cut {
            self.deepen_cut(now);
        }
        self.rise(elapsed, now);
        self.peak_level = self.peak_level.max(self.level);
        self.ease(elapsed, now);
        // Capped at the target, or an overload would lengthen the lag and so slow the response to itself.
        let latency = self.latency.mean().min(self.target.unwrap_or(Micros::MAX));
        self.lag = self.window().max(2 * latency).clamp(SECOND, CENTURY);
        self.update_count(now);
    }

    fn rise(&mut self, elapsed: Micros, now: Micros) {
        // Do not rise while admitted calls go unanswered. If none were admitted, do rise: on a shared limit, a
        // process whose count is below the others' is never admitted and so never gets an outcome.
        let silent =
            self.last_outcome.is_none_or(|last_outcome| now.saturating_sub(last_outcome) > 2 * self.lag);
        if self.awaiting_outcome && silent {
            return;
        }
        if let Some(goal) = self.recovery.and_then(|recovery| recovery.goal()) {
            return self.probe(goal.max(self.level), elapsed, now);
        }
        let headroom =
            self.target.filter(|_| !silent).map_or(Ratio::ONE, |target| self.latency.headroom(target));
        let calm = self.target.is_none_or(|target| self.latency.is_calm(target));
        self.holding = headroom == Ratio::ZERO || self.holding && self.is_concurrency() && !calm;
        if self.holding {
            // Otherwise noise would add up to a whole step, which is a large one for a small count.
            self.level = self.level.min(whole(self.level) << FRACTION_BITS);
            return;
        }
        let is_near_overload = self.level.abs_diff(self.overloaded_at) < self.overloaded_at / 3;
        let speed = self.demand.speed(now, self.tick()).times(if is_near_overload {
            SPEED_NEAR_OVERLOAD
        } else {
            headroom
        });
        let step = RISE.times(speed).times(Ratio::share(elapsed, self.tick()));
        self.level = self.level.saturating_add(step.of(self.level)).min(self.high);
    }

    /// Rises toward the level that was good before an outage, while the limit is saturated and no queue builds.
    fn probe(&mut self, goal: u64, elapsed: Micros, now: Micros) {
        if self.demand.is_saturated(now) {
            let speed =
                self.target.map_or(Ratio::ONE, |target| self.latency.queue_signal(target).complement());
            // The level doubles in about a lag, or in half of one where the lag is only the limit's long period.
            let lag = (self.lag / 2).max(2 * self.latency.mean()).max(SECOND);
            let step = speed.times(Ratio::share(elapsed, lag + lag / 2));
            self.level = self.level.saturating_add(step.of(self.level));
        }
        if self.level >= goal {
            (self.level, self.recovery) = (goal, None);
        }
    }

    /// Backs a rate off to just under the service's capacity, where random bursts build no long queue.
    fn ease(&mut self, elapsed: Micros, now: Micros) {
        let Some(target) = self.active_target(now) else { return };
        let step = EASE.times(self.latency.queue_signal(target)).times(Ratio::share(elapsed, self.lag));
        let lowest = MAX_EASE.complement().of(self.peak_level).max(self.low).min(self.level);
        self.level = step.complement().of(self.level).max(lowest);
    }

    fn start_cut(&mut self, admitted: Micros, now: Micros) {
        let (detector, mean) = (core::mem::take(&mut self.detector), self.latency.mean());
        let last = self.cut.filter(|last| admitted - last.effective_at < self.lag);
        let effective_at = now.saturating_add(self.tick() / 4);
        self.demand.on_cut(self.tick());
        self.recovery.iter_mut().for_each(|recovery| recovery.on_cut(self.level, now));
        if self.limit.algorithm == Algorithm::Sliding {
            self.pacer.get_or_insert_default();
        }
        if let Some(last) = last
            && detector.failing(0) < MIN_CUT
            && mean < DRAINING.of(last.peak)
        {
            // The queue is already draining. A cut from the upper bound leaves the level where it is.
            self.cut = Some(Cut { from: self.high, effective_at, detector, peak: mean, ..last });
            return;
        }
        // Late calls with no failures mean a queue and not an outage, so there is no good level to recover to.
        let first_good = if detector.failing(0) > Ratio::ZERO { self.level } else { 0 };
        let mut last_good = last.map_or(first_good, |last| last.last_good);
        if self.target.is_none() && last.is_none() && self.latency.is_queued() {
            // This is no outage. The count was too high, and has been for as long as the queue took to build.
            (self.overloaded_at, self.recovery) = (self.level, None);
            last_good = AFTER_OVERLOAD.of(last_good);
        }
        let min_depth = last.map_or(MIN_CUT, |last| last.min_depth.doubled());
        self.cut = Some(Cut { from: self.level, last_good, effective_at, min_depth, detector, peak: mean });
        self.deepen_cut(now);
        self.update_count(now);
    }

    fn deepen_cut(&mut self, now: Micros) {
        let Some(mut cut) = self.cut else { return };
        let mean = self.latency.mean();
        let lateness = match self.target {
            None => Ratio::ZERO,
            // Under a concurrency limit, latency is in proportion to the calls in flight.
            Some(target) if self.is_concurrency() => Ratio::share(mean.saturating_sub(target), mean),
            // Under a rate it grows with the excess. The trim drains the queue, so the cut need only stop its growth.
            Some(target) => cut.detector.shortfall().min(Ratio::share(mean.saturating_sub(target), self.lag)),
        };
        let failing = cut.detector.failing(self.throughput / ROUNDS);
        // After a cut a bucket is in debt and admits too few calls for `failing` to reach `OUTAGE`. So repeated
        // cuts in which most calls fail count as an outage too.
        let keeps_failing = cut.from < cut.last_good && cut.detector.failing(0) >= Ratio::HALF;
        if (failing >= OUTAGE || keeps_failing) && cut.last_good > 0 && self.recovery.is_none() {
            self.recovery = Some(Recovery::new(cut.last_good, now));
        }
        let depth = failing.max(lateness).max(cut.min_depth).min(MAX_CUT);
        cut.peak = cut.peak.max(mean);
        let level = depth.complement().of(cut.from).max(self.low);
        if level < self.level {
            self.level = level;
            cut.effective_at = cut.effective_at.max(now);
        }
        self.peak_level = self.level;
        self.cut = Some(cut);
    }

    fn update_count(&mut self, now: Micros) {
        let level = self.trim(now).complement().of(self.level).max(self.low);
        // Every change raises an event and ends a lease, so one too small to matter is left out.
        if whole(level).abs_diff(self.count) > self.count / 256 || level == self.low || level == self.high {
            self.count = whole(level);
        }
    }

    /// Holds back enough to drain the queue within the lag.
    fn trim(&self, now: Micros) -> Ratio {
        let Some(target) = self.active_target(now) else { return Ratio::ZERO };
        let mean = self.latency.mean();
        let last_period = self.period_latency.as_ref().and_then(|period_latency| period_latency.latency(now));
        let latency = last_period.map_or(mean, |last_period| last_period.min(mean + target / 2));
        let drain = |above| Ratio::share(latency.saturating_sub(above), self.lag);
        // While calls are within the target the trim is capped, so that a small count does not swing widely.
        let gentle = drain(self.latency.calm(target)).min(GENTLE_TRIM);
        gentle.complement().times(drain(target).complement()).complement().min(MAX_CUT)
    }

    /// Keeps only the count, as the clock has stepped far back and all stored times now lie in the future.
    #[cold]
    fn rewind(&mut self, now: Micros) {
        if let Some(fresh) = Self::new(&self.limit, now) {
            *self = Self {
                level: self.level,
                count: self.count,
                awaiting_outcome: self.awaiting_outcome,
                ..fresh
            };
        }
    }

    /// The target, if this is a saturated rate whose latest outcome is no older than the lag.
    fn active_target(&self, now: Micros) -> Option<Micros> {
        let fresh =
            self.last_outcome.is_some_and(|last_outcome| now.saturating_sub(last_outcome) <= self.lag);
        self.target.filter(|_| fresh && !self.is_concurrency() && self.demand.is_saturated(now))
    }

    /// The controller's unit of time: a second, or more where the count could otherwise rise by over four
    /// steps before the first one shows.
    #[inline]
    fn tick(&self) -> Micros {
        (self.lag / 4).max(SECOND)
    }

    /// How long the limit takes to admit all that it can admit at once.
    fn window(&self) -> Micros {
        let period = match self.limit.period {
            None => 0,
            Some(Period::Month) => 31 * DAY,
            Some(Period::Year) => 366 * DAY,
            Some(Period::Span(span)) => micros(span),
        };
        (u128::from(period) * u128::from(self.burst()) / u128::from(whole(self.level))) as Micros
    }

    /// How much the limit admits at once.
    fn burst(&self) -> u64 {
        if self.limit.algorithm == Algorithm::Leaky {
            1
        } else {
            self.limit.burst.unwrap_or(whole(self.level))
        }
    }

    fn is_concurrency(&self) -> bool {
        self.limit.algorithm == Algorithm::Concurrent
    }
}

/// The nearest whole count.
fn whole(level: u64) -> u64 {
    (level + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS
}
