//! Runs a test on each executor, with tasks and virtual time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::future::{AbortHandle, BoxFuture, abortable};
use futures::task::AtomicWaker;
use futures::{FutureExt, StreamExt};
use smol::future::yield_now;
use throttlex::{Clock, ManualClock, testing};

/// Makes three tests of each `async fn(Stage)`.
macro_rules! on_every_executor {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn tokio() {
                crate::stage::on_tokio(super::$test);
            }

            #[test]
            fn smol() {
                crate::stage::on_smol(super::$test);
            }

            #[test]
            fn block_on() {
                crate::stage::on_block_on(super::$test);
            }
        }
    )*};
}
pub(crate) use on_every_executor;

/// A test's clock and executor. The test and its tasks are in one `testing::scope`.
pub struct Stage {
    pub clock: ManualClock,
    start: u64,
    spawn: Box<dyn Fn(BoxFuture<'static, ()>)>,
    /// How many tasks have been woken and not yet polled.
    runnable: Arc<AtomicUsize>,
}

/// A task on the stage.
pub struct Task<T> {
    ended: Arc<Mutex<Option<(Duration, T)>>>,
    abort: AbortHandle,
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn on_tokio(test: impl AsyncFnOnce(Stage)) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(Stage::play(test, |task| drop(tokio::spawn(task))));
}

pub fn on_smol(test: impl AsyncFnOnce(Stage)) {
    let executor = Arc::new(smol::Executor::new());
    let spawner = executor.clone();
    smol::block_on(executor.run(Stage::play(test, move |task| spawner.spawn(task).detach())));
}

pub fn on_block_on(test: impl AsyncFnOnce(Stage)) {
    let (spawner, tasks) = futures::channel::mpsc::unbounded();
    let test = pin!(Stage::play(test, move |task| spawner.unbounded_send(task).unwrap()));
    let tasks = pin!(tasks.for_each_concurrent(None, std::convert::identity));
    futures::executor::block_on(futures::future::select(test, tasks));
}

impl Stage {
    /// Polls `future` once, so that tasks arrive in the order of the calls, and hands it to the executor.
    pub fn start<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let (ended, clock, start) = (Arc::new(Mutex::new(None)), self.clock.clone(), self.start);
        let slot = ended.clone();
        let (work, abort) = abortable(async move {
            let output = future.await;
            *slot.lock().unwrap() = Some((Duration::from_micros(clock.now() - start), output));
        });
        let mut work = testing::inherit(async { _ = work.await }).boxed();
        if work.as_mut().now_or_never().is_none() {
            (self.spawn)(self.counted(work));
        }
        Task { ended, abort }
    }

    /// The time since the start of the test.
    #[allow(dead_code, reason = "the macro's tests share this file")]
    pub fn elapsed(&self) -> Duration {
        Duration::from_micros(self.clock.now() - self.start)
    }

    /// Lets the tasks run until none can go on.
    pub async fn settle(&self) {
        while self.runnable.load(SeqCst) > 0 {
            yield_now().await;
        }
    }

    /// Lets `time` pass, stopping at every timer on the way.
    pub async fn pass(&self, mut time: Duration) {
        self.settle().await;
        while !time.is_zero() {
            let step = self.clock.next_wake().unwrap_or(time).min(time);
            self.clock.advance(step);
            time -= step;
            self.settle().await;
        }
    }

    async fn play(test: impl AsyncFnOnce(Self), spawn: impl Fn(BoxFuture<'static, ()>) + 'static) {
        let clock = ManualClock::new();
        let stage = Self { start: clock.now(), clock, spawn: Box::new(spawn), runnable: Arc::default() };
        testing::scope(stage.clock.clone(), test(stage)).await;
    }

    fn counted(&self, mut work: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        let (woken, runnable) = (AtomicBool::new(false), self.runnable.clone());
        let bell = Arc::new(Bell { woken, runnable, executor: AtomicWaker::new() });
        bell.wake_by_ref();
        Box::pin(poll_fn(move |cx| {
            bell.executor.register(cx.waker());
            bell.runnable.fetch_sub(bell.woken.swap(false, SeqCst).into(), SeqCst);
            let polled = work.poll_unpin(&mut Context::from_waker(&Waker::from(bell.clone())));
            if polled.is_ready() {
                bell.runnable.fetch_sub(bell.woken.swap(true, SeqCst).into(), SeqCst);
            }
            polled
        }))
    }
}

impl<T> Task<T> {
    /// When it ended, counted from the start of the test.
    pub fn ended_at(&self) -> Option<Duration> {
        self.ended.lock().unwrap().as_ref().map(|(time, _)| *time)
    }

    /// What it gave, which it must have done at `time`.
    #[track_caller]
    pub fn gave_at(&self, time: Duration) -> T {
        assert_eq!(self.ended_at(), Some(time));
        self.ended.lock().unwrap().take().unwrap().1
    }

    /// Has the executor drop its future.
    pub fn cancel(&self) {
        self.abort.abort();
    }
}

/// A task's waker, which keeps the count of runnable tasks.
struct Bell {
    woken: AtomicBool,
    runnable: Arc<AtomicUsize>,
    executor: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.runnable.fetch_add((!self.woken.swap(true, SeqCst)).into(), SeqCst);
        self.executor.wake();
    }
}
