//! Latency by the moment of admission, for trimming a sliding window.
//!
//! A sliding window repeats itself: what it admitted in a clump comes free in a clump one period later,
//! and under pressure is taken again at once. The clump then queues at the service in every period,
//! though the rate is right. Trimming by the latency of the calls admitted one period ago holds back just
//! the calls that would queue, which spreads the clump out within a few periods.

use crate::time::Micros;

const SLICES: u64 = 16;

/// The mean latency of the calls admitted in each slice of the period.
#[derive(Clone, Debug)]
pub(super) struct Echo {
    period: Micros,
    slices: [Slice; SLICES as usize],
}

#[derive(Clone, Copy, Debug, Default)]
struct Slice {
    /// Counted from the epoch.
    number: u64,
    total: Micros,
    calls: u64,
}

impl Echo {
    pub fn new(period: Micros) -> Self {
        Self { period: period.max(SLICES), slices: Default::default() }
    }

    pub fn add(&mut self, admitted: Micros, held: Micros) {
        let number = self.number(admitted);
        let slice = &mut self.slices[(number % SLICES) as usize];
        if number > slice.number {
            *slice = Slice { number, ..Slice::default() };
        }
        if number == slice.number {
            slice.total = slice.total.saturating_add(held);
            slice.calls += 1;
        }
    }

    /// The latency of the calls admitted one period before `now`, if any have ended.
    pub fn latency(&self, now: Micros) -> Option<Micros> {
        let echoed = self.number(now).saturating_sub(SLICES);
        let slice = self.slices[(echoed % SLICES) as usize];
        slice.total.checked_div(slice.calls).filter(|_| slice.number >= echoed)
    }

    fn number(&self, moment: Micros) -> u64 {
        moment.saturating_mul(SLICES) / self.period
    }
}
