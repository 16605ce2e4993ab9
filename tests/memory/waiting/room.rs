//! Room that appears or vanishes while callers wait.

use throttlex::{Limiter, MemoryStore, PolicyLimiter, Reason, Request};

use crate::admitted;
use crate::stage::{Stage, ms, on_every_executor, secs};

on_every_executor!(
    busy_waiters_get_slots_in_order_as_they_are_freed,
    a_slot_freed_by_another_limiter_is_found_by_polling,
    a_waiter_holds_no_slot_while_it_waits_for_a_rate,
    a_refund_admits_at_once_and_a_debt_is_waited_out,
    waiters_wait_out_a_block,
    unblock_and_reset_admit_at_once,
    raised_limits_admit_at_once_and_lowered_ones_hold_back,
    a_reload_frees_a_waiter_from_a_rule_that_is_gone,
    waiters_wait_out_an_open_breaker,
    a_clock_that_steps_back_strands_nobody,
);

async fn busy_waiters_get_slots_in_order_as_they_are_freed(stage: Stage) {
    let limiter = stage.limiter("2 concurrent");
    let waiters = [(); 5].map(|()| {
        let limiter = limiter.clone();
        stage.start(async move { limiter.acquire(()).wait().await.unwrap() })
    });
    stage.pass(ms(1234)).await;
    drop([waiters[0].gave_at(ms(0)), waiters[1].gave_at(ms(0))]);
    stage.pass(ms(1)).await;
    let (_third, fourth) = (waiters[2].gave_at(ms(1234)), waiters[3].gave_at(ms(1234)));
    assert_eq!(waiters[4].ended_at(), None);
    drop(fourth);
    stage.settle().await;
    assert_eq!(waiters[4].ended_at(), Some(ms(1235)));
}

async fn a_slot_freed_by_another_limiter_is_found_by_polling(stage: Stage) {
    let store = MemoryStore::new();
    let [holder, other] = [(); 2].map(|()| {
        Limiter::builder("1 concurrent")
            .name("pool")
            .store(store.clone())
            .clock(stage.clock.clone())
            .build()
            .unwrap()
    });
    let permit = holder.acquire(()).await.unwrap();
    let waiter = stage.waiter(&other, 1);
    stage.pass(secs(60)).await;
    assert_eq!(waiter.ended_at(), None);
    drop(permit);
    stage.pass(ms(250)).await;
    assert!(admitted(&[waiter])[0].is_some());
}

async fn a_waiter_holds_no_slot_while_it_waits_for_a_rate(stage: Stage) {
    let limiter = stage.used("10/s, 1 concurrent", 9);
    let waiting = limiter.clone();
    let waiter = stage.start(async move { waiting.acquire(()).cost(5).wait().await });
    stage.pass(ms(500)).await;
    let permit = limiter.acquire(()).await.unwrap();
    stage.pass(secs(2)).await;
    drop(permit);
    stage.settle().await;
    assert!(waiter.gave_at(ms(2500)).is_ok());
}

async fn a_refund_admits_at_once_and_a_debt_is_waited_out(stage: Stage) {
    let limiter = stage.limiter("10/min");
    let permit = limiter.acquire(()).cost(10).await.unwrap();
    let waiters = [3, 3].map(|cost| stage.waiter(&limiter, cost));
    stage.pass(secs(1)).await;
    permit.settle(6).await;
    stage.pass(secs(1)).await;
    permit.settle(16).await;
    stage.pass(secs(100)).await;
    assert_eq!(admitted(&waiters), [1000, 62_000].map(Some));
}

async fn waiters_wait_out_a_block(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let waiters = [1; 2].map(|cost| stage.waiter(&limiter, cost));
    stage.settle().await;
    limiter.block((), secs(30)).await.unwrap();
    stage.settle().await;
    let denied = stage.waiter_for(&limiter, secs(5)).gave_at(secs(0)).unwrap_err();
    // The block, and then the two ahead.
    assert_eq!((denied.reason(), denied.retry_after()), (Reason::Banned, Some(secs(32))));
    stage.pass(secs(60)).await;
    assert_eq!(admitted(&waiters), [30_000, 31_000].map(Some));
}

async fn unblock_and_reset_admit_at_once(stage: Stage) {
    let limiter = stage.limiter("1/hour");
    limiter.block((), secs(600)).await.unwrap();
    let waiters = [1; 3].map(|cost| stage.waiter(&limiter, cost));
    stage.pass(secs(1)).await;
    limiter.unblock(()).await.unwrap();
    stage.pass(secs(1)).await;
    limiter.reset(()).await.unwrap();
    stage.pass(secs(1)).await;
    assert_eq!(admitted(&waiters), [Some(1000), Some(2000), None]);
}

async fn raised_limits_admit_at_once_and_lowered_ones_hold_back(stage: Stage) {
    let limiter = stage.used("3/min", 3);
    let waiters = [1, 1, 3, 1, 1].map(|cost| stage.waiter(&limiter, cost));
    stage.pass(secs(1)).await;
    limiter.set_limits("5/min").unwrap();
    stage.pass(secs(1)).await;
    limiter.set_limits("1/min").unwrap();
    stage.pass(secs(200)).await;
    assert_eq!(admitted(&waiters[..2]), [Some(1000); 2]);
    assert_eq!(waiters[2].gave_at(secs(2)).unwrap_err().reason(), Reason::Never);
    assert_eq!(admitted(&waiters[3..]), [61_000, 121_000].map(Some));
}

async fn a_reload_frees_a_waiter_from_a_rule_that_is_gone(stage: Stage) {
    let policy = "rule old { limit 1/day }".parse().unwrap();
    let limiter = PolicyLimiter::builder(policy).clock(stage.clock.clone()).build().unwrap();
    let waiters = [(); 4].map(|()| {
        let limiter = limiter.clone();
        stage.start(async move { limiter.check(&Request::new()).wait().await })
    });
    stage.pass(secs(1)).await;
    limiter.reload("rule new { limit 1/s }".parse().unwrap()).unwrap();
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&waiters), [0, 1000, 2000, 3000].map(Some));
}

async fn waiters_wait_out_an_open_breaker(stage: Stage) {
    let limiter = stage.limiter("breaker 100% of 1, open 30s");
    limiter.acquire(()).await.unwrap().fail();
    let waiters = [(); 3].map(|()| {
        let limiter = limiter.clone();
        stage.start(async move { limiter.acquire(()).wait().await.unwrap() })
    });
    stage.pass(ms(31_500)).await;
    assert_eq!(waiters[1].ended_at(), None);
    waiters[0].gave_at(secs(30)).succeed();
    stage.settle().await;
    assert_eq!([waiters[1].ended_at(), waiters[2].ended_at()], [Some(ms(31_500)); 2]);
}

async fn a_clock_that_steps_back_strands_nobody(stage: Stage) {
    stage.pass(secs(10)).await;
    let waiter = stage.waiter(&stage.used("1/s", 1), 1);
    stage.settle().await;
    stage.clock.set(stage.clock.time() - secs(5));
    stage.pass(secs(10)).await;
    assert_eq!(admitted(&[waiter]), [Some(11_000)]);
}
