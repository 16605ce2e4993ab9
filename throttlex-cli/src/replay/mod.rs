//! `throttlex replay`: recorded traffic through the real limiter, on a clock that follows the recording.
//!
//! A [`Player`](player::Player) decides each request, a [`Score`](score::Score) counts the answers, and the
//! [`Report`](report::Report) that comes of it is shown in the terminal and as a page.

mod clock;
mod command;
mod decision_line;
mod namespace;
mod page;
mod player;
mod ranking;
mod report;
mod score;
mod terminal;
mod timeline;

pub use command::run;
