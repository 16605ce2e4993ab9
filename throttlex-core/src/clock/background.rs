//! The one thread, started when first needed, that runs timers and housekeeping.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use smol::Executor;

use super::timers::{Alarm, Sleep, Timers, wake_due};
use super::{Clock, SystemClock};
use crate::time::{Micros, SECOND};

static BACKGROUND: LazyLock<Arc<Background>> = LazyLock::new(Arc::default);

#[derive(Default)]
struct Background {
    timers: Mutex<Timers>,
    executor: Executor<'static>,
    thread: OnceLock<Thread>,
}

pub(super) fn spawn(task: BoxFuture<'static, ()>) {
    // A panic in somebody's store or event hook ends that task alone.
    BACKGROUND.executor.spawn(AssertUnwindSafe(task).catch_unwind()).detach();
    BACKGROUND.thread();
}

pub(super) fn sleep_until(deadline: Micros) -> BoxFuture<'static, ()> {
    Box::pin(Sleep::new(BACKGROUND.clone(), deadline))
}

impl Background {
    fn thread(&self) -> &Thread {
        self.thread.get_or_init(|| {
            let thread = thread::Builder::new().name("throttlex".into()).spawn(|| BACKGROUND.run());
            thread.expect("the system refused to start ThrottleX's timer thread").thread().clone()
        })
    }

    fn run(&self) {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut tasks = pin!(self.executor.run(std::future::pending::<()>()));
        loop {
            wake_due(self);
            let _never_ready = tasks.as_mut().poll(&mut Context::from_waker(&waker));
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

impl Alarm for Background {
    fn time(&self) -> Micros {
        SystemClock.now()
    }

    fn timers(&self) -> &Mutex<Timers> {
        &self.timers
    }

    fn on_earlier_deadline(&self) {
        self.thread().unpark();
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
