//! Telling overload from the failures and stragglers that any service has.

use super::ratio::Ratio;
use crate::time::Micros;

/// One call in this many may fail or miss the target without being taken for overload.
const TOLERATED_ONE_IN: u64 = 20;
/// The bad calls beyond that share that are taken for noise, however few the calls.
const NOISE_MARGIN: u64 = 3;

/// A run of calls in which too many were bad: a cumulative sum test.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct OverloadDetector {
    /// Bad calls beyond the tolerated share, times [`TOLERATED_ONE_IN`].
    excess: u64,
    calls: u64,
    failures: u64,
    /// When the first and the latest bad call were admitted.
    admitted: [Micros; 2],
    /// When they ended.
    ended: [Micros; 2],
}

impl OverloadDetector {
    pub fn add(&mut self, bad: bool, failed: bool, admitted: Micros, now: Micros) {
        if self.calls == 0 {
            (self.admitted, self.ended) = ([admitted; 2], [now; 2]);
        } else if bad {
            (self.admitted[1], self.ended[1]) = (admitted, now);
        }
        self.excess = (self.excess + if bad { TOLERATED_ONE_IN } else { 0 }).saturating_sub(1);
        self.calls += 1;
        self.failures += u64::from(failed);
    }

    /// Whether good calls have made up for the bad ones.
    pub fn is_clear(&self) -> bool {
        self.excess == 0
    }

    /// Whether the excess is more than noise, at `throughput` calls a tick. The margin grows with throughput, as
    /// random runs of bad calls are then more frequent.
    pub fn is_overload(&self, throughput: u64) -> bool {
        self.excess >= (NOISE_MARGIN + throughput / 32) * TOLERATED_ONE_IN
    }

    /// The share of the admitted rate that the service did not keep up with: calls that went in over one
    /// second and came out over two were twice too many.
    pub fn shortfall(&self) -> Ratio {
        let span = |[first, latest]: [Micros; 2]| latest.saturating_sub(first);
        Ratio::share(span(self.ended).saturating_sub(span(self.admitted)), span(self.ended))
    }

    /// The share of calls that failed, discounted so that a blip of a few milliseconds is not an outage.
    pub fn failing(&self, throughput: u64) -> Ratio {
        Ratio::share(self.failures, self.calls + 4 + throughput / 2)
    }
}
