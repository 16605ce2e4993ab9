//! The `throttlex` command, run as a user runs it.

mod check;
mod desk;
mod explain;
mod live;
mod manual;
mod permits;
mod redis_replay;
mod replay;
mod report;
mod traffic;
