//! Each key's peak use, in memory that does not grow with the number of keys.

use std::collections::VecDeque;

use anyhow::Result;
use clap::ValueEnum;
use throttlex::KeyBytes;
use throttlex::store::Micros;

use crate::distribution::Distribution;
use crate::sorter::{SortKeyHasher, Sorter};
use crate::traffic::{DAY, HOUR, MINUTE, SECOND};

/// The low bits of a place in the sorter hold the time, and the other 76 a hash of the key.
const TIME_BITS: u32 = 52;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PeakPeriod {
    #[value(alias = "s")]
    Second,
    #[value(alias = "min")]
    Minute,
    #[value(alias = "h")]
    Hour,
    #[value(alias = "d")]
    Day,
}

/// Costs, to be sorted by key and then by time.
pub struct Peaks {
    sorter: Sorter,
    hasher: SortKeyHasher,
}

/// One key's requests of the last day, and a window of each period over them.
#[derive(Default)]
struct KeyHistory {
    requests: VecDeque<(Micros, u64)>,
    windows: [PeakWindow; 4],
}

#[derive(Clone, Copy, Default)]
struct PeakWindow {
    /// How many of the latest requests it holds, and their cost.
    length: usize,
    used: u128,
    peak: u128,
}

impl PeakPeriod {
    pub const ALL: [Self; 4] = [Self::Second, Self::Minute, Self::Hour, Self::Day];

    pub fn length(self) -> Micros {
        [SECOND, MINUTE, HOUR, DAY][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["second", "minute", "hour", "day"][self as usize]
    }

    /// As a limit writes it.
    pub fn unit(self) -> &'static str {
        ["s", "min", "hour", "day"][self as usize]
    }
}

impl Peaks {
    pub fn new() -> Self {
        Self { sorter: Sorter::new(), hasher: SortKeyHasher::new() }
    }

    /// Requests may come in any order. One that `is_refunded`, as under `count when`, still needs room for its cost.
    pub fn count(&mut self, key: KeyBytes, time: Micros, cost: u64, is_refunded: bool) -> Result<()> {
        self.sorter.push(self.hasher.place(key) << TIME_BITS | u128::from(time), &(cost, is_refunded))
    }

    /// The keys by their peak, for each of [`PeakPeriod::ALL`].
    pub fn finish(self) -> Result<[Distribution; 4]> {
        let (mut sorted, mut peaks) = (self.sorter.finish()?, <[Distribution; 4]>::default());
        let (mut history, mut current) = (KeyHistory::default(), None);
        while let Some((place, (cost, is_refunded))) = sorted.pop::<(u64, bool)>()? {
            if current.replace(place >> TIME_BITS) != current {
                history.end(&mut peaks);
            }
            history.add(place as u64 & ((1 << TIME_BITS) - 1), cost, is_refunded);
        }
        history.end(&mut peaks);
        Ok(peaks)
    }
}

impl KeyHistory {
    fn add(&mut self, time: Micros, cost: u64, is_refunded: bool) {
        let (kept, refund) = if is_refunded { (0, cost) } else { (cost, 0) };
        self.requests.push_back((time, kept));
        for (window, period) in self.windows.iter_mut().zip(PeakPeriod::ALL) {
            (window.length, window.used) = (window.length + 1, window.used + u128::from(kept));
            while let (oldest, cost) = self.requests[self.requests.len() - window.length]
                && oldest + period.length() <= time
            {
                (window.length, window.used) = (window.length - 1, window.used - u128::from(cost));
            }
            window.peak = window.peak.max(window.used + u128::from(refund));
        }
        self.requests.drain(..self.requests.len() - self.windows[PeakPeriod::Day as usize].length);
    }

    /// Adds the key's peaks, and makes room for the next key.
    fn end(&mut self, peaks: &mut [Distribution; 4]) {
        if !self.requests.is_empty() {
            for (window, peaks) in std::mem::take(&mut self.windows).into_iter().zip(peaks) {
                peaks.add(window.peak.try_into().unwrap_or(u64::MAX));
            }
            self.requests.clear();
        }
    }
}
