//! ThrottleX's own two threads, each started when first needed. One wakes sleepers. The other runs
//! background tasks, which call users' stores, so that a store which blocks stops no timer.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use futures_lite::future::block_on;
use parking_lot::Mutex;

use super::SystemClock;
use super::per_process::PerProcess;
use super::timers::{Alarm, Sleep, Timers, wake_due};
use crate::time::{Micros, SECOND};

static TIMERS: PerProcess<Arc<TimerThread>> = PerProcess::new();
static TASKS: PerProcess<OnceLock<UnboundedSender<BoxFuture<'static, ()>>>> = PerProcess::new();

thread_local! {
    static RUNS_TASKS: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct TimerThread {
    timers: Mutex<Timers>,
    thread: OnceLock<Thread>,
}

pub(super) fn spawn(task: BoxFuture<'static, ()>) {
    let tasks = TASKS.get().get_or_init(|| {
        let (sender, tasks) = unbounded::<BoxFuture<'static, ()>>();
        start("throttlex", || {
            RUNS_TASKS.set(true);
            // A panic in somebody's store ends that task alone.
            block_on(tasks.for_each_concurrent(None, |task| AssertUnwindSafe(task).catch_unwind().map(drop)));
        });
        sender
    });
    tasks.unbounded_send(task).expect("the task thread never ends");
}

pub(super) fn is_task_thread() -> bool {
    RUNS_TASKS.get()
}

/// `deadline` is in [steady](SystemClock::steady) time.
pub(super) fn sleep_until(deadline: Micros) -> BoxFuture<'static, ()> {
    Box::pin(Sleep::new(TIMERS.get().clone(), deadline))
}

fn start(name: &str, run: impl FnOnce() + Send + 'static) -> Thread {
    let thread = thread::Builder::new().name(name.into()).spawn(run);
    thread.expect("the system refused to start a thread for ThrottleX").thread().clone()
}

impl TimerThread {
    fn run(&self) {
        loop {
            wake_due(self);
            let next = self.timers.lock().next_deadline();
            match next {
                // The clock can jump ahead of the system's timers, as it does after a suspend.
                Some(next) => {
                    thread::park_timeout(Duration::from_micros(next.saturating_sub(self.time()).min(SECOND)))
                }
                None => thread::park(),
            }
        }
    }
}

impl Alarm for TimerThread {
    fn time(&self) -> Micros {
        SystemClock.steady()
    }

    fn timers(&self) -> &Mutex<Timers> {
        &self.timers
    }

    fn on_earlier_deadline(&self) {
        self.thread.get_or_init(|| start("throttlex-timer", || TIMERS.get().run())).unpark();
    }
}
