//! `warn`.

use std::sync::mpsc::channel;
use std::time::Duration;

use futures::executor::block_on;
use throttlex::{Event, Limiter};

use crate::stores::on_every_store;

#[test]
fn each_threshold_is_raised_by_the_charge_that_crosses_it() {
    on_every_store(|fixture| {
        let (sender, events) = channel();
        let hook = move |event: &Event<'_>| {
            if let Event::Threshold { key, limit, percent, used, .. } = event {
                sender.send(format!("{key} {used} {percent}% {limit}")).unwrap();
            }
        };
        let limiter =
            fixture.builder("11/day fixed, 1 concurrent; warn 80%, 100%").on_event(hook).build().unwrap();
        let raised = || {
            block_on(limiter.shutdown());
            events.try_iter().collect::<Vec<_>>().join("; ")
        };
        let check = |cost| {
            drop(limiter.check("k").cost(cost).blocking());
            raised()
        };
        limiter.peek("k").cost(11).blocking().unwrap();
        let expected = ["", "", "k 9 80% 11/day fixed", "", "", "k 11 100% 11/day fixed", ""];
        assert_eq!([8, 4, 1, 0, 1, 1, 1].map(check), expected);

        // The next window, and a settlement that goes past the limit.
        fixture.clock.advance(Duration::from_secs(86_400));
        let permit = limiter.acquire("k").blocking().unwrap();
        block_on(permit.settle(30));
        assert_eq!(raised(), "k 30 80% 11/day fixed; k 30 100% 11/day fixed");
        block_on(permit.settle(2));
        drop(permit);
        assert_eq!((raised(), limiter.check("k").blocking().unwrap().remaining()), (String::new(), 1));
        assert_eq!(block_on(limiter.usage("k")).unwrap().limits()[0].remaining(), 8);
    });
}

#[test]
fn a_threshold_that_could_not_work_is_refused() {
    for (text, cause) in [
        ("5/day; warn 0%", "a threshold is from 1% to 100%"),
        ("5/day; warn 80", "`%`"),
        ("5/day; warn 80%, 80%", "the threshold is given twice"),
        ("5/day; warn 80%; lease 1s", "a rule with `warn` cannot be leased"),
        ("5/s leaky; warn 80%", "only a window or a token bucket has a threshold"),
    ] {
        let error = Limiter::new(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(Limiter::builder("5/day").warn(101).build().is_err());
}
