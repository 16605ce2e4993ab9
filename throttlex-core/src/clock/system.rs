//! The default clock: the processor's counter, steered to follow UTC.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::{Clock, background};
use crate::time::{MILLISECOND, Micros};

/// How long the counter is trusted before it is compared with UTC again.
const TRUSTED: Micros = 10 * MILLISECOND;
/// When UTC is behind, the clock gives up at most one part in this many of the time that passes.
const SLEW: u64 = 16;

static COUNTER: LazyLock<Counter> = LazyLock::new(Counter::new);
static STEERING: Steering = Steering::new();

/// The default clock. It never goes back, and it follows UTC.
///
/// It reads the processor's counter, and compares that with the system's time every 10 ms of use. If the
/// system's time steps forward, so does this clock. If it steps back, this clock runs up to 6% slow until
/// the two meet. The first reading in a process calibrates the counter, which can take up to 200 ms.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[inline(always)]
    fn now(&self) -> Micros {
        STEERING.read(COUNTER.read()).unwrap_or_else(steer)
    }

    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()> {
        background::sleep_until(deadline)
    }
}

impl SystemClock {
    /// Waits for `work`, or gives `None` at `deadline`. Work that is ready wins over a deadline that is past.
    pub(crate) async fn timeout_at<T>(self, deadline: Micros, work: impl Future<Output = T>) -> Option<T> {
        smol::future::or(work.map(Some), self.sleep_until(deadline).map(|()| None)).await
    }
}

#[cold]
fn steer() -> Micros {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _steering = ONE_AT_A_TIME.lock();
    // UTC is read first: a pause between the two readings then leaves the clock behind, never ahead.
    let utc = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as Micros;
    let counter = COUNTER.read();
    STEERING.read(counter).unwrap_or_else(|| STEERING.steer(counter, utc))
}

struct Counter {
    clock: quanta::Clock,
    /// Microseconds in 2^64 ticks.
    scale: u64,
}

impl Counter {
    fn new() -> Self {
        let clock = quanta::Clock::new();
        let scale = (u128::from(clock.delta_as_nanos(0, 1 << 48)) << 16) / 1_000;
        Self { clock, scale: u64::try_from(scale).unwrap_or(u64::MAX) }
    }

    /// Microseconds since some moment.
    #[inline(always)]
    fn read(&self) -> Micros {
        ((u128::from(self.clock.raw()) * u128::from(self.scale)) >> 64) as Micros
    }
}

/// Turns the counter into the time. Written in the order of its fields and read in the opposite order, so
/// that a reader who overlaps a writer still gets no time earlier than one already given out.
struct Steering {
    floor: AtomicU64,
    offset: AtomicU64,
    /// The counter when it was last compared with UTC.
    since: AtomicU64,
}

impl Steering {
    const NEVER: u64 = 1 << 63;

    const fn new() -> Self {
        Self { floor: AtomicU64::new(0), offset: AtomicU64::new(0), since: AtomicU64::new(Self::NEVER) }
    }

    #[inline(always)]
    fn read(&self, counter: Micros) -> Option<Micros> {
        (counter.wrapping_sub(self.since.load(Acquire)) < TRUSTED)
            .then(|| counter.wrapping_add(self.offset.load(Acquire)).max(self.floor.load(Relaxed)))
    }

    fn steer(&self, counter: Micros, utc: Micros) -> Micros {
        let (since, offset) = (self.since.load(Relaxed), self.offset.load(Relaxed));
        let (mut floor, mut now) = (0, utc);
        if since != Self::NEVER {
            floor = since.wrapping_add(offset) + TRUSTED;
            // A counter that has gone back, as after a suspend, says nothing about the time that passed.
            let passed = counter.saturating_sub(since).max(TRUSTED);
            now = utc.max(since.wrapping_add(offset) + passed - passed / SLEW);
        }
        self.floor.store(floor, Relaxed);
        self.offset.store(now.wrapping_sub(counter), Release);
        self.since.store(counter, Release);
        now.max(floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::SECOND;

    const START: Micros = 1_800_000_000 * SECOND;

    /// Reads the clock at each `(counter, utc)`, checks that it never goes back, and returns its last error.
    fn error_after(readings: impl Iterator<Item = (Micros, Micros)>) -> u64 {
        let (steering, mut last, mut error) = (Steering::new(), 0, 0);
        for (counter, utc) in readings {
            let now = steering.read(counter).unwrap_or_else(|| steering.steer(counter, utc));
            assert!(now >= last, "went back by {} us", last - now);
            (last, error) = (now, now.abs_diff(utc));
        }
        error
    }

    #[test]
    fn a_counter_that_runs_fast_or_slow_does_not_drift_in_a_year() {
        for ppm in [999_500, 1_000_500] {
            assert_eq!(
                error_after((0..525_600).map(|minute| (minute * 60 * ppm, START + minute * 60 * SECOND))),
                0
            );
            assert!(error_after((0..100_000).map(|ms| (ms * ppm / 1_000, START + ms * MILLISECOND))) <= 6);
        }
    }

    #[test]
    fn a_step_back_is_worked_off_and_a_step_forward_is_taken() {
        let stepped = |step: i64, until: u64| {
            let utc = move |ms: Micros| {
                (START + ms * MILLISECOND).saturating_add_signed(if ms < 50 { 0 } else { step })
            };
            error_after((0..until).map(move |ms| (ms * MILLISECOND, utc(ms))))
        };
        assert!(stepped(-1_000_000, 1_000) > 900_000);
        assert_eq!(stepped(-1_000_000, 17_000), 0);
        assert_eq!(stepped(1_000_000, 70), 0);
    }

    #[test]
    fn a_counter_that_restarts_does_not_stop_the_clock() {
        let readings = (0..200).map(|ms| (ms % 100 * MILLISECOND, START + ms * MILLISECOND));
        assert_eq!(error_after(readings), 0);
    }
}
