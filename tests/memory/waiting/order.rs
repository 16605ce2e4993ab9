//! Who is admitted when.

use futures::FutureExt;
use throttlex::{PolicyLimiter, Reason, Request};

use crate::admitted;
use crate::stage::{Stage, ms, on_every_executor, secs};

on_every_executor!(
    each_algorithm_admits_at_the_first_moment,
    a_waiter_is_not_admitted_a_microsecond_early,
    small_costs_do_not_overtake_a_large_one,
    a_newcomer_does_not_take_the_room_of_one_who_is_due,
    keys_do_not_wait_for_each_other,
    a_check_that_does_not_wait_does_not_queue,
    a_waiter_keeps_its_place_from_one_rule_to_the_next,
    a_waiter_starts_no_ban,
    a_free_key_allocates_nothing_while_others_have_waiters,
);

async fn each_algorithm_admits_at_the_first_moment(stage: Stage) {
    stage.pass(ms(300)).await;
    let cases = [
        ("2/s sliding", [300, 300, 1300, 1300, 2300]),
        ("2/s fixed", [300, 300, 1000, 1000, 2000]),
        ("2/s bucket", [300, 300, 800, 1300, 1800]),
        ("2/s leaky", [300, 800, 1300, 1800, 2300]),
        ("10/s leaky, 3/2s fixed", [300, 400, 500, 2000, 2100]),
    ];
    let waiters = cases.map(|(limits, _)| {
        let limiter = stage.limiter(limits);
        [1; 5].map(|cost| stage.waiter(&limiter, cost))
    });
    stage.pass(secs(5)).await;
    for ((limits, times), waiters) in cases.iter().zip(waiters) {
        assert_eq!(admitted(&waiters), times.map(Some), "{limits}");
    }
}

async fn a_waiter_is_not_admitted_a_microsecond_early(stage: Stage) {
    let waiter = stage.waiter(&stage.used("3/s leaky", 1), 1);
    stage.pass(secs(1)).await;
    waiter.gave_at(std::time::Duration::from_micros(333_334)).unwrap();
}

async fn small_costs_do_not_overtake_a_large_one(stage: Stage) {
    let limiter = stage.used("10/s bucket", 10);
    let large = stage.waiter(&limiter, 10);
    stage.pass(ms(500)).await;
    let waiters = [large, stage.waiter(&limiter, 1), stage.waiter(&limiter, 1)];
    stage.pass(secs(1)).await;
    assert_eq!(admitted(&waiters), [1000, 1100, 1200].map(Some));
}

async fn a_newcomer_does_not_take_the_room_of_one_who_is_due(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let first = stage.waiter(&limiter, 1);
    stage.settle().await;
    stage.clock.advance(secs(1));
    let waiters = [first, stage.waiter(&limiter, 1)];
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&waiters), [1000, 2000].map(Some));
}

async fn keys_do_not_wait_for_each_other(stage: Stage) {
    let limiter = stage.limiter("1/s");
    let waiters = ["a", "a", "a", "b", "b", "c"].map(|key| {
        let limiter = limiter.clone();
        stage.start(async move { limiter.check(key).wait().await })
    });
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&waiters), [0, 1000, 2000, 0, 1000, 0].map(Some));
}

async fn a_check_that_does_not_wait_does_not_queue(stage: Stage) {
    let limiter = stage.used("10/s bucket", 9);
    let waiter = stage.waiter(&limiter, 10);
    limiter.check(()).await.unwrap();
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&[waiter]), [Some(1000)]);
}

async fn a_waiter_keeps_its_place_from_one_rule_to_the_next(stage: Stage) {
    let policy = "rule each { per user; limit 1/2500ms }\nrule all { limit 1/s }".parse().unwrap();
    let limiter = PolicyLimiter::builder(policy).clock(stage.clock.clone()).build().unwrap();
    let mut waiters = Vec::new();
    for user in ["a", "a", "b", "c", "d"] {
        let limiter = limiter.clone();
        waiters
            .push(stage.start(async move { limiter.check(&Request::new().with("user", user)).wait().await }));
    }
    stage.pass(secs(9)).await;
    assert_eq!(admitted(&waiters), [0, 3000, 1000, 2000, 4000].map(Some));
}

async fn a_waiter_starts_no_ban(stage: Stage) {
    let limiter = stage.used("1/s; ban 1h", 1);
    assert_eq!(limiter.check(()).wait_at_most(ms(1)).await.unwrap_err().reason(), Reason::Limited);
    let waiters = [1; 2].map(|cost| stage.waiter(&limiter, cost));
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&waiters), [1000, 2000].map(Some));
}

async fn a_free_key_allocates_nothing_while_others_have_waiters(stage: Stage) {
    let limiter = stage.limiter("10/s bucket");
    let mut waiters = Vec::new();
    for key in 0..2_000 {
        limiter.check(key).cost(if key < 1_000 { 10 } else { 1 }).await.unwrap();
        waiters.extend((key < 1_000).then(|| limiter.check(key).wait()));
    }
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    let wait = |key| assert!(limiter.check(key).wait().now_or_never().unwrap().is_ok());
    assert_eq!(allocation_counter::measure(|| (1_000..2_000).for_each(wait)).count_total, 0);
}
