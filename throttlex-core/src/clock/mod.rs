//! Clocks, timers, and the threads that run them.

mod background;
mod manual;
mod per_process;
mod steering;
mod system;
mod timers;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

pub use manual::ManualClock;
pub use per_process::PerProcess;
use system::Machine;
pub use system::SystemClock;

use crate::time::Micros;

/// The latest time that a clock may tell, which leaves room to add any period or ban to it.
pub(crate) const LATEST: Micros = (1 << 62) - 1;

/// Tells the time and waits for it.
pub trait Clock: Send + Sync + 'static {
    /// Microseconds since the Unix epoch, below 2^62.
    fn now(&self) -> Micros;

    /// Completes once [`now`](Self::now) has reached `deadline`. It may be polled on any thread.
    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()>;

    /// Runs a limiter's housekeeping, by default on ThrottleX's own thread. A simulation overrides this
    /// to keep everything on one executor.
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        background::spawn(task);
    }
}

impl<C: Clock + ?Sized> Clock for Arc<C> {
    fn now(&self) -> Micros {
        (**self).now()
    }

    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()> {
        (**self).sleep_until(deadline)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        (**self).spawn(task);
    }
}

/// Any clock, cheap to clone. The system clock, which is the default, is read with no virtual call.
#[derive(Clone)]
pub struct AnyClock(Source);

#[derive(Clone)]
enum Source {
    System(&'static Machine),
    Other(Arc<dyn Clock>),
}

impl Default for AnyClock {
    fn default() -> Self {
        Self(Source::System(Machine::get()))
    }
}

impl AnyClock {
    /// Wraps `clock`.
    pub fn new(clock: impl Clock) -> Self {
        let any: &dyn std::any::Any = &clock;
        match any.downcast_ref::<Self>() {
            Some(wrapped) => wrapped.clone(),
            None if any.is::<SystemClock>() => Self::default(),
            None => Self(Source::Other(Arc::new(clock))),
        }
    }

    /// Whether it is the [`SystemClock`].
    #[inline(always)]
    pub fn is_system(&self) -> bool {
        matches!(self.0, Source::System(_))
    }

    /// Polls `task` once on this thread, and leaves the rest of it to [`spawn`](Clock::spawn).
    pub fn start(&self, mut task: BoxFuture<'static, ()>) {
        match &self.0 {
            Source::System(_) => background::start(task),
            Source::Other(clock) if task.as_mut().now_or_never().is_none() => clock.spawn(task),
            Source::Other(_) => {}
        }
    }

    fn get(&self) -> &dyn Clock {
        if let Source::Other(clock) = &self.0 { &**clock } else { &SystemClock }
    }
}

impl Clock for AnyClock {
    #[inline(always)]
    fn now(&self) -> Micros {
        match &self.0 {
            Source::System(machine) => machine.now(),
            Source::Other(clock) => clock.now(),
        }
    }

    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()> {
        self.get().sleep_until(deadline)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.get().spawn(task);
    }
}

impl std::fmt::Debug for AnyClock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AnyClock").field("now", &self.now()).finish()
    }
}
