//! `cost_up_to`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::FutureExt;
use futures::executor::block_on;
use throttlex::{Event, Limiter, ManualClock, Reason, Request};

use crate::stores::on_every_store;

#[test]
fn it_takes_what_fits_every_limit_and_only_the_last_denial_counts() {
    on_every_store(|fixture| {
        let denials = Arc::new(AtomicUsize::new(0));
        let seen = denials.clone();
        let hook =
            move |event: &Event<'_>| _ = seen.fetch_add(matches!(event, Event::Denied { .. }).into(), SeqCst);
        let limits = "10/min bucket, 14/day fixed, 100/hour cost 2; ban 1s";
        let limiter = fixture.builder(limits).on_event(hook).build().unwrap();
        let take = |most| limiter.check("k").cost_up_to(most).blocking().map(|allowed| allowed.granted());
        assert_eq!(limiter.check("k").cost(3).blocking().unwrap().granted(), 3);
        assert_eq!(limiter.peek("k").cost_up_to(50).blocking().unwrap().granted(), 7);
        assert_eq!([take(0), take(4), take(u64::MAX)], [Ok(0), Ok(4), Ok(3)]);
        assert_eq!(denials.load(SeqCst), 0);
        let denied = take(5).unwrap_err();
        assert_eq!((denied.reason(), denied.retry_after()), (Reason::Banned, Some(Duration::from_secs(6))));
        assert_eq!(denials.load(SeqCst), 1);
        fixture.clock.advance(Duration::from_secs(60));
        let permit = limiter.acquire("k").cost_up_to(9).blocking().unwrap();
        assert_eq!(permit.granted(), 4);
        block_on(permit.settle(1));
        let used: Vec<_> =
            block_on(limiter.usage("k")).unwrap().limits().iter().map(|limit| limit.used()).collect();
        assert_eq!(used, [1, 11, 10]);
    });
}

#[test]
fn it_spans_the_rules_of_a_policy() {
    on_every_store(|fixture| {
        let limiter = fixture.policy(
            "exempt when has admin
            rule user { per user; limit 8/day }
            rule all { limit 12/day; store local }
            rule calls { limit 3/day cost 1 }",
        );
        let take = |request: Request<'_>| {
            limiter.check(&request).cost_up_to(7).blocking().map(|it| it.granted()).map_err(|it| it.rule())
        };
        let takes = ["ada", "ada", "bo", "cy"].map(|user| take(Request::new().with("user", user)));
        assert_eq!(takes[..3], [Ok(7), Ok(1), Ok(4)]);
        assert!(takes[3].is_err());
        assert_eq!(take(Request::new().with("admin", 1)), Ok(7));
    });
}

#[test]
fn a_waiter_goes_as_soon_as_one_fits() {
    let clock = ManualClock::new();
    let limiter = Limiter::builder("1/s burst 10").clock(clock.clone()).build().unwrap();
    limiter.check(()).cost(10).blocking().unwrap();
    let mut waiter = limiter.check(()).cost_up_to(100).wait();
    assert!((&mut waiter).now_or_never().is_none());
    assert_eq!(clock.next_wake(), Some(Duration::from_secs(1)));
    clock.advance(Duration::from_secs(3));
    assert_eq!(waiter.blocking().unwrap().granted(), 3);
}
