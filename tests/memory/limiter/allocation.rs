//! A check of a known key allocates nothing.

use futures::FutureExt;
use throttlex::Limiter;

/// The allocations of 50 admissions and 50 denials, after the first of each.
fn allocations(limiter: &Limiter, key: impl throttlex::Key + Copy) -> u64 {
    let check = |cost| limiter.check(key).cost(cost).cost_of("tokens", 1);
    check(1).blocking().unwrap();
    check(1_000).blocking().unwrap_err();
    let counted = allocation_counter::measure(|| {
        for _ in 0..25 {
            assert!(check(1).blocking().is_ok() && check(1).now_or_never().unwrap().is_ok());
            assert!(check(1_000).blocking().is_err() && check(1_000).now_or_never().unwrap().is_err());
        }
    });
    counted.count_total
}

#[test]
fn with_one_limit_or_two_and_any_key() {
    let lists = [
        "1000/366d bucket",
        "1000/day fixed",
        "1000/day sliding",
        "1000/366d bucket, 2000/day fixed",
        "1000/day sliding, 5000/hour cost tokens",
        "1000/day fixed, 4 concurrent",
    ];
    for limits in lists {
        // On a clock that stands still, a sliding log has one entry and does not grow.
        let (limiter, _clock) = crate::limiter(limits);
        assert_eq!(allocations(&limiter, "alice"), 0, "{limits}");
        assert_eq!(allocations(&limiter, ()), 0, "{limits}");
        assert_eq!(
            allocations(&limiter, ("a key that is too long to be kept as it is", [7_u8; 64])),
            0,
            "{limits}"
        );
    }
}

#[test]
fn on_the_system_clock_with_a_hook() {
    let limiter = Limiter::builder("1000/366d bucket").on_event(|_| {}).build().unwrap();
    assert_eq!((allocations(&limiter, "alice"), allocations(&limiter, ())), (0, 0));
}

#[test]
fn the_count_sees_a_sliding_log_grow() {
    let (limiter, clock) = crate::limiter("1000/day sliding");
    limiter.check("alice").blocking().unwrap();
    let counted = allocation_counter::measure(|| {
        for _ in 1..1_000 {
            clock.advance(crate::SECOND);
            limiter.check("alice").blocking().unwrap();
        }
    });
    assert!((1..=5).contains(&counted.count_total), "{counted:?}");
}

#[test]
fn a_permit_allocates_nothing_once_its_thread_has_dropped_one() {
    let (limiter, _clock) = crate::limiter("1000/day bucket, 4 concurrent");
    let acquire = || assert!(limiter.acquire("alice").blocking().is_ok());
    acquire();
    assert_eq!(allocation_counter::measure(|| (0..50).for_each(|_| acquire())).count_total, 0);
}

#[test]
fn a_dropped_call_or_request_frees_all_that_it_has_allocated() {
    let (limiter, _clock) = crate::limiter("1/min");
    let limits: throttlex::Limits = "2/min".parse().unwrap();
    let counted = allocation_counter::measure(|| {
        drop(limiter.check("alice").cost_of("a", 1).cost_of("b", 1).cost_of("c", 1));
        let new = throttlex::Request::new;
        drop(new().with(String::from("name"), 1));
        drop(new().with("name", String::from("value")).clone());
        drop(new().with("name", "value").into_owned());
        drop(
            ["a", "b", "c", "d", "e", "f", "g", "h", "i"]
                .into_iter()
                .fold(new(), |all, name| all.with(name, 1)),
        );
        drop(new().limit("rule", limits.clone()));
        drop(new().only_rules(["rule"]));
    });
    assert!(counted.count_total >= 7, "{counted:?}");
    assert_eq!(counted.bytes_current, 0, "{counted:?}");
}
