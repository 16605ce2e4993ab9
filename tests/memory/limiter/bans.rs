//! Bans, blocks and shadow rules.

use smol::block_on;
use throttlex::{Denied, Event, Limiter, ManualClock, PolicyLimiter, Reason, Request};

use crate::{SECOND, limiter, listening};

fn told(denied: &Denied) -> (Reason, u64, Option<u64>) {
    (denied.reason(), denied.remaining(), denied.retry_after().map(|wait| wait.as_secs()))
}

#[test]
fn a_denial_starts_a_ban_that_later_denials_do_not_extend() {
    for algorithm in ["sliding", "fixed", "bucket"] {
        let (limiter, clock) = limiter(&format!("2/10s {algorithm}; ban 1min"));
        limiter.check("eve").cost(2).blocking().unwrap();
        assert_eq!(told(&limiter.check("eve").blocking().unwrap_err()), (Reason::Banned, 0, Some(60)));
        clock.advance(59 * SECOND);
        assert_eq!(told(&limiter.check("eve").blocking().unwrap_err()), (Reason::Banned, 0, Some(1)));
        assert!(limiter.check("bob").blocking().is_ok());
        clock.advance(SECOND);
        assert_eq!(limiter.check("eve").blocking().unwrap().remaining(), 1);
    }
}

#[test]
fn the_wait_is_the_longer_of_the_ban_and_the_limit() {
    let (limiter, _clock) = limiter("1/hour; ban 1min");
    limiter.check("eve").blocking().unwrap();
    assert_eq!(told(&limiter.check("eve").blocking().unwrap_err()), (Reason::Banned, 0, Some(3_600)));
}

#[test]
fn only_a_check_that_a_rate_limit_denies_starts_a_ban() {
    let (limiter, clock) = limiter("2/s, 5/min cost tokens, 1 concurrent; ban 1h");
    let check = || limiter.check("eve").cost_of("tokens", 1);
    let permit = limiter.acquire("eve").cost_of("tokens", 1).blocking().unwrap();
    assert_eq!(check().blocking().unwrap_err().reason(), Reason::Busy);
    drop(permit);
    check().blocking().unwrap();
    let harmless = [
        (limiter.peek("eve").cost_of("tokens", 1), Reason::Limited),
        (check().wait_at_most(SECOND / 2), Reason::Limited),
        (check().cost_of("tokens", 6), Reason::Never),
        (limiter.check("eve"), Reason::Invalid),
    ];
    for (call, reason) in harmless {
        assert_eq!(call.blocking().unwrap_err().reason(), reason);
    }
    clock.advance(SECOND);
    assert!(check().blocking().is_ok());
}

#[test]
fn a_block_only_lengthens_and_unblock_keeps_usage() {
    let (limiter, _clock) = limiter("10/min bucket");
    limiter.check("eve").cost(4).blocking().unwrap();
    block_on(limiter.block("eve", 30 * SECOND)).unwrap();
    block_on(limiter.block("eve", SECOND)).unwrap();
    assert_eq!(told(&limiter.check("eve").blocking().unwrap_err()), (Reason::Banned, 0, Some(30)));
    block_on(limiter.unblock("eve")).unwrap();
    assert_eq!(limiter.check("eve").blocking().unwrap().remaining(), 5);
    block_on(limiter.block("eve", std::time::Duration::MAX)).unwrap();
    block_on(limiter.reset("eve")).unwrap();
    assert_eq!(limiter.check("eve").blocking().unwrap().remaining(), 9);
}

#[test]
fn a_key_with_no_limits_can_be_blocked() {
    let (limiter, _clock) = limiter("unlimited");
    assert_eq!(limiter.check("eve").blocking().unwrap().remaining(), u64::MAX);
    block_on(limiter.block("eve", SECOND)).unwrap();
    assert_eq!(told(&limiter.check("eve").blocking().unwrap_err()), (Reason::Banned, 0, Some(1)));
}

#[test]
fn another_rules_denial_bans_nobody() {
    let policy = "rule all { limit 1/min }\nrule login { per user; limit 5/min; ban 1h }".parse().unwrap();
    let clock = ManualClock::new();
    let limiter = PolicyLimiter::builder(policy).clock(clock.clone()).build().unwrap();
    let request = Request::new().with("user", "eve");
    limiter.check(&request).blocking().unwrap();
    assert_eq!(limiter.check(&request).blocking().unwrap_err().rule(), Some("all"));
    clock.advance(60 * SECOND);
    assert!(limiter.check(&request).blocking().is_ok());
}

#[test]
fn a_shadow_rule_sees_only_admitted_requests_and_changes_nothing() {
    let policy = "rule trial { limit 1/min; shadow }\nrule real { limit 3/min }".parse().unwrap();
    let (builder, shadowed) = listening(PolicyLimiter::builder(policy), |event| match event {
        Event::ShadowDenied { denied, .. } => Some((denied.rule(), denied.reason())),
        _ => None,
    });
    let limiter = builder.clock(ManualClock::new()).build().unwrap();
    let request = Request::new();
    assert!(limiter.peek(&request).blocking().is_ok());
    for remaining in [2, 1, 0] {
        let allowed = limiter.check(&request).blocking().unwrap();
        assert_eq!(
            (allowed.rule(), allowed.remaining(), allowed.limits().len()),
            (Some("real"), remaining, 1)
        );
    }
    assert!(limiter.check(&request).blocking().is_err());
    assert_eq!(*shadowed.lock().unwrap(), [(Some("trial"), Reason::Limited); 2]);
}

#[test]
fn a_limiter_in_shadow_admits_all_and_holds_its_slots() {
    let (builder, shadowed) = listening(Limiter::builder("1 concurrent; shadow"), |event| match event {
        Event::ShadowDenied { key, denied } => Some((key.to_string(), denied.reason())),
        _ => None,
    });
    let limiter = builder.build().unwrap();
    drop([limiter.acquire("eve").blocking().unwrap(), limiter.acquire("eve").blocking().unwrap()]);
    limiter.check("eve").blocking().unwrap();
    assert_eq!(*shadowed.lock().unwrap(), [("eve".to_owned(), Reason::Busy)]);
}

#[test]
fn a_block_does_not_print_as_a_ban() {
    let printed = |terms: &str, block: Option<u32>| {
        let limiter = Limiter::builder(terms).clock(ManualClock::new()).build().unwrap();
        limiter.check(()).blocking().unwrap();
        block.inspect(|block| block_on(limiter.block((), SECOND * *block)).unwrap());
        let denied = limiter.check(()).blocking().unwrap_err();
        assert_eq!(denied.reason(), Reason::Banned);
        denied.to_string().split(' ').next().unwrap().to_owned()
    };
    assert_eq!(printed("1/s", Some(5)), "blocked");
    assert_eq!(printed("1/s; ban 1min", Some(90)), "blocked");
    assert_eq!(printed("1/s; ban 1min", None), "banned");
}
