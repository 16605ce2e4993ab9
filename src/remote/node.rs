//! The health of one node of a store.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use throttlex_core::breaker::{Breaker, BreakerState, Pass};
use throttlex_core::time::SECOND;
use throttlex_core::{BreakerSettings, Micros};

pub(super) struct Node {
    /// When it last answered.
    pub(super) heard: AtomicU64,
    /// Until when the breaker need not be asked, as it would deny. 0 if it has to be.
    open_until: AtomicU64,
    breaker: Mutex<Breaker>,
}

impl Node {
    pub(super) fn new(settings: BreakerSettings) -> Self {
        Self {
            heard: AtomicU64::new(0),
            open_until: AtomicU64::new(0),
            breaker: Mutex::new(Breaker::new(settings)),
        }
    }

    /// Starts again with a closed breaker.
    pub(super) fn restart(&self, settings: BreakerSettings) {
        self.change(|breaker| *breaker = Breaker::new(settings));
    }

    /// Takes no lock. A denial is trusted for a second at most, which also covers a clock that steps back.
    #[inline]
    pub(super) fn is_open(&self, now: impl FnOnce() -> Micros) -> bool {
        let until = self.open_until.load(Relaxed);
        until != 0 && (1..=SECOND).contains(&until.wrapping_sub(now()))
    }

    /// A pass unless the breaker denies, and its new state if that has changed.
    pub(super) fn admit(&self, now: Micros) -> (Option<Pass>, Option<BreakerState>) {
        if self.is_open(|| now) {
            return (None, None);
        }
        self.change(|breaker| {
            breaker
                .admit(now)
                .inspect_err(|wait| self.open_until.store(now + SECOND.min(*wait), Relaxed))
                .ok()
        })
    }

    /// Counts a call's outcome, if it had one. Returns the breaker's new state if that has changed.
    pub(super) fn record(&self, pass: Pass, failed: Option<bool>, now: Micros) -> Option<BreakerState> {
        let ((), change) = self.change(|breaker| match failed {
            Some(failed) => {
                breaker.record(pass, failed, now);
            }
            None => {
                breaker.cancel(pass);
            }
        });
        change
    }

    fn change<R>(&self, change: impl FnOnce(&mut Breaker) -> R) -> (R, Option<BreakerState>) {
        let mut breaker = self.breaker.lock();
        self.open_until.store(0, Relaxed);
        let (before, result) = (breaker.state(), change(&mut breaker));
        (result, Some(breaker.state()).filter(|after| *after != before))
    }
}
