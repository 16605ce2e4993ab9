//! ThrottleX's own two threads, each started when first needed. One wakes sleepers. The other runs
//! background tasks, which call users' stores, so that a store which blocks stops no timer.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};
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

/// The waker of a task's first poll, which keeps the task until there is a reason to poll it again.
#[derive(Default)]
struct FirstWaker(Mutex<FirstPoll>);

#[derive(Default)]
struct FirstPoll {
    is_woken: bool,
    task: Option<BoxFuture<'static, ()>>,
}

/// Polls `task` here, and spawns it once it is woken. Spawning it at once would cost the caller a system call, to wake
/// the task thread for a poll that finds nothing new.
pub(super) fn start(mut task: BoxFuture<'static, ()>) {
    let waker = Arc::new(FirstWaker::default());
    if task.poll_unpin(&mut Context::from_waker(&Waker::from(waker.clone()))).is_ready() {
        return;
    }
    let mut first = waker.0.lock();
    if first.is_woken {
        drop(first);
        spawn(task);
    } else {
        first.task = Some(task);
    }
}

pub(super) fn spawn(task: BoxFuture<'static, ()>) {
    let tasks = TASKS.get().get_or_init(|| {
        let (sender, tasks) = unbounded::<BoxFuture<'static, ()>>();
        start_thread("throttlex", || {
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

fn start_thread(name: &str, run: impl FnOnce() + Send + 'static) -> Thread {
    let thread = thread::Builder::new().name(name.into()).spawn(run);
    thread.expect("the system refused to start a thread for ThrottleX").thread().clone()
}

impl Wake for FirstWaker {
    fn wake(self: Arc<Self>) {
        let first = std::mem::replace(&mut *self.0.lock(), FirstPoll { is_woken: true, task: None });
        first.task.into_iter().for_each(spawn);
    }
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
        self.thread.get_or_init(|| start_thread("throttlex-timer", || TIMERS.get().run())).unpark();
    }
}
