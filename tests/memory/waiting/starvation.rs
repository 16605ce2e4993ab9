//! Waiters that calls which do not wait keep overtaking.

use std::time::Duration;

use futures::FutureExt;
use throttlex::{Denied, Limiter, PolicyLimiter, Reason, Request, throttle};

use crate::parked::parked;
use crate::stage::{Stage, ms, on_every_executor, secs};

on_every_executor!(
    a_large_cost_gets_through_plain_checks,
    plain_checks_go_first_until_a_waiter_has_been_overtaken,
    a_check_that_is_held_back_is_told_when_to_come_back,
    the_rest_of_a_fixed_window_is_not_kept,
    a_slot_is_kept_too,
    two_rules_do_not_starve_a_waiter_by_turns,
    room_is_not_kept_for_a_waiter_that_is_gone_or_parked,
    the_macro_leaves_the_room_too,
);

impl Stage {
    /// Makes a check every 5 ms, ahead of the waiters that are due then, and gives the times of the denials.
    async fn check_for(&self, limiter: &Limiter, time: Duration) -> Vec<u128> {
        let mut denied = Vec::new();
        for now in (5..=time.as_millis()).step_by(5) {
            self.pass(ms(5) - Duration::from_micros(1)).await;
            self.clock.advance(Duration::from_micros(1));
            denied.extend(limiter.check(()).await.err().map(|_| now));
        }
        denied
    }
}

async fn a_large_cost_gets_through_plain_checks(stage: Stage) {
    for (round, (limits, cost)) in
        (0..).zip([("1000/s sliding", 900), ("1000/s fixed", 1000), ("200/s burst 200", 180)])
    {
        let limiter = stage.limiter(limits);
        limiter.check(()).cost(if cost < 200 { 150 } else { 200 }).await.unwrap();
        let waiter = stage.waiter(&limiter, cost);
        let denied = stage.check_for(&limiter, secs(5)).await;
        let waited = waiter.ended_at().expect(limits) - round * secs(5);
        assert!((secs(1)..=secs(2)).contains(&waited), "{limits}: {waited:?}");
        assert!(denied[0] > 1000 && denied[denied.len() - 1] < 3000, "{limits}: {denied:?}");
    }
}

async fn plain_checks_go_first_until_a_waiter_has_been_overtaken(stage: Stage) {
    let limiter = stage.used("10/s burst 100", 100);
    let waiter = stage.waiter(&limiter, 100);
    stage.pass(secs(5)).await;
    limiter.check(()).await.unwrap();
    stage.pass(secs(6)).await;
    waiter.gave_at(ms(10_100)).unwrap();
}

/// A limiter, at 1 s, with a waiter for 10 that has been overtaken and fits at 1.5 s.
async fn starved(stage: &Stage) -> (Limiter, crate::Waiter) {
    let limiter = stage.used("10/s bucket", 10);
    let waiter = stage.waiter(&limiter, 10);
    stage.pass(ms(500)).await;
    limiter.check(()).cost(5).await.unwrap();
    stage.pass(ms(500)).await;
    (limiter, waiter)
}

async fn a_check_that_is_held_back_is_told_when_to_come_back(stage: Stage) {
    let (limiter, waiter) = starved(&stage).await;
    for denied in [limiter.peek(()).await.unwrap_err(), limiter.check(()).await.unwrap_err()] {
        assert_eq!(
            (denied.reason(), denied.retry_after(), denied.remaining()),
            (Reason::Limited, Some(ms(600)), 0)
        );
    }
    limiter.check(()).cost(0).await.unwrap();
    limiter.check("another key").await.unwrap();
    stage.pass(ms(600)).await;
    waiter.gave_at(ms(1500)).unwrap();
    limiter.check(()).await.unwrap();
}

async fn the_rest_of_a_fixed_window_is_not_kept(stage: Stage) {
    let limiter = stage.used("10/s fixed", 1);
    let waiter = stage.waiter(&limiter, 10);
    stage.pass(ms(999)).await;
    stage.clock.advance(ms(1));
    limiter.check(()).await.unwrap();
    stage.pass(ms(500)).await;
    limiter.check(()).cost(9).await.unwrap();
    stage.pass(ms(500)).await;
    waiter.gave_at(secs(2)).unwrap();
}

async fn a_slot_is_kept_too(stage: Stage) {
    let limiter = stage.limiter("1 concurrent");
    let mut permit = limiter.acquire(()).await.ok();
    let waiter = stage.waiter(&limiter, 1);
    while permit.is_some() && waiter.ended_at().is_none() && stage.elapsed() < secs(9) {
        stage.pass(ms(100)).await;
        drop(permit);
        permit = limiter.acquire(()).await.ok();
    }
    stage.settle().await;
    waiter.gave_at(secs(1)).unwrap();
}

async fn two_rules_do_not_starve_a_waiter_by_turns(stage: Stage) {
    let policy = "rule a { when a == 1; limit 1/s }\nrule b { when b == 1; limit 1/s }".parse().unwrap();
    let limiter = PolicyLimiter::builder(policy).clock(stage.clock.clone()).build().unwrap();
    let check = async |rule| drop(limiter.check(&Request::new().with(rule, 1)).await);
    check("a").await;
    let both = limiter.clone();
    let waiter =
        stage.start(async move { both.check(&Request::new().with("a", 1).with("b", 1)).wait().await });
    for rule in ["b", "a"].into_iter().cycle().take(20) {
        stage.pass(ms(499)).await;
        stage.clock.advance(ms(1));
        check(rule).await;
    }
    assert!(waiter.ended_at().is_some_and(|end| end <= secs(3)), "{:?}", waiter.ended_at());
}

async fn room_is_not_kept_for_a_waiter_that_is_gone_or_parked(stage: Stage) {
    let (limiter, waiter) = starved(&stage).await;
    waiter.cancel();
    stage.settle().await;
    limiter.check(()).await.unwrap();

    let limiter = stage.used("10/s bucket", 10);
    let mut waiter = parked(&limiter, 10);
    stage.pass(secs(1)).await;
    limiter.check(()).await.unwrap();
    assert_eq!(waiter.as_mut().now_or_never(), None);
    limiter.check(()).await.unwrap_err();
    stage.pass(ms(120)).await;
    limiter.check(()).await.unwrap();
}

async fn the_macro_leaves_the_room_too(stage: Stage) {
    #[throttle("10/s bucket", name = "starved", reject)]
    async fn small() -> Result<(), Denied> {
        Ok(())
    }

    #[throttle("10/s bucket", name = "starved", cost = 10)]
    async fn large() {}

    small().await.unwrap();
    let waiter = stage.start(large());
    for _ in 0..40 {
        let _denied = small().await;
        stage.pass(ms(100)).await;
    }
    assert!(waiter.ended_at().is_some_and(|end| end <= secs(2)), "{:?}", waiter.ended_at());
}
