//! The time by which silence is measured.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

const SHORTEST_TICK: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_millis(10);

/// Real time, less the stretches in which the store's thread did not run.
///
/// While calls are waiting the thread looks at its sockets many times in a timeout, and no gap between two
/// looks counts for more than a quarter of one. So a starved or suspended process does not blame Redis for
/// a request that it had not yet written, or for a reply that it had not yet read.
pub(crate) struct Stopwatch {
    elapsed: Duration,
    read_at: Instant,
    /// The shortest timeout since the thread was last idle.
    shortest: Duration,
    tick: Pin<Box<Sleep>>,
}

impl Stopwatch {
    pub(crate) fn new() -> Self {
        let tick = Box::pin(sleep(Duration::ZERO));
        Self { elapsed: Duration::ZERO, read_at: Instant::now(), shortest: Duration::MAX, tick }
    }

    pub(crate) fn read(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.read_at, Instant::now());
        self.elapsed += (self.read_at - before).min((self.shortest / 4).max(SHORTEST_TICK));
        self.elapsed
    }

    /// Notes the timeout of a new call.
    pub(crate) fn watch(&mut self, timeout: Duration) {
        self.shortest = self.shortest.min(timeout);
    }

    /// No call that is waiting has a shorter timeout.
    pub(crate) fn shortest(&self) -> Duration {
        self.shortest
    }

    /// Whether it is time to look for calls that have waited too long.
    pub(crate) fn has_ticked(&self) -> bool {
        self.tick.is_elapsed()
    }

    /// Wakes the task at the next tick.
    pub(crate) fn keep_ticking(&mut self, cx: &mut Context<'_>) {
        let next = self.read_at + (self.shortest / 8).clamp(SHORTEST_TICK, LONGEST_TICK);
        if self.tick.is_elapsed() || next < self.tick.deadline() {
            self.tick.as_mut().reset(next);
        }
        if self.tick.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    /// Notes that no call is waiting.
    pub(crate) fn rest(&mut self) {
        self.shortest = Duration::MAX;
    }
}
