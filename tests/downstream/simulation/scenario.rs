//! The scenarios, what is measured in each, and the figure to reach.

use std::fmt;

use super::run::{Load, Second, Stage};
use super::service::Profile;

/// The seconds that a limit has to settle before anything is measured or changed.
const SETTLING: usize = 90;
/// The seconds that are measured after that.
const MEASURED: usize = 90;
/// Throughput after a change is taken over this many seconds, as one alone is too noisy.
const SPAN: usize = 5;
/// Latency is back under the target once the mean of every second is, for this many in a row.
const STAYS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    Steady,
    Halves,
    Doubles,
    Surge,
    Quiet,
    Faults,
    Fleet,
}

/// A measurement and its bound.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub name: &'static str,
    /// Infinite for a time that never came.
    pub value: f64,
    pub unit: &'static str,
    pub bound: Bound,
}

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Scenario {
    pub const ALL: [Self; 7] =
        [Self::Steady, Self::Halves, Self::Doubles, Self::Surge, Self::Quiet, Self::Faults, Self::Fleet];

    pub fn title(self) -> &'static str {
        match self {
            Self::Steady => "Demand three times capacity",
            Self::Halves => "Capacity halves",
            Self::Doubles => "Capacity doubles",
            Self::Surge => "A tenfold surge for 5 s",
            Self::Quiet => "An hour of low demand",
            Self::Faults => "1% of calls fail",
            Self::Fleet => "Eight processes, one rate",
        }
    }

    pub fn applies_to(self, algorithm: throttlex::Algorithm) -> bool {
        self != Self::Fleet || algorithm != throttlex::Algorithm::Concurrent
    }

    pub fn load(self, capacity: f64, profile: Profile, seed: u64) -> Load {
        let stage = |seconds, demand: f64, scale: f64| Stage {
            seconds,
            demand: demand * capacity,
            capacity: scale * capacity,
        };
        let settling = stage(SETTLING, 3.0, 1.0);
        let stages = match self {
            Self::Steady | Self::Faults | Self::Fleet => vec![settling, stage(MEASURED, 3.0, 1.0)],
            Self::Halves => vec![settling, stage(MEASURED, 3.0, 0.5)],
            Self::Doubles => vec![settling, stage(MEASURED, 3.0, 2.0)],
            // The service has room to spare, so nothing but the controller's delay before a rise holds the limit.
            Self::Surge => vec![stage(SETTLING, 0.3, 2.0), stage(5, 3.0, 2.0), stage(30, 0.3, 2.0)],
            Self::Quiet => vec![stage(3_600, 0.1, 1.0)],
        };
        let faults = if self == Self::Faults { 0.01 } else { 0.0 };
        Load { stages, profile, faults, processes: if self == Self::Fleet { 8 } else { 1 }, seed }
    }

    pub fn figures(self, seconds: &[Second], profile: Profile) -> Vec<Figure> {
        let figure = |name, value, unit, bound| Figure { name, value, unit, bound };
        let (before, after) = seconds.split_at(if self == Self::Quiet { 1 } else { SETTLING });
        let good = |least| figure("good calls, of capacity", goodput(after), "%", Bound::AtLeast(least));
        let rise = |most| {
            let start = counts(before).last().unwrap_or(0.0);
            figure("the limit rises", above(highest(after), start), "%", Bound::AtMost(most))
        };
        match self {
            Self::Steady | Self::Fleet => {
                let mean = mean(after);
                let swing = counts(after).map(|count| (count / mean - 1.0).abs()).fold(0.0, f64::max);
                vec![
                    good(90.0),
                    figure("the limit strays from its mean", swing * 100.0, "%", Bound::AtMost(10.0)),
                ]
            }
            Self::Halves => {
                let is_under = |second: &Second| second.ended > 0 && second.mean_latency() <= profile.target;
                let back = after.windows(STAYS).position(|span| span.iter().all(is_under));
                let back = back.map_or(f64::INFINITY, |start| start as f64);
                vec![figure("latency back under target after", back, " s", Bound::AtMost(10.0))]
            }
            Self::Doubles => {
                let reached = after.windows(SPAN).position(|span| goodput(span) >= 90.0);
                let reached = reached.map_or(f64::INFINITY, |start| (start + SPAN) as f64);
                let settled = mean(&after[after.len() - 20..]);
                vec![
                    figure("90% of the new capacity after", reached, " s", Bound::AtMost(60.0)),
                    figure("overshoot", above(highest(after), settled), "%", Bound::AtMost(15.0)),
                ]
            }
            Self::Surge => vec![rise(10.0)],
            Self::Quiet => vec![rise(0.0)],
            Self::Faults => vec![good(85.0)],
        }
    }
}

impl Figure {
    pub fn target(&self) -> String {
        match self.bound {
            Bound::AtLeast(least) => format!("at least {least}{}", self.unit),
            Bound::AtMost(most) => format!("at most {most}{}", self.unit),
        }
    }

    pub fn is_met(&self) -> bool {
        match self.bound {
            Bound::AtLeast(least) => self.value >= least,
            Bound::AtMost(most) => self.value <= most,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.value.is_finite() {
            write!(f, "{:.0}{}", self.value, self.unit)
        } else {
            f.write_str("never")
        }
    }
}

/// The calls that succeeded within the target, in percent of capacity.
pub fn goodput(seconds: &[Second]) -> f64 {
    let good: u64 = seconds.iter().map(|second| second.good).sum();
    100.0 * good as f64 / seconds.iter().map(|second| second.capacity).sum::<f64>()
}

fn counts(seconds: &[Second]) -> impl Iterator<Item = f64> {
    seconds.iter().flat_map(|second| &second.counts).copied()
}

fn mean(seconds: &[Second]) -> f64 {
    counts(seconds).sum::<f64>() / counts(seconds).count() as f64
}

fn highest(seconds: &[Second]) -> f64 {
    counts(seconds).fold(0.0, f64::max)
}

/// By how many percent `value` lies above `base`.
fn above(value: f64, base: f64) -> f64 {
    (100.0 * (value / base - 1.0)).max(0.0)
}
