//! The default clock: the processor's counter, steered to follow UTC.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::per_process::PerProcess;
use super::steering::{History, Sources, Steering};
use super::{Clock, background};
use crate::time::Micros;

static MACHINE: LazyLock<Machine> = LazyLock::new(Machine::new);
static STEERING: Steering = Steering::new();
static HISTORY: PerProcess<Mutex<History>> = PerProcess::new();

/// The default clock. It follows UTC, and goes back only if the system's time is set back by over a minute.
///
/// It reads the processor's counter, and compares that with the system's clocks every 10 ms of use. While
/// the counter disagrees with the system's monotonic time, and for a minute after, it reads that instead.
/// The first reading in a process calibrates the counter, which can take up to 200 ms.
///
/// If the system's time steps forward, so does this clock. After a step back of up to a minute, this clock
/// runs 6% slow until the two meet. It follows a longer step at once, and sleeps then keep their length.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[inline(always)]
    fn now(&self) -> Micros {
        Machine::get().now()
    }

    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()> {
        background::sleep_until(STEERING.steady_deadline(deadline, || self.now()))
    }
}

impl SystemClock {
    /// Whether this thread is the one that [`spawn`](Clock::spawn) runs tasks on. All limiters share it, so
    /// nothing on it may block.
    pub fn is_background_thread() -> bool {
        background::is_task_thread()
    }

    /// The time as it would be had the clock never stepped back. Timers run on this.
    pub(super) fn steady(self) -> Micros {
        STEERING.steady(|| self.now())
    }
}

#[cold]
fn by_system() -> Micros {
    STEERING.by_system(&*MACHINE, || HISTORY.get())
}

/// The calibrated sources of the [`SystemClock`].
pub(super) struct Machine {
    counter: quanta::Clock,
    /// Microseconds in 2^64 ticks of the counter.
    scale: u64,
    started: Instant,
}

impl Machine {
    #[inline(always)]
    pub(super) fn get() -> &'static Self {
        &MACHINE
    }

    #[inline(always)]
    pub(super) fn now(&self) -> Micros {
        STEERING.by_counter(self.counter()).unwrap_or_else(by_system)
    }

    fn new() -> Self {
        let counter = quanta::Clock::new();
        let scale = (u128::from(counter.delta_as_nanos(0, 1 << 48)) << 16) / 1_000;
        Self { counter, scale: u64::try_from(scale).unwrap_or(u64::MAX), started: Instant::now() }
    }
}

impl Sources for Machine {
    #[inline(always)]
    fn counter(&self) -> Micros {
        ((u128::from(self.counter.raw()) * u128::from(self.scale)) >> 64) as Micros
    }

    fn monotonic(&self) -> Micros {
        let elapsed = self.started.elapsed();
        elapsed.as_secs() * 1_000_000 + Micros::from(elapsed.subsec_micros())
    }

    fn utc(&self) -> Micros {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as Micros
    }
}
