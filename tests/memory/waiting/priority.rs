//! Waiters of different priorities.

use throttlex::{Limiter, throttle};

use crate::stage::{Stage, ms, on_every_executor, secs};
use crate::{Waiter, admitted};

on_every_executor!(
    an_urgent_call_behind_600_is_the_next_admitted,
    higher_goes_first_and_equals_keep_their_order,
    an_urgent_call_takes_room_that_the_first_in_line_cannot_use,
    an_urgent_call_does_not_time_out_on_the_wait_of_those_behind_it,
    the_macro_takes_a_priority,
);

impl Stage {
    fn with_priority(&self, limiter: &Limiter, priority: i32) -> Waiter {
        let limiter = limiter.clone();
        self.start(async move { limiter.check(()).priority(priority).wait().await })
    }
}

async fn an_urgent_call_behind_600_is_the_next_admitted(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let queued: Vec<_> = (0..600).map(|_| stage.waiter(&limiter, 1)).collect();
    stage.pass(ms(1500)).await;
    let urgent = stage.with_priority(&limiter, 1);
    stage.pass(secs(3)).await;
    assert_eq!(admitted(&[urgent]), [Some(2000)]);
    assert_eq!(admitted(&queued[..4]), [Some(1000), Some(3000), Some(4000), None]);
}

async fn higher_goes_first_and_equals_keep_their_order(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let waiters =
        [i32::MIN, 0, 5, -1, 5, i32::MAX, 0].map(|priority| stage.with_priority(&limiter, priority));
    stage.pass(secs(9)).await;
    assert_eq!(admitted(&waiters), [7000, 4000, 2000, 6000, 3000, 1000, 5000].map(Some));
}

async fn an_urgent_call_takes_room_that_the_first_in_line_cannot_use(stage: Stage) {
    let limiter = stage.used("10/s bucket", 5);
    let waiters = [stage.waiter(&limiter, 10), stage.with_priority(&limiter, 1)];
    stage.pass(secs(1)).await;
    assert_eq!(admitted(&waiters), [600, 0].map(Some));
}

async fn an_urgent_call_does_not_time_out_on_the_wait_of_those_behind_it(stage: Stage) {
    let limiter = stage.used("10/s bucket", 10);
    let _large = stage.waiter(&limiter, 10);
    let urgent = stage.start(async move { limiter.check(()).priority(1).wait_at_most(ms(100)).await });
    stage.pass(secs(1)).await;
    assert_eq!(admitted(&[urgent]), [Some(100)]);
}

async fn the_macro_takes_a_priority(stage: Stage) {
    #[throttle("1/s", priority = if urgent { 10 } else { -1 })]
    async fn send(urgent: bool) {}

    let calls = [false, false, false, true].map(|urgent| stage.start(send(urgent)));
    stage.pass(secs(5)).await;
    assert_eq!(calls.map(|call| call.ended_at()), [0, 2, 3, 1].map(|second| Some(secs(second))));
}
