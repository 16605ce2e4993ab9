//! A policy that uses every statement behaves as it reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use throttlex::{Event, ManualClock, PolicyLimiter, Reason, Request};

use crate::{clock, exhaust, limiter, policy, request};

const SHOWCASE: &str = include_str!("showcase.throttle");
const SECOND: Duration = Duration::from_secs(1);

/// `completions` has no condition, so every request needs its attributes.
fn call<'a>(attributes: &[(&'a str, &'a str)]) -> Request<'a> {
    request(attributes).with("org", "acme").with("tokens", 1)
}

fn login<'a>(ip: &'a str, username: &'a str) -> Request<'a> {
    call(&[("method", "POST"), ("path", "/login"), ("ip", ip), ("username", username)])
}

/// As `exhaust`, at 50 a second, which `upstream` allows.
fn exhaust_slowly(
    limiter: &PolicyLimiter,
    clock: &ManualClock,
    request: &Request<'_>,
) -> (u64, &'static str) {
    let denial = |passed| {
        clock.advance(SECOND / 50);
        Some((passed, limiter.check(request).blocking().err()?.rule()?))
    };
    (0..2_000).find_map(denial).unwrap()
}

#[test]
fn the_first_of_exempt_and_deny_decides() {
    let (limiter, _) = limiter(SHOWCASE);
    for ip in ["127.0.0.1", "10.200.0.1", "::ffff:10.0.0.1"] {
        let inside = request(&[("ip", ip), ("user", "mallory")]);
        assert!((0..1_000).all(|_| limiter.check(&inside).blocking().is_ok()));
    }
    assert_eq!(
        exhaust(&limiter, &call(&[("ip", "192.0.2.1"), ("user", "mallory")])),
        (0, "", Reason::Forbidden)
    );
}

#[test]
fn tiers_pick_the_list_and_keep_what_is_used() {
    let (limiter, clock) = limiter(SHOWCASE);
    let api = |attributes| call(attributes).with("path", "/api/items");
    assert_eq!(exhaust(&limiter, &api(&[("ip", "192.0.2.1")])), (10, "api", Reason::Limited));
    assert_eq!(exhaust(&limiter, &api(&[("ip", "192.0.2.2")])), (10, "api", Reason::Limited));
    assert_eq!(exhaust(&limiter, &api(&[("user", "192.0.2.1")])), (60, "api", Reason::Limited));

    // Each call is for another organisation, so that `completions` stays out of it.
    let upgraded = api(&[("user", "192.0.2.1"), ("plan", "team")]);
    let passed = (0..700).filter(|org| {
        clock.advance(SECOND / 50);
        limiter.check(&upgraded.clone().with("org", *org)).blocking().is_ok()
    });
    assert_eq!(passed.count(), 540);
}

#[test]
fn the_daily_quota_ends_at_midnight() {
    let (limiter, clock) = limiter(SHOWCASE);
    let alice = call(&[("user", "alice"), ("path", "/api/items")]);
    let a_minute = |_| {
        clock.advance(61 * SECOND);
        exhaust(&limiter, &alice).0
    };
    assert_eq!((0..20).map(a_minute).sum::<u64>(), 1_000);
    clock.advance(86_400 * SECOND - 21 * 61 * SECOND);
    assert_eq!(a_minute(0), 60);
}

#[test]
fn only_wrong_passwords_count_and_an_address_is_banned() {
    let (limiter, clock) = limiter(SHOWCASE);
    for _ in 0..50 {
        smol::block_on(limiter.acquire(&login("192.0.2.1", "ada")).blocking().unwrap().refund());
    }
    assert_eq!(exhaust(&limiter, &login("192.0.2.1", "ada")), (5, "login_by_name", Reason::Limited));
    assert_eq!(exhaust(&limiter, &login("192.0.2.2", "ada")), (0, "login_by_name", Reason::Limited));
    for name in ["bob", "cy"] {
        assert_eq!(exhaust(&limiter, &login("192.0.2.1", name)), (5, "login_by_name", Reason::Limited));
    }
    clock.advance(1_800 * SECOND);
    assert_eq!(exhaust(&limiter, &login("192.0.2.1", "di")), (5, "login_by_address", Reason::Banned));
    clock.advance(3_599 * SECOND);
    assert_eq!(exhaust(&limiter, &login("192.0.2.1", "ed")), (0, "login_by_address", Reason::Banned));
    clock.advance(SECOND);
    assert!(limiter.check(&login("192.0.2.1", "ed")).blocking().is_ok());
}

