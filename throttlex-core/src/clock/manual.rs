//! A clock for tests and replays.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::timers::{Alarm, Sleep, Timers, wake_due};
use super::{Clock, LATEST};
use crate::time::{DAY, Micros};

/// A clock that moves only when it is told to. Clones share their time.
#[derive(Clone)]
pub struct ManualClock(Arc<Shared>);

struct Shared {
    now: AtomicU64,
    timers: Mutex<Timers>,
}

impl ManualClock {
    /// A clock at 2026-01-01T00:00:00Z, where a day and a month begin.
    pub fn new() -> Self {
        Self::at(UNIX_EPOCH + Duration::from_micros(20_454 * DAY))
    }

    /// A clock at `time`, cut to whole microseconds. A time before 1970 is taken as the epoch.
    pub fn at(time: SystemTime) -> Self {
        Self(Arc::new(Shared { now: AtomicU64::new(since_epoch(time)), timers: Mutex::default() }))
    }

    /// Moves the clock on by whole microseconds, and wakes the waiters that are then due.
    pub fn advance(&self, by: Duration) {
        let _always = self.0.now.fetch_update(SeqCst, SeqCst, |now| Some((now + whole(by)).min(LATEST)));
        wake_due(&*self.0);
    }

    /// Sets the clock, forwards or back, and wakes the waiters that are then due.
    pub fn set(&self, time: SystemTime) {
        self.0.now.store(since_epoch(time), SeqCst);
        wake_due(&*self.0);
    }

    /// The clock's time.
    pub fn time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.now())
    }

    /// How far to [`advance`](Self::advance) to wake the next sleeper, if there is one.
    pub fn next_wake(&self) -> Option<Duration> {
        let deadline = self.0.timers.lock().next_deadline()?;
        Some(Duration::from_micros(deadline.saturating_sub(self.now())))
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Micros {
        self.0.time()
    }

    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()> {
        Box::pin(Sleep::new(self.0.clone(), deadline))
    }
}

impl Alarm for Shared {
    fn time(&self) -> Micros {
        self.now.load(SeqCst)
    }

    fn timers(&self) -> &Mutex<Timers> {
        &self.timers
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock").field("now", &self.now()).finish()
    }
}

fn since_epoch(time: SystemTime) -> Micros {
    whole(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

fn whole(duration: Duration) -> Micros {
    duration.as_micros().min(u128::from(LATEST)) as Micros
}
