//! Virtual time, and the one executor that everything in it runs on.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use smol::{Executor, Task};
use throttlex::store::Micros;
use throttlex::{Clock, Limiter, LimiterBuilder, ManualClock, MemoryStore};

use super::Wire;

/// Time moves only while nothing can run. It starts where a day begins.
pub struct World {
    time: ManualClock,
    executor: Arc<Executor<'static>>,
    store: MemoryStore,
}

/// How a process's clock differs from the store's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Skew {
    /// Microseconds that it is ahead at the start.
    pub offset: i64,
    /// Thousandths that it runs fast.
    pub drift: i64,
}

/// A process's clock, which keeps its housekeeping in the world.
#[derive(Clone)]
pub struct LocalClock {
    time: ManualClock,
    start: Micros,
    skew: Skew,
    executor: Weak<Executor<'static>>,
}

struct Woken(AtomicBool);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl World {
    pub fn new() -> Self {
        let time = ManualClock::new();
        Self { store: MemoryStore::with_budget(8 << 20).clock(time.clone()), time, executor: Arc::default() }
    }

    /// The true time, which is the store's.
    pub fn now(&self) -> Micros {
        self.time.now()
    }

    /// A clock that tells the true time.
    pub fn clock(&self) -> LocalClock {
        self.skewed_clock(Skew::default())
    }

    pub fn skewed_clock(&self, skew: Skew) -> LocalClock {
        let executor = Arc::downgrade(&self.executor);
        LocalClock { time: self.time.clone(), start: self.now(), skew, executor }
    }

    /// A new connection to the store.
    pub fn wire(&self) -> Wire {
        Wire::new(self.store.clone(), self.clock())
    }

    /// The limiter of a process that reaches the store by `wire`.
    pub fn builder(&self, terms: &str, wire: &Wire) -> LimiterBuilder {
        Limiter::builder(terms).name("fleet").store(wire.clone()).clock(self.clock())
    }

    /// A process with a connection of its own.
    pub fn process(&self, terms: &str) -> (Limiter, Wire) {
        let wire = self.wire();
        (self.builder(terms, &wire).build().unwrap(), wire)
    }

    /// Starts a task, which stops if it is dropped.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Task<T> {
        self.executor.spawn(task)
    }

    /// Runs the world until `future` is done, and then all else that is due at that moment.
    #[track_caller]
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, woken) = (pin!(future), Arc::new(Woken(AtomicBool::new(true))));
        let (waker, began) = (Waker::from(woken.clone()), self.now());
        loop {
            if woken.0.swap(false, Relaxed)
                && let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                while self.executor.try_tick() {}
                return output;
            }
            if !self.executor.try_tick() && !woken.0.load(Relaxed) {
                let wait = self.time.next_wake().filter(|_| self.now() - began < 3_600_000_000);
                self.time.advance(wait.expect("the future never completes"));
            }
        }
    }

    /// As [`run`](Self::run), and says how long it took.
    #[track_caller]
    pub fn time<T>(&self, future: impl Future<Output = T>) -> (T, Duration) {
        let began = self.now();
        (self.run(future), Duration::from_micros(self.now() - began))
    }

    pub fn pass(&self, time: Duration) {
        self.run(self.time.sleep_until(self.now() + time.as_micros() as Micros));
    }
}

impl LocalClock {
    pub async fn sleep(&self, time: Duration) {
        self.sleep_until(self.now() + time.as_micros() as Micros).await;
    }
}

impl Clock for LocalClock {
    fn now(&self) -> Micros {
        let passed = (self.time.now() - self.start) as i64;
        self.start.saturating_add_signed(self.skew.offset + passed * (1_000 + self.skew.drift) / 1_000)
    }

    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()> {
        let local = deadline.saturating_sub(self.start.saturating_add_signed(self.skew.offset));
        self.time.sleep_until(self.start + (local * 1_000).div_ceil((1_000 + self.skew.drift) as u64))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        if let Some(executor) = self.executor.upgrade() {
            executor.spawn(task).detach();
        }
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}