#[test]
fn completions_count_requests_tokens_and_permits() {
    let (limiter, clock) = limiter(SHOWCASE);
    let of = |org, tokens| Request::new().with("org", org).with("tokens", tokens);
    assert_eq!(exhaust(&limiter, &of("a", "40000")), (2, "completions", Reason::Limited));
    assert_eq!(exhaust(&limiter, &of("b", "90001")), (0, "completions", Reason::Never));
    assert_eq!(exhaust(&limiter, &of("b", "1.5")), (0, "completions", Reason::Invalid));
    assert_eq!(exhaust(&limiter, &request(&[("org", "b")])), (0, "completions", Reason::Invalid));
    assert_eq!(exhaust_slowly(&limiter, &clock, &of("b", "1")), (500, "completions"));

    let mut permits: Vec<_> = (0..8).map(|_| limiter.acquire(&of("c", "1")).blocking().unwrap()).collect();
    assert_eq!(exhaust(&limiter, &of("c", "1")), (0, "completions", Reason::Busy));
    permits.pop();
    assert!(limiter.acquire(&of("c", "1")).blocking().is_ok());
}

#[test]
fn the_upstream_has_one_limit_and_one_breaker_for_all() {
    let (limiter, clock) = limiter(SHOWCASE);
    assert_eq!(exhaust(&limiter, &call(&[])), (200, "upstream", Reason::Limited));
    for _ in 0..20 {
        clock.advance(SECOND);
        limiter.acquire(&call(&[])).blocking().unwrap().fail();
    }
    clock.advance(29 * SECOND);
    assert_eq!(exhaust(&limiter, &call(&[("user", "other")])), (0, "upstream", Reason::BreakerOpen));
    clock.advance(SECOND);
    limiter.acquire(&call(&[])).blocking().unwrap().succeed();
    assert!(limiter.check(&call(&[])).blocking().is_ok());
}

#[test]
fn a_shadow_rule_and_a_missing_key_are_only_reported() {
    let counts = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
    let counter = counts.clone();
    let hook = move |event: &Event<'_>| {
        let kind = match event {
            Event::ShadowDenied { denied, .. } if denied.rule() == Some("trial") => 0,
            Event::MissingAttribute { rule: "trial", attribute: "ip" } => 1,
            other => panic!("{other:?}"),
        };
        counter[kind].fetch_add(1, Ordering::Relaxed);
    };
    let limiter = PolicyLimiter::builder(policy(SHOWCASE)).clock(clock()).on_event(hook).build().unwrap();
    assert!((0..30).all(|_| limiter.check(&call(&[("ip", "192.0.2.1")])).blocking().is_ok()));
    assert!((0..21).all(|_| limiter.check(&call(&[])).blocking().is_ok()));
    assert_eq!(counts.each_ref().map(|count| count.load(Ordering::Relaxed)), [11, 21]);
}

#[test]
fn a_request_can_bring_its_own_limits() {
    let (limiter, _) = limiter(SHOWCASE);
    let alice = call(&[("user", "alice"), ("plan", "pro"), ("path", "/api/items")]);
    let with = |rule, limits: &str| alice.clone().limits(rule, limits.parse().unwrap());
    assert_eq!(exhaust(&limiter, &with("api", "3/min")), (3, "api", Reason::Limited));
    assert_eq!(exhaust(&limiter, &with("apj", "3/min")), (0, "", Reason::Invalid));
    assert_eq!(exhaust(&limiter, &with("api", "3 concurrent")), (0, "", Reason::Invalid));
}

#[test]
fn an_invalid_request_is_told_what_is_wrong_with_it() {
    let (limiter, _) = limiter("rule api { limit 5/s, 1000/min cost tokens }");
    let told = |request: Request<'_>| limiter.check(&request).blocking().unwrap_err().to_string();
    let cost = "the cost `tokens` is missing or not a whole number (rule api: 1000/min sliding cost tokens)";
    assert_eq!(told(Request::new()), cost);
    assert_eq!(told(Request::new().with("tokens", "1.5")), cost);
    assert_eq!(
        told(Request::new().limits("apj", "3/min".parse().unwrap())),
        "the request's own limits name an unknown rule or do not fit it"
    );
}
