//! The `throttlex` command, run as a user runs it.

mod check;
mod explain;
mod formats;
mod http_reading;
mod live;
mod manual;
mod migration;
mod permits;
mod redis_replay;
mod replay;
mod report;
mod suggest;
mod test;
mod traffic;
mod values;
mod work_dir;
