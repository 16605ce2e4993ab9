//! Keys, costs, lists, changes of limits, and what a decision tells.

use std::net::IpAddr;

use throttlex::{Denied, Event, Key, Limiter, Limits, ManualClock, Reason};

use crate::{SECOND, limiter, listening};

fn share_state(first: impl Key, second: impl Key) -> bool {
    let (limiter, _clock) = limiter("1/min");
    limiter.check(first).blocking().unwrap();
    limiter.check(second).blocking().is_err()
}

#[test]
fn keys_share_state_only_where_they_are_the_same() {
    let address = |text: &str| text.parse::<IpAddr>().unwrap();
    assert!(share_state(7_u8, 7_i128) && share_state("a", b"a") && share_state("a", String::from("a")));
    assert!(share_state(address("192.0.2.1"), address("::ffff:192.0.2.1")));
    assert!(share_state(address("2001:db8::1"), address("2001:db8::ffff:2")));
    assert!(!share_state(address("2001:db8::1"), address("2001:db8:0:1::1")));
    assert!(!share_state(address("::ffff:192.0.2.1"), address("::ffff:192.0.2.2")));
    assert!(!share_state(("a:b", "c"), ("a", "b:c")) && !share_state(("a", ""), "a"));
    assert!(
        !share_state("", ()) && !share_state(" ", ()) && !share_state(-1, u64::MAX) && !share_state("7", 7)
    );
    for length in 0..200 {
        let text = "x".repeat(length);
        assert!(share_state(&text, &text) && !share_state(&text, format!("{text}\0")), "{length}");
        assert!(!share_state(format!("{text}a"), format!("{text}b")), "{length}");
        assert!(!share_state(format!("a{text}"), format!("b{text}")), "{length}");
    }
}

#[test]
fn each_limit_charges_its_own_kind_of_cost() {
    let (limiter, _clock) = limiter("100/min, 100/hour cost 5, 1000/min cost tokens, 4 concurrent");
    let permit = limiter.acquire(()).cost(2).cost_of("tokens", 300).cost_of("other", 1).blocking().unwrap();
    assert_eq!(permit.limits().iter().map(|limit| limit.remaining()).collect::<Vec<_>>(), [98, 95, 700, 3]);
    assert_eq!(permit.limits()[2].limit().to_string(), "1000/min sliding cost tokens");
    assert_eq!((permit.remaining(), permit.reset_after().as_secs()), (3, 0));
}

#[test]
fn the_reason_is_the_gravest() {
    let (limiter, _clock) = limiter("1 concurrent, 1/s, 1/min, 10/hour cost tokens");
    let _permit = limiter.acquire(()).cost_of("tokens", 1).blocking().unwrap();
    let told = |denied: Denied| {
        let deciding = denied.limits().iter().position(|limit| limit.is_deciding());
        (denied.reason(), denied.retry_after(), deciding)
    };
    let check = |cost| limiter.check(()).cost(cost);
    assert_eq!(told(check(0).cost_of("tokens", 1).blocking().unwrap_err()), (Reason::Busy, None, Some(0)));
    let limited = check(1).cost_of("tokens", 1).blocking().unwrap_err();
    assert_eq!(
        limited.limits().iter().map(|limit| limit.exceeded()).collect::<Vec<_>>(),
        [true, true, true, false]
    );
    assert_eq!(limited.to_string(), "rate limit exceeded (rule default: 1/min sliding); retry after 1min");
    assert_eq!(told(limited), (Reason::Limited, Some(60 * SECOND), Some(2)));
    smol::block_on(limiter.block((), SECOND)).unwrap();
    assert_eq!(
        told(check(1).cost_of("tokens", 1).blocking().unwrap_err()),
        (Reason::Banned, Some(60 * SECOND), Some(2))
    );
    assert_eq!(
        told(check(1).cost_of("tokens", u64::MAX).blocking().unwrap_err()),
        (Reason::Never, None, Some(3))
    );
    assert_eq!(told(check(2).blocking().unwrap_err()), (Reason::Invalid, None, Some(3)));
}

