//! `throttlex suggest`: how much the keys in recorded traffic use, and a limit that few of them would meet.
//!
//! A sliding window of `N` denies a key at least once exactly if the key's peak in any span of that length is
//! above `N`. So one pass over the peaks answers for every limit, and agrees with a replay of each.

mod command;
mod peaks;

pub use command::run;
pub use peaks::PeakPeriod;
