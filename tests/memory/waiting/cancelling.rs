//! Waiters that are dropped.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::admitted;
use crate::stage::{Stage, ms, on_every_executor, secs};

on_every_executor!(
    ten_thousand_waiters_with_half_cancelled_are_served_in_order,
    the_next_moves_up_at_once,
    one_that_is_dropped_when_due_passes_its_turn_on,
    nothing_is_left_behind,
);

async fn ten_thousand_waiters_with_half_cancelled_are_served_in_order(stage: Stage) {
    let limiter = stage.used("1000/s leaky", 1);
    let waiters: Vec<_> = (0..10_000).map(|_| stage.waiter(&limiter, 1)).collect();
    let mut stays: Vec<bool> = (0..10_000).map(|index| index % 2 == 0).collect();
    stays.shuffle(&mut StdRng::seed_from_u64(2));

    // Those in the first half of the queue leave at once, and the rest while it moves.
    for half in [0..5_000, 5_000..10_000] {
        half.filter(|index| !stays[*index]).for_each(|index| waiters[index].cancel());
        stage.pass(secs(2)).await;
    }
    stage.pass(secs(2)).await;

    let mut ticks = 1..;
    let expected: Vec<_> = stays.iter().map(|stays| stays.then(|| ticks.next().unwrap())).collect();
    assert_eq!(admitted(&waiters), expected);
}

async fn the_next_moves_up_at_once(stage: Stage) {
    let limiter = stage.used("10/min", 8);
    let waiters = [5, 1, 1, 1].map(|cost| stage.waiter(&limiter, cost));
    stage.pass(secs(7)).await;
    waiters[0].cancel();
    stage.pass(secs(60)).await;
    assert_eq!(admitted(&waiters), [None, Some(7000), Some(7000), Some(60_000)]);
}

async fn one_that_is_dropped_when_due_passes_its_turn_on(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let waiters = [1; 3].map(|cost| stage.waiter(&limiter, cost));
    stage.pass(ms(999)).await;
    stage.clock.advance(ms(1));
    waiters[0].cancel();
    waiters[1].cancel();
    stage.settle().await;
    assert_eq!(admitted(&waiters), [None, None, Some(1000)]);
}

async fn nothing_is_left_behind(stage: Stage) {
    let limiter = stage.used("10/min, 100/day", 8);
    let waiters = [stage.waiter(&limiter, 5), stage.waiter_for(&limiter, secs(3600))];
    stage.settle().await;
    for waiter in waiters.iter().rev() {
        waiter.cancel();
        stage.settle().await;
    }
    assert_eq!(stage.clock.next_wake(), None);
    let allowed = limiter.check(()).wait().await.unwrap();
    assert_eq!(allowed.limits().iter().map(|limit| limit.remaining()).collect::<Vec<_>>(), [1, 91]);
}
