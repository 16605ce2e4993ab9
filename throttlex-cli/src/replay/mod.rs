//! `throttlex replay`: recorded traffic through the real limiter, on a clock that follows the recording.
//!
//! A [`Player`](crate::player::Player) decides each request, a [`ReplayStats`](stats::ReplayStats) counts the answers, and the
//! [`Report`](report::Report) that comes of it is shown in the terminal and as a page.

mod chart;
mod command;
mod headroom;
mod page;
mod ranking;
mod report;
mod stats;
mod terminal;
mod time_series;

pub use command::run;
