//! Waiting for what happens in real time.

use std::thread;
use std::time::{Duration, Instant};

/// Blocks until `holds` is true. Panics, naming `what`, after a minute.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
