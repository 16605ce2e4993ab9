//! Latency by the moment of admission, for trimming a sliding window.
//!
//! If a sliding window admits a burst, those admissions all expire together one period later, and under heavy
//! demand a new burst takes their place. That burst queues at the service in every period, though the mean rate
//! is right. Trimming by the latency of the calls admitted one period ago holds back just the calls that would
//! queue, which spreads the burst out within a few periods.

use crate::time::Micros;

const BINS: u64 = 16;

/// The mean latency of the calls admitted in each sixteenth of the period.
#[derive(Clone, Debug)]
pub(super) struct PeriodLatency {
    period: Micros,
    bins: [Bin; BINS as usize],
}

#[derive(Clone, Copy, Debug, Default)]
struct Bin {
    /// Counted from the epoch.
    number: u64,
    total: Micros,
    calls: u64,
}

impl PeriodLatency {
    pub fn new(period: Micros) -> Self {
        Self { period: period.max(BINS), bins: Default::default() }
    }

    pub fn add(&mut self, admitted: Micros, held: Micros) {
        let number = self.number(admitted);
        let bin = &mut self.bins[(number % BINS) as usize];
        if number > bin.number {
            *bin = Bin { number, ..Bin::default() };
        }
        if number == bin.number {
            bin.total = bin.total.saturating_add(held);
            bin.calls += 1;
        }
    }

    /// The latency of the calls admitted one period before `now`, if any have ended.
    pub fn latency(&self, now: Micros) -> Option<Micros> {
        let last_period = self.number(now).saturating_sub(BINS);
        let bin = self.bins[(last_period % BINS) as usize];
        bin.total.checked_div(bin.calls).filter(|_| bin.number >= last_period)
    }

    fn number(&self, moment: Micros) -> u64 {
        moment.saturating_mul(BINS) / self.period
    }
}
