//! What the time that calls take says about the service's queue.

use super::ratio::Ratio;
use crate::time::{CENTURY, Micros};

/// The mean moves half-way to a round's own when the round has this many calls.
const SMOOTHING_CALLS: u64 = 5;
/// The ticks over which the recent peak sinks back to the mean.
const PEAK_MEMORY: u64 = 9;
/// The ticks over which the baseline follows a service that has become slower for good.
const BASELINE_MEMORY: u64 = 600;
/// The calls over which jitter is averaged.
const JITTER_MEMORY: u64 = 64;
/// Noise spreads the mean over about this many of its standard errors.
const SPREAD: u64 = 3;
/// Up to this much of the way from the baseline to the target, there is no sign of a queue.
const CALM: Ratio = Ratio::per_mille(80);
/// From this much of the way on, there is a queue and the count stops rising.
const QUEUEING: Ratio = Ratio::per_mille(270);

/// Smoothed latency, and the latency of the service with no queue.
#[derive(Clone, Debug, Default)]
pub(super) struct Latency {
    mean: Micros,
    /// The highest mean of the last few ticks.
    recent_peak: Micros,
    /// The lowest mean of the last several minutes.
    baseline: Micros,
    /// How far noise alone puts the recent peak above the baseline.
    noise: Micros,
    /// The mean difference between one call and the next, times [`JITTER_MEMORY`]. A queue delays both alike.
    jitter: Micros,
    last: Micros,
    /// The calls that the mean has seen.
    seen: u64,
    round_total: Micros,
    round_calls: u64,
}

impl Latency {
    pub fn mean(&self) -> Micros {
        self.mean
    }

    /// Whether latency is several times the baseline while jitter is low. That tells a queue from calls that
    /// merely vary in length.
    pub fn is_queued(&self) -> bool {
        self.mean / 4 > self.baseline && self.mean / 8 > self.jitter / JITTER_MEMORY
    }

    /// Adds a call. One straggler counts for no more than twice the target or the mean.
    pub fn add(&mut self, held: Micros, target: Option<Micros>) {
        let bound = target.map_or(CENTURY, |target| 2 * target.max(self.mean));
        let held = held.min(bound).min(CENTURY);
        self.jitter = self.jitter - self.jitter / JITTER_MEMORY + held.abs_diff(self.last);
        self.last = held;
        self.round_total = self.round_total.saturating_add(held);
        self.round_calls += 1;
    }

    pub fn end_round(&mut self, elapsed: Micros, tick: Micros) {
        let calls = core::mem::take(&mut self.round_calls);
        if let Some(mean) = core::mem::take(&mut self.round_total).checked_div(calls) {
            self.mean =
                Ratio::share(calls, calls + SMOOTHING_CALLS.min(self.seen)).interpolate(self.mean, mean);
            if self.seen < SMOOTHING_CALLS {
                self.baseline = self.mean;
            }
            self.seen += calls;
            self.noise = SPREAD * self.jitter / JITTER_MEMORY / (2 * SMOOTHING_CALLS + calls).isqrt();
        }
        let forgotten = |memory| Ratio::share(elapsed, memory * tick);
        self.recent_peak = forgotten(PEAK_MEMORY).interpolate(self.recent_peak, self.mean).max(self.mean);
        self.baseline = forgotten(BASELINE_MEMORY).interpolate(self.baseline, self.mean).min(self.mean);
    }

    /// The latency up to which there is no sign of a queue.
    pub fn calm(&self, target: Micros) -> Micros {
        CALM.interpolate(self.unqueued(target), target)
    }

    /// The latency from which there is a queue.
    pub fn queueing(&self, target: Micros) -> Micros {
        QUEUEING.interpolate(self.unqueued(target), target)
    }

    /// Whether the queue has gone and stayed away.
    pub fn is_calm(&self, target: Micros) -> bool {
        self.recent_peak <= self.calm(target)
    }

    /// 0 with no sign of a queue, up to 1 with one.
    pub fn queue_signal(&self, target: Micros) -> Ratio {
        let calm = self.calm(target);
        Ratio::share(self.mean.saturating_sub(calm), self.queueing(target) - calm)
    }

    /// 1 with no sign of a queue recently, down to 0 with one.
    pub fn headroom(&self, target: Micros) -> Ratio {
        let queueing = self.queueing(target);
        Ratio::share(queueing.saturating_sub(self.recent_peak), queueing - self.calm(target))
    }

    /// The most that the mean reads with no queue. If noise were taken for a queue, the count of a service with
    /// few and uneven calls would never rise.
    fn unqueued(&self, target: Micros) -> Micros {
        (self.baseline + self.noise).min(self.baseline.midpoint(target)).min(target)
    }
}
