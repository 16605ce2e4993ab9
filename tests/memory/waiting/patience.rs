//! Waits that end in a denial.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use throttlex::{Event, Limiter, Reason};

use crate::admitted;
use crate::stage::{Stage, ms, on_every_executor, secs};

on_every_executor!(
    a_known_wait_that_is_too_long_fails_at_once,
    a_timeout_of_zero_or_for_ever,
    a_waiter_further_back_gives_up_at_its_deadline,
    a_deadline_at_the_moment_of_admission_is_met,
    a_wait_that_no_longer_holds_fails_no_newcomer,
    a_busy_waiter_gives_up_at_its_deadline,
    a_full_queue_refuses_and_then_has_room_again,
    what_waiting_cannot_help_skips_the_queue,
    a_waiter_raises_one_event_and_only_if_it_gives_up,
);

async fn a_known_wait_that_is_too_long_fails_at_once(stage: Stage) {
    let limiter = stage.used("1/min", 1);
    let alone = stage.waiter_for(&limiter, secs(60) - Duration::from_micros(1));
    assert_eq!(alone.gave_at(secs(0)).unwrap_err().retry_after(), Some(secs(60)));

    let just = stage.waiter_for(&limiter, secs(60));
    stage.pass(secs(20)).await;
    let behind = stage.waiter_for(&limiter, secs(39)).gave_at(secs(20)).unwrap_err();
    assert_eq!((behind.reason(), behind.retry_after()), (Reason::Limited, Some(secs(100))));
    stage.pass(secs(40)).await;
    just.gave_at(secs(60)).unwrap();
}

async fn a_timeout_of_zero_or_for_ever(stage: Stage) {
    let limiter = stage.limiter("1/s");
    let waiters =
        [Duration::ZERO, Duration::ZERO, Duration::MAX].map(|most| stage.waiter_for(&limiter, most));
    stage.pass(secs(1)).await;
    waiters[0].gave_at(secs(0)).unwrap();
    waiters[1].gave_at(secs(0)).unwrap_err();
    waiters[2].gave_at(secs(1)).unwrap();
}

async fn a_waiter_further_back_gives_up_at_its_deadline(stage: Stage) {
    let limiter = stage.used("1/s", 1);
    let mut patient = vec![stage.waiter(&limiter, 1), stage.waiter(&limiter, 1)];
    let hasty = stage.waiter_for(&limiter, ms(1500));
    patient.push(stage.waiter(&limiter, 1));
    stage.pass(secs(5)).await;
    let denied = hasty.gave_at(ms(1500)).unwrap_err();
    assert_eq!((denied.reason(), denied.retry_after()), (Reason::Limited, Some(ms(1500))));
    assert_eq!(admitted(&patient), [1000, 2000, 3000].map(Some));
}

async fn a_deadline_at_the_moment_of_admission_is_met(stage: Stage) {
    let limiter = stage.used("50/s", 50);
    let waiters: Vec<_> = (0..51).map(|_| stage.waiter_for(&limiter, secs(1))).collect();
    stage.pass(secs(5)).await;
    assert_eq!(admitted(&waiters[..50]), [Some(1000); 50]);
    assert_eq!(waiters[50].gave_at(secs(1)).unwrap_err().retry_after(), Some(secs(1)));
}

/// Each newcomer comes before the first in line has had the chance to try again.
async fn a_wait_that_no_longer_holds_fails_no_newcomer(stage: Stage) {
    let limiters = [(); 3].map(|()| stage.used("10/hour", 5));
    let [cancelled, unblocked, raised] = &limiters;
    unblocked.block((), secs(3600)).await.unwrap();
    let ahead = [stage.waiter(unblocked, 1), stage.waiter(raised, 10)];
    let mut large = Box::pin(cancelled.check(()).cost(10).wait());
    assert!(futures::poll!(&mut large).is_pending());
    let _small = stage.waiter(cancelled, 1);
    stage.settle().await;

    drop(large);
    unblocked.unblock(()).await.unwrap();
    raised.set_limits("20/hour").unwrap();
    let newcomers = limiters.each_ref().map(|limiter| stage.waiter_for(limiter, secs(1)));
    stage.settle().await;
    assert_eq!((admitted(&ahead), admitted(&newcomers)), (vec![Some(0); 2], vec![Some(0); 3]));
}

async fn a_busy_waiter_gives_up_at_its_deadline(stage: Stage) {
    let limiter = stage.limiter("1 concurrent");
    let _held = limiter.acquire(()).await.unwrap();
    let waiters = [700, 300, 900].map(|most| (stage.waiter_for(&limiter, ms(most)), ms(most)));
    stage.pass(secs(5)).await;
    for (waiter, most) in waiters {
        let denied = waiter.gave_at(most).unwrap_err();
        assert_eq!((denied.reason(), denied.retry_after()), (Reason::Busy, None));
    }
}

async fn a_full_queue_refuses_and_then_has_room_again(stage: Stage) {
    let limiter = Limiter::builder("1/s").clock(stage.clock.clone()).max_waiters(2).build().unwrap();
    let waiters = [1; 3].map(|cost| stage.waiter(&limiter, cost));
    let denied = limiter.check(()).wait().await.unwrap_err();
    assert_eq!((denied.reason(), denied.retry_after()), (Reason::QueueFull, None));
    limiter.check("another key").wait().await.unwrap();

    stage.pass(secs(1)).await;
    let later = stage.waiter(&limiter, 1);
    stage.pass(secs(5)).await;
    assert_eq!((admitted(&waiters), later.ended_at()), ([0, 1000, 2000].map(Some).into(), Some(secs(3))));
}

async fn what_waiting_cannot_help_skips_the_queue(stage: Stage) {
    let limiter = stage.used("10/min", 10);
    let _ahead = stage.waiter(&limiter, 1);
    assert_eq!(stage.waiter(&limiter, 11).gave_at(secs(0)).unwrap_err().reason(), Reason::Never);
    let named = "10/min, 5/s cost tokens".parse().unwrap();
    assert_eq!(limiter.check(()).limits(&named).wait().await.unwrap_err().reason(), Reason::Invalid);
}

async fn a_waiter_raises_one_event_and_only_if_it_gives_up(stage: Stage) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let builder = Limiter::builder("1/s").clock(stage.clock.clone()).on_event(move |event| {
        let Event::Denied { key, denied } = event else { panic!("{event:?}") };
        log.lock().unwrap().push((key.is_some(), denied.retry_after()));
    });
    let limiter = builder.build().unwrap();
    let _waiters = [9000, 9000, 9000, 1200].map(|most| stage.waiter_for(&limiter, ms(most)));
    stage.pass(secs(9)).await;
    assert_eq!(*heard.lock().unwrap(), [(true, Some(ms(1800)))]);
}
