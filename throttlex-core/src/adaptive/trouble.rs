//! Telling overload from the failures and stragglers that any service has.

use super::ratio::Ratio;
use crate::time::Micros;

/// One call in this many may fail or miss the target without being taken for overload.
const TOLERATED: u64 = 20;
/// The bad calls beyond that share that are put down to chance, however few the calls.
const CHANCE: u64 = 3;

/// A run of calls in which too many were bad: a cumulative sum test.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Trouble {
    /// Bad calls beyond the tolerated share, times [`TOLERATED`].
    excess: u64,
    calls: u64,
    failures: u64,
    /// When the first and the latest bad call were admitted.
    admitted: [Micros; 2],
    /// When they ended.
    ended: [Micros; 2],
}

impl Trouble {
    pub fn add(&mut self, bad: bool, failed: bool, admitted: Micros, now: Micros) {
        if self.calls == 0 {
            (self.admitted, self.ended) = ([admitted; 2], [now; 2]);
        } else if bad {
            (self.admitted[1], self.ended[1]) = (admitted, now);
        }
        self.excess = (self.excess + if bad { TOLERATED } else { 0 }).saturating_sub(1);
        self.calls += 1;
        self.failures += u64::from(failed);
    }

    /// Whether good calls have made up for the bad ones.
    pub fn is_over(&self) -> bool {
        self.excess == 0
    }

    /// Whether it is more than chance, at `volume` calls a beat. More calls give chance more tries.
    pub fn is_overload(&self, volume: u64) -> bool {
        self.excess >= (CHANCE + volume / 32) * TOLERATED
    }

    /// The share of the admitted rate that the service did not keep up with: calls that went in over one
    /// second and came out over two were twice too many.
    pub fn shortfall(&self) -> Ratio {
        let span = |[first, latest]: [Micros; 2]| latest.saturating_sub(first);
        Ratio::share(span(self.ended).saturating_sub(span(self.admitted)), span(self.ended))
    }

    /// The share of calls that failed, discounted so that a blip of a few milliseconds is not an outage.
    pub fn failing(&self, volume: u64) -> Ratio {
        Ratio::share(self.failures, self.calls + 4 + volume / 2)
    }
}
