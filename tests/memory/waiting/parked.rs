//! Waiters that are kept but no longer polled.

use std::sync::{Arc, Mutex, mpsc};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::future::{BoxFuture, poll_fn};
use futures::{FutureExt, poll};
use throttlex::store::{Amendment, Charges, Few, Micros, Receipt, Verdict};
use throttlex::{Clock, Limiter, ManualClock, MemoryStore, Store, StoreError, TokioClock, async_trait};

use crate::admitted;
use crate::stage::{Stage, ms, on_every_executor, secs};

on_every_executor!(
    the_turn_passes_on_and_the_place_is_kept,
    a_waiter_that_is_parked_as_it_sleeps_costs_a_few_milliseconds,
    many_cost_one_delay_wherever_they_stand,
    the_turn_does_not_pass_before_it_has_come,
    a_freed_slot_passes_on,
    a_timeout_does_not_fail_on_an_idle_limit,
    a_waiter_that_is_parked_in_a_call_to_the_store_passes_on,
    a_slow_store_keeps_the_order,
    a_clock_that_jumps_keeps_the_order,
    parked_waiters_count_toward_a_full_queue,
);

/// A waiter that has been polled once.
pub fn parked(limiter: &Limiter, cost: u64) -> BoxFuture<'static, bool> {
    let limiter = limiter.clone();
    let mut call = async move { limiter.check(()).cost(cost).wait().await.is_ok() }.boxed();
    assert_eq!(call.as_mut().now_or_never(), None);
    call
}

async fn the_turn_passes_on_and_the_place_is_kept(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let first = parked(&limiter, 1);
    let others = [1; 3].map(|cost| stage.waiter(&limiter, cost));
    stage.pass(ms(1500)).await;
    let resumed = stage.start(first);
    stage.pass(secs(5)).await;
    assert!(resumed.gave_at(secs(2)));
    assert_eq!(admitted(&others), [1000, 3000, 4000].map(Some));
}

async fn a_waiter_that_is_parked_as_it_sleeps_costs_a_few_milliseconds(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let mut first = parked(&limiter, 1);
    let second = stage.waiter(&limiter, 1);
    assert!(poll!(&mut first).is_pending());
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&[second]), [Some(1004)]);
}

async fn many_cost_one_delay_wherever_they_stand(stage: Stage) {
    let limiter = stage.used("1000/s", 1000);
    let (mut kept, mut polled) = (Vec::new(), Vec::new());
    for _ in 0..100 {
        kept.extend([1; 5].map(|cost| parked(&limiter, cost)));
        polled.push(stage.waiter(&limiter, 1));
    }
    stage.settle().await;
    assert!(kept.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&polled), [Some(1005); 100]);
}

async fn the_turn_does_not_pass_before_it_has_come(stage: Stage) {
    let limiter = stage.used("10/s bucket", 10);
    let large = parked(&limiter, 10);
    let small = stage.waiter(&limiter, 1);
    stage.pass(ms(900)).await;
    let large = stage.start(large);
    stage.pass(secs(1)).await;
    assert!(large.gave_at(secs(1)));
    assert_eq!(admitted(&[small]), [Some(1100)]);
}

async fn a_freed_slot_passes_on(stage: Stage) {
    let limiter = stage.limiter("1 concurrent");
    let permit = limiter.acquire(()).await.unwrap();
    let mut first = parked(&limiter, 1);
    let second = stage.waiter(&limiter, 1);
    assert!(poll!(&mut first).is_pending());
    drop(permit);
    stage.pass(secs(1)).await;
    assert_eq!(admitted(&[second]), [Some(4)]);
}

async fn a_timeout_does_not_fail_on_an_idle_limit(stage: Stage) {
    for timeout in [Duration::ZERO, ms(1), secs(1)] {
        let limiter = stage.used("1/s", 1);
        let _kept = parked(&limiter, 1);
        stage.pass(secs(60)).await;
        let waiter = stage.waiter_for(&limiter, timeout);
        stage.pass(ms(3)).await;
        assert!(admitted(&[waiter])[0].is_some(), "{timeout:?}");
    }
}

/// A store that takes 30 ms to answer.
struct Slow(MemoryStore, ManualClock);

#[async_trait]
impl Store for Slow {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        self.1.sleep_until(self.1.now() + 30_000).await;
        self.0.decide(charges).await
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        self.0.amend(amendment).await
    }
}

fn on_slow_store(stage: &Stage) -> Limiter {
    let store = Slow(MemoryStore::new().clock(stage.clock.clone()), stage.clock.clone());
    let builder = Limiter::builder("1/s fixed; nodes 1").name("slow").store(store).store_timeout(secs(9));
    builder.clock(stage.clock.clone()).build().unwrap()
}

