//! Waiting on threads, and on clocks that run by themselves. No test here needs the machine to be quick.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake};
use std::thread;
use std::time::Instant;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use smol::future::yield_now;
use throttlex::{Clock, Limiter, ManualClock, Reason, SystemClock, TokioClock};

use crate::wait::wait_until;

use crate::stage::{ms, secs};

/// Tasks that fight for slots and a rate, some of which leave the queue at once. A lost wake-up hangs it.
async fn crowd<T: Future>(spawn: impl Fn(BoxFuture<'static, ()>) -> T) {
    let (start, limiter) = (Instant::now(), Limiter::new("2000/s burst 100, 3 concurrent").unwrap());
    let (running, served) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let task = |_| {
        let (limiter, running, served) = (limiter.clone(), running.clone(), served.clone());
        spawn(Box::pin(async move {
            for _ in 0..10 {
                drop(limiter.acquire(()).wait().now_or_never());
                let permit = limiter.acquire(()).wait().await.unwrap();
                let others = running.fetch_add(1, SeqCst);
                yield_now().await;
                running.fetch_sub(1, SeqCst);
                served.fetch_add(usize::from(others < 3), SeqCst);
                drop(permit);
            }
        }))
    };
    join_all((0..50).map(task)).await;
    assert_eq!(served.load(SeqCst), 500);
    assert!(start.elapsed() >= ms(199));
}

#[test]
fn a_crowd_on_tokio_with_no_timers_of_its_own() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    runtime.block_on(crowd(tokio::spawn));
}

#[test]
fn a_crowd_on_smol() {
    smol::block_on(crowd(smol::spawn));
}

#[test]
fn a_crowd_of_threads_under_block_on() {
    futures::executor::block_on(crowd(|task| {
        let (done, ended) = futures::channel::oneshot::channel();
        thread::spawn(move || {
            futures::executor::block_on(task);
            done.send(())
        });
        ended
    }));
}

#[test]
fn blocking_waits_until_another_thread_moves_the_clock() {
    let clock = ManualClock::new();
    let limiter = Limiter::builder("1/min").clock(clock.clone()).build().unwrap();
    limiter.check(()).wait().blocking().unwrap();
    assert_eq!(limiter.check(()).wait_at_most(secs(59)).blocking().unwrap_err().reason(), Reason::Limited);

    let waiter = thread::spawn(move || limiter.check(()).wait().blocking());
    wait_until("the thread sleeps", || clock.next_wake() == Some(secs(60)));
    assert!(!waiter.is_finished());
    clock.advance(secs(60));
    assert_eq!(waiter.join().unwrap().unwrap().reset_after(), secs(60));
}

#[test]
fn blocking_waits_inside_any_executor() {
    let (start, limiter) = (Instant::now(), Limiter::new("1/20ms").unwrap());
    let twice = || async { [(); 2].map(|()| limiter.check(()).wait().blocking().unwrap()) };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(twice());
    smol::block_on(twice());
    futures::executor::block_on(twice());
    assert!(start.elapsed() >= ms(99));
}

#[tokio::test(start_paused = true)]
async fn the_tokio_clock_follows_paused_time() {
    let (start, limiter) = (tokio::time::Instant::now(), Limiter::builder("1/hour").clock(TokioClock::new()));
    let limiter = limiter.build().unwrap();
    let wait =
        async |most| (limiter.check(()).wait_at_most(secs(most)).await.is_ok(), start.elapsed().as_secs());
    let ends = join_all([0, 9000, 9000, 5000].map(wait)).await;
    assert_eq!(ends, [(true, 0), (true, 3600), (true, 7200), (false, 5000)]);
}

#[tokio::test(start_paused = true)]
async fn the_tokio_clock_rounds_a_wait_up_to_its_milliseconds() {
    let limiter = Limiter::builder("3/s leaky").clock(TokioClock::new()).build().unwrap();
    let start = tokio::time::Instant::now();
    limiter.check(()).wait().await.unwrap();
    limiter.check(()).wait().await.unwrap();
    assert_eq!(start.elapsed(), ms(334));
}

#[test]
fn a_background_task_that_blocks_stops_no_timer() {
    let (done, ended) = mpsc::channel();
    SystemClock.spawn(Box::pin(async move {
        let limiter = Limiter::new("1/20ms").unwrap();
        done.send([(); 2].map(|()| limiter.check(()).wait().blocking().is_ok())).unwrap();
    }));
    assert_eq!(ended.recv_timeout(secs(60)), Ok([true; 2]));
}

#[test]
fn a_waker_that_panics_stops_no_timer() {
    struct Faulty;
    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            panic!("the executor's own fault");
        }
    }

    let deadline = SystemClock.now() + 50_000;
    let mut first = SystemClock.sleep_until(deadline);
    let _pending = first.poll_unpin(&mut Context::from_waker(&Arc::new(Faulty).into()));
    let (done, ended) = mpsc::channel();
    SystemClock.spawn(SystemClock.sleep_until(deadline).map(move |()| done.send(()).unwrap()).boxed());
    assert_eq!(ended.recv_timeout(secs(60)), Ok(()));
}
