//! Requests over time.

use std::time::Duration;

use throttlex::store::Micros;

use crate::traffic::{DAY, HOUR, MINUTE, SECOND};
use crate::wording::{moment, span};

/// Equal steps that start at round times.
#[derive(Clone, Copy)]
pub struct Axis {
    start: Micros,
    step: Micros,
    pub steps: usize,
}

/// The requests of one step, or of all.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub admitted: u64,
    pub denied: u64,
}

#[derive(Clone)]
pub struct TimeSeries {
    pub axis: Axis,
    /// One for each step, or none while nothing is counted.
    pub counts: Vec<Counts>,
    pub total: Counts,
}

impl Axis {
    /// The finest axis of at most `most` steps that covers both times.
    pub fn covering(first: Micros, last: Micros, most: usize) -> Self {
        let sixtieths = |unit| [1, 2, 5, 10, 15, 30].map(|count| count * unit);
        let days =
            [1, 2, 7].into_iter().chain((0..12).map(|doublings| 14 << doublings)).map(|days| days * DAY);
        let steps = [SECOND / 100, SECOND / 10].into_iter().chain(sixtieths(SECOND)).chain(sixtieths(MINUTE));
        let steps = steps.chain([1, 2, 3, 6, 12].map(|hours| hours * HOUR)).chain(days);
        let axis = |step| Self {
            start: first - first % step,
            step,
            steps: (last / step - first / step) as usize + 1,
        };
        steps.map(axis).find(|axis| axis.steps <= most).unwrap_or(Self { start: 0, step: last + 1, steps: 1 })
    }

    /// When a step starts, no finer than the steps are.
    pub fn label(&self, index: usize) -> String {
        let pattern = match self.step {
            DAY.. => "%Y-%m-%d",
            MINUTE.. => "%Y-%m-%d %H:%M",
            SECOND.. => "%H:%M:%S",
            _ => "%H:%M:%S%.3f",
        };
        moment(self.start + index as u64 * self.step, pattern)
    }

    /// The length of a step.
    pub fn step(&self) -> String {
        if self.step >= DAY {
            format!("{}d", self.step / DAY)
        } else {
            span(Duration::from_micros(self.step))
        }
    }
}

impl Counts {
    pub fn all(self) -> u64 {
        self.admitted + self.denied
    }
}

impl TimeSeries {
    pub fn new(axis: Axis) -> Self {
        Self { axis, counts: Vec::new(), total: Counts::default() }
    }

    pub fn count(&mut self, time: Micros, admitted: bool) {
        self.counts.resize(self.axis.steps, Counts::default());
        for counts in
            [&mut self.counts[((time - self.axis.start) / self.axis.step) as usize], &mut self.total]
        {
            *if admitted { &mut counts.admitted } else { &mut counts.denied } += 1;
        }
    }

    /// The most requests in one step.
    pub fn peak(&self) -> u64 {
        self.counts.iter().map(|counts| counts.all()).max().unwrap_or(0)
    }
}
