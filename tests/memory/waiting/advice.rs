//! What a waiter that gives up is told.

use std::time::Duration;

use throttlex::{Limiter, Limits, Reason};

use crate::stage::{Stage, Task, ms, on_every_executor, secs};

on_every_executor!(
    retry_after_is_when_it_would_have_been_admitted,
    retry_after_counts_600_ahead_and_none_behind,
    named_and_fixed_costs_count_under_their_own_limits,
    a_waiter_names_its_own_limit,
);

/// Two limiters have the same history and queue. On one a caller gives up, and on the other it waits.
async fn retry_after_is_when_it_would_have_been_admitted(stage: Stage) {
    let mut pairs = Vec::new();
    for limits in ["10/s sliding", "10/s fixed", "10/s bucket", "10/s leaky", "10/s burst 30, 40/7s"] {
        for (cost, ahead) in [(1, 1), (1, 14), (1, 57), (3, 8), (6, 4), (10, 2)] {
            pairs.push((limits, cost, ahead, [(); 2].map(|()| stage.limiter(limits))));
        }
    }
    for pause in [70, 330, 10, 190] {
        for (_, cost, _, pair) in &pairs {
            pair.iter()
                .for_each(|limiter| (0..3).for_each(|_| drop(limiter.check(()).cost(*cost).blocking())));
        }
        stage.pass(ms(pause)).await;
    }
    let mut results = Vec::new();
    for (limits, cost, ahead, pair) in &pairs {
        pair.iter().for_each(|limiter| (0..*ahead).for_each(|_| drop(stage.waiter(limiter, *cost))));
        let advice = pair[0].check(()).cost(*cost).wait_at_most(Duration::ZERO).await.err();
        results.push((limits, cost, ahead, advice, stage.waiter(&pair[1], *cost)));
    }
    stage.pass(secs(60)).await;
    for (limits, cost, ahead, advice, waiter) in results {
        let advised = advice.map_or(Duration::ZERO, |denied| denied.retry_after().unwrap());
        let waited = waiter.ended_at().unwrap() - ms(600);
        // Each limit of a list is forecast by itself, and they can delay each other.
        let slack = if limits.contains(',') { secs(2) } else { Duration::ZERO };
        assert!(
            (advised..=advised + slack).contains(&waited),
            "{limits}, {ahead} of {cost} ahead: advised {advised:?}, waited {waited:?}"
        );
    }
}

async fn retry_after_counts_600_ahead_and_none_behind(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let queue = || (0..600).map(|_| stage.waiter(&limiter, 1)).collect::<Vec<_>>();
    let (ahead, hasty, _behind) = (queue(), stage.waiter_for(&limiter, ms(2300)), queue());
    ahead[300..360].iter().for_each(Task::cancel);
    stage.pass(secs(3)).await;
    assert_eq!(hasty.gave_at(ms(2300)).unwrap_err().retry_after(), Some(ms(538_700)));
}

async fn named_and_fixed_costs_count_under_their_own_limits(stage: Stage) {
    for (limits, wait) in [("9/s, 100/s bucket cost tokens", ms(3500)), ("9/s, 10/s bucket cost 10", secs(4))]
    {
        let limiter = stage.limiter(limits);
        for _ in 0..4 {
            let limiter = limiter.clone();
            stage.start(async move { limiter.check(()).cost_of("tokens", 100).wait().await });
        }
        let denied = limiter.check(()).cost_of("tokens", 50).wait_at_most(ms(1)).await.unwrap_err();
        assert_eq!(denied.retry_after(), Some(wait), "{limits}");
        assert_eq!(denied.limits().iter().map(|limit| limit.exceeded()).collect::<Vec<_>>(), [false, true]);
    }
}

async fn a_waiter_names_its_own_limit(stage: Stage) {
    let limiter = Limiter::builder("1/min").clock(stage.clock.clone()).max_waiters(1).build().unwrap();
    let _waiters = [1; 2].map(|cost| stage.waiter(&limiter, cost));
    for own in ["2/min", "600/min"] {
        let own: Limits = own.parse().unwrap();
        let late = limiter.check(()).limits(&own).wait_at_most(secs(1)).await.unwrap_err();
        assert_eq!((late.reason(), late.retry_after()), (Reason::Limited, Some(secs(60))));
        let full = limiter.check(()).limits(&own).wait().await.unwrap_err();
        assert_eq!(full.reason(), Reason::QueueFull);
        for denied in [late, full] {
            assert!(
                denied.limits().iter().map(|status| status.limit()).eq(own.iter().copied()),
                "{denied:?}"
            );
        }
    }
}