async fn a_waiter_that_is_parked_in_a_call_to_the_store_passes_on(stage: Stage) {
    let limiter = on_slow_store(&stage);
    let _used = stage.waiter(&limiter, 1);
    let mut first = parked(&limiter, 1);
    stage.pass(ms(30)).await;
    // It is denied, joins the queue and asks again.
    assert!(poll!(&mut first).is_pending());
    let second = stage.waiter(&limiter, 1);
    assert!(poll!(&mut first).is_pending());
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&[second]), [Some(1030)]);
}

async fn a_slow_store_keeps_the_order(stage: Stage) {
    let limiter = on_slow_store(&stage);
    let waiters = [1; 4].map(|cost| stage.waiter(&limiter, cost));
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&waiters), [30, 1030, 2030, 3030].map(Some));
}

async fn a_clock_that_jumps_keeps_the_order(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let mut waiters = [1; 3].map(|cost| parked(&limiter, cost));
    stage.clock.advance(secs(60));
    let polled = [2, 1, 0].map(|index| waiters[index].as_mut().now_or_never());
    assert_eq!(polled, [None, None, Some(true)]);
}

async fn parked_waiters_count_toward_a_full_queue(stage: Stage) {
    let limiter = Limiter::builder("1/s").clock(stage.clock.clone()).max_waiters(2).build().unwrap();
    limiter.check(()).await.unwrap();
    let _waiters = (parked(&limiter, 1), stage.waiter(&limiter, 1));
    stage.pass(ms(500)).await;
    assert_eq!(limiter.check(()).wait().await.unwrap_err().reason(), throttlex::Reason::QueueFull);
}

#[test]
fn the_turn_passes_on_a_clock_that_nobody_moves() {
    let limiter = Limiter::builder("1 concurrent").clock(ManualClock::new()).build().unwrap();
    let permit = limiter.acquire(()).blocking().unwrap();
    let _kept = parked(&limiter, 1);
    drop(permit);
    limiter.check(()).wait().blocking().unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_turn_passes_under_paused_time() {
    let limiter = Limiter::builder("1/hour").clock(TokioClock::new()).build().unwrap();
    let start = tokio::time::Instant::now();
    limiter.check(()).await.unwrap();
    let mut kept = [1, 1].map(|cost| parked(&limiter, cost));
    let mut last = parked(&limiter, 1);
    assert!(poll!(&mut kept[0]).is_pending() && poll!(&mut last).is_pending());
    assert!(last.await);
    assert!((secs(3600)..secs(3600) + ms(10)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[test]
fn callers_who_block_an_executors_threads_are_not_stuck_behind_its_tasks() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let (limiter, (done, ended)) = (Limiter::new("200/s leaky").unwrap(), mpsc::channel());
    for task in 0..40 {
        let (limiter, done) = (limiter.clone(), done.clone());
        runtime.spawn(async move {
            let call = limiter.check(()).wait();
            done.send(if task % 4 == 3 { call.blocking() } else { call.await }.is_ok())
        });
    }
    let served = (0..40).map_while(|_| ended.recv_timeout(secs(30)).ok()).filter(|served| *served).count();
    runtime.shutdown_background();
    assert_eq!(served, 40);
}

/// A clock as a user might write it, which wakes all of its sleepers, and with its lock held.
#[derive(Clone, Default)]
struct Homemade(Arc<Mutex<(Micros, Vec<Waker>)>>);

impl Clock for Homemade {
    fn now(&self) -> Micros {
        self.0.lock().unwrap().0
    }

    fn sleep_until(&self, deadline: Micros) -> BoxFuture<'static, ()> {
        let clock = self.clone();
        Box::pin(poll_fn(move |cx| {
            let (now, wakers) = &mut *clock.0.lock().unwrap();
            wakers.push(cx.waker().clone());
            if *now < deadline { Poll::Pending } else { Poll::Ready(()) }
        }))
    }
}

#[test]
fn the_turn_passes_on_a_users_own_clock() {
    let clock = Homemade::default();
    let limiter = Limiter::builder("1/s").clock(clock.clone()).build().unwrap();
    limiter.check(()).blocking().unwrap();
    let [_kept, mut second] = [1, 1].map(|cost| parked(&limiter, cost));
    let admitted_at = (1..2000).find(|_| {
        let mut state = clock.0.lock().unwrap();
        state.0 += 1000;
        state.1.drain(..).for_each(Waker::wake);
        drop(state);
        second.as_mut().now_or_never().is_some()
    });
    assert_eq!(admitted_at, Some(1000));
}
