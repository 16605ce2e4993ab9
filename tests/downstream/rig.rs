//! A limiter on a manual clock, with its events written down.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use throttlex::{BreakerState, Denied, Event, Limiter, LimiterBuilder, ManualClock, Permit, Reason};

pub struct Rig {
    pub limiter: Limiter,
    pub clock: ManualClock,
    events: Arc<Mutex<Vec<String>>>,
}

pub type Waiting<'a> = Pin<Box<dyn Future<Output = Result<Permit, Denied>> + 'a>>;

impl Rig {
    pub fn new(terms: &str) -> Self {
        Self::of(Limiter::builder(terms))
    }

    pub fn of(builder: LimiterBuilder) -> Self {
        let (clock, events) = (ManualClock::new(), Arc::<Mutex<Vec<String>>>::default());
        let log = events.clone();
        let hook = move |event: &Event<'_>| match event {
            Event::Breaker { key, state, .. } => log.lock().unwrap().push(format!("{key} {state}")),
            Event::Adapted { key, count, .. } => log.lock().unwrap().push(format!("{key} {count}")),
            _ => {}
        };
        Self { limiter: builder.clock(clock.clone()).on_event(hook).build().unwrap(), clock, events }
    }

    pub fn acquire(&self, key: &str) -> Permit {
        self.limiter.acquire(key).blocking().unwrap()
    }

    pub fn denial(&self, key: &str) -> (Reason, Option<Duration>) {
        let denied = self.limiter.acquire(key).blocking().unwrap_err();
        (denied.reason(), denied.retry_after())
    }

    pub fn fail(&self, key: &str, calls: usize) {
        (0..calls).for_each(|_| self.acquire(key).fail());
    }

    /// A waiter that has been polled once, and has to wait.
    pub fn waiter<'a>(&'a self, key: &'a str) -> Waiting<'a> {
        let mut waiting: Waiting<'a> = Box::pin(async move { self.limiter.acquire(key).wait().await });
        assert!(poll(&mut waiting).is_none());
        waiting
    }

    pub fn state(&self, key: &str) -> BreakerState {
        self.limiter.health(key).breaker().unwrap()
    }

    pub fn count(&self, key: &str) -> u64 {
        self.limiter.health(key).count().unwrap()
    }

    /// The changes of breakers and counts since this was last called.
    pub fn events(&self) -> Vec<String> {
        std::mem::take(&mut self.events.lock().unwrap())
    }
}

pub fn poll(waiting: &mut Waiting<'_>) -> Option<Permit> {
    waiting.now_or_never().map(Result::unwrap)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
