//! The clock of a replay or a test.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_executor::Executor;
use futures::future::BoxFuture;
use throttlex::store::Micros;
use throttlex::{Clock, ManualClock};

/// A manual clock that runs the limiter's housekeeping itself, so that two replays cannot differ by timing.
#[derive(Clone)]
pub struct ReplayClock {
    time: ManualClock,
    tasks: Arc<Executor<'static>>,
}

impl ReplayClock {
    pub fn new() -> Self {
        Self { time: ManualClock::at(UNIX_EPOCH), tasks: Arc::default() }
    }

    /// Moves on to `time`, and does the housekeeping that is due by then.
    pub fn advance_to(&self, time: Micros) {
        if time > self.now() {
            self.time.set(UNIX_EPOCH + Duration::from_micros(time));
        }
        while self.tasks.try_tick() {}
    }
}

impl Clock for ReplayClock {
    fn now(&self) -> Micros {
        self.time.now()
    }

    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()> {
        self.time.sleep_until(deadline)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.tasks.spawn(task).detach();
    }
}