#[test]
fn a_changed_count_keeps_what_is_used() {
    for algorithm in ["sliding", "fixed", "bucket"] {
        let (limiter, _clock) = limiter(&format!("100/min {algorithm}"));
        limiter.check("alice").blocking().unwrap();
        let plan: Limits = format!("50/min {algorithm}").parse().unwrap();
        assert_eq!(limiter.check("alice").limits(&plan).blocking().unwrap().remaining(), 48);
        assert_eq!(limiter.check("alice").blocking().unwrap().remaining(), 97);
        limiter.clone().set_limits(format!("10/min {algorithm}")).unwrap();
        assert_eq!(limiter.check("alice").blocking().unwrap().remaining(), 6);
        limiter.set_limits(format!("10/hour {algorithm}")).unwrap();
        assert_eq!(limiter.check("alice").blocking().unwrap().remaining(), 9);
    }
}

#[test]
fn a_limit_with_no_key_keeps_its_usage_through_every_other_call() {
    // On the system clock such a bucket lives outside the table between these calls.
    let limiter = Limiter::new("100/366d bucket").unwrap();
    let check = || [(); 3].map(|key| limiter.check(key).blocking().unwrap().remaining())[2];
    assert_eq!(check(), 97);
    assert_eq!(limiter.peek(()).blocking().unwrap().remaining(), 96);
    assert_eq!(check(), 94);
    smol::block_on(limiter.block((), 600 * SECOND)).unwrap();
    assert_eq!(limiter.check(()).blocking().unwrap_err().reason(), Reason::Banned);
    smol::block_on(limiter.unblock(())).unwrap();
    assert_eq!(check(), 91);
    let denied = limiter.check(()).cost(92).blocking().unwrap_err();
    assert!((3 * 86_400 * SECOND..366 * 864 * SECOND).contains(&denied.retry_after().unwrap()));
    smol::block_on(limiter.reset(())).unwrap();
    assert_eq!(check(), 97);
    limiter.set_limits("10/366d bucket").unwrap();
    assert_eq!(check(), 4);
}

#[test]
fn the_hook_hears_of_each_denial_but_not_of_a_peek() {
    for limits in ["1/min bucket", "1/min sliding", "1/min, 5/hour"] {
        let (builder, heard) = listening(Limiter::builder(limits).name("api"), |event| match event {
            Event::Denied { key, denied } => {
                Some((key.unwrap().to_string(), Denied::clone(denied), format!("{event:?}")))
            }
            _ => None,
        });
        let limiter = builder.clock(ManualClock::new()).build().unwrap();
        limiter.check("alice").blocking().unwrap();
        limiter.peek("alice").blocking().unwrap_err();
        let denied = limiter.check("alice").blocking().unwrap_err();
        let [(key, told, debug)] = &heard.lock().unwrap()[..] else { panic!("{limits}: not one event") };
        assert_eq!((key.as_str(), told, told.rule()), ("alice", &denied, Some("api")));
        assert!(!debug.contains("alice"));
    }
}

#[test]
fn a_denial_is_small_enough_to_be_an_error() {
    assert!(size_of::<Denied>() < 128, "clippy would warn of every function that returns one");
}

#[test]
fn the_last_cost_given_for_a_name_counts_however_many_there_are() {
    let (limiter, _clock) = crate::limiter("100/h cost a, 100/h cost b, 100/h cost c, 100/h cost d");
    let costs = [("a", 9), ("b", 2), ("a", 1), ("d", 9), ("c", 3), ("d", 4)];
    let call = costs.into_iter().fold(limiter.check("key"), |call, (name, cost)| call.cost_of(name, cost));
    let left: Vec<_> = call.blocking().unwrap().limits().iter().map(|limit| limit.remaining()).collect();
    assert_eq!(left, [99, 98, 97, 96]);
}

#[test]
fn a_request_with_many_rules_or_limits_is_charged_all_or_nothing() {
    for (rules, limits) in [(8, 2), (9, 1), (1, 17), (12, 3)] {
        let list = |rule| {
            let count = |limit| if (rule, limit) == (rules, limits) { 3 } else { 10 };
            (1..=limits).map(|limit| format!("{}/{limit}h", count(limit))).collect::<Vec<_>>().join(", ")
        };
        let text: String =
            (1..=rules).map(|rule| format!("rule r{rule} {{ limit {} }}\n", list(rule))).collect();
        let (limiter, request) =
            (throttlex::PolicyLimiter::new(text.parse().unwrap()).unwrap(), throttlex::Request::new());
        assert_eq!((0..5).filter(|_| limiter.check(&request).blocking().is_ok()).count(), 3);
        let denied = limiter.check(&request).blocking().unwrap_err();
        let left: Vec<_> = denied.limits().iter().map(|limit| limit.remaining()).collect();
        assert_eq!(left, [vec![7; rules * limits - 1], vec![0]].concat(), "{text}");
    }
}
