//! What each `on failure` mode does.

use throttlex::Reason::{Banned, Limited, Never, StoreUnavailable};
use throttlex::{OnFailure, StoreError};

use crate::probe::{Events, summary, user};
use crate::sim::{Fate, Kind, World, ms};

/// More than it takes to open the breaker, so that answers from before and after it are seen.
const MANY: u64 = 30;

fn failures() -> [Fate; 4] {
    [Fate::refused(), Fate::SWALLOWED, Fate::reply_lost(), Fate::REPLY_SWALLOWED]
}

#[test]
fn local_enforces_a_share_of_what_remained_or_of_the_limit_rounded_up() {
    for (fate, limit) in failures().into_iter().zip(["58/h", "58/h fixed", "58/h bucket", "3/h burst 58"]) {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("{limit}; nodes 3"));
        assert_eq!(world.check(&limiter, "a"), (None, 57, false));
        wire.set(fate);
        for used in 1..=19 {
            assert_eq!(world.check(&limiter, "a"), (None, 19 - used, true), "{limit}");
        }
        assert_eq!(world.check(&limiter, "a"), (Some(Limited), 0, true), "{limit}");
        assert_eq!(world.check(&limiter, "b"), (None, 19, true), "{limit}");
    }
}

#[test]
fn a_share_refills_at_its_own_rate() {
    for limit in ["40/s burst 4", "40/s leaky"] {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("{limit}; nodes 4"));
        wire.set(Fate::refused());
        for _ in 0..MANY {
            assert_eq!(world.admitted(&limiter, "a", 2), 1);
            assert_eq!(world.run(limiter.check("a")).unwrap_err().retry_after(), Some(ms(100)));
            world.pass(ms(100));
        }
    }
}

#[test]
fn allow_admits_and_deny_refuses() {
    for fate in failures() {
        let world = World::new();
        let (allowing, first) = world.process("2/h; on failure allow");
        let (denying, second) = world.process("2/h; on failure deny");
        first.set(fate.clone());
        second.set(fate);
        for _ in 0..MANY {
            assert_eq!(world.check(&allowing, "a"), (None, 2, true));
            let denied = world.run(denying.check("b")).unwrap_err();
            assert_eq!((denied.retry_after(), denied.limits()[0].exceeded()), (None, false));
            assert_eq!(summary(Err(denied)), (Some(StoreUnavailable), 0, true));
            assert_eq!(world.run(allowing.check("a").cost(3)).unwrap_err().reason(), Never);
            assert_eq!(world.run(denying.check("b").cost(3)).unwrap_err().reason(), Never);
        }
    }
}

#[test]
fn a_cost_that_fits_the_limit_but_not_the_share_is_store_unavailable() {
    let world = World::new();
    let (limiter, wire) = world.process("10/h; nodes 5");
    wire.set(Fate::refused());
    for _ in 0..MANY {
        assert_eq!(summary(world.run(limiter.check("a").cost(3))), (Some(StoreUnavailable), 2, true));
        assert_eq!(world.run(limiter.check("a").cost(11)).unwrap_err().reason(), Never);
    }
}

#[test]
fn a_waiter_waits_out_an_outage() {
    for terms in ["10/h; nodes 5", "10/h; on failure deny"] {
        let world = World::new();
        let (limiter, wire) = world.process(terms);
        let ends = world.now() + 5_000_000;
        wire.weather(move |call| if call.at < ends { Fate::refused() } else { Fate::ANSWERED });
        let (answer, took) = world.time(limiter.check("a").cost(3).wait());
        assert_eq!(summary(answer), (None, 7, false));
        assert!((ms(5_000)..=ms(6_250)).contains(&took), "{took:?}");
    }
}

#[test]
fn a_share_survives_a_flapping_store_and_is_charged_once() {
    let world = World::new();
    let (limiter, wire) = world.process("100/h; nodes 10");
    let mut degraded = 0;
    for round in 1..=5 {
        wire.set(Fate::unreachable());
        degraded += world.admitted(&limiter, "a", 4 * round);
        wire.set(Fate::ANSWERED);
        world.pass(ms(3_000));
        assert_eq!(world.check(&limiter, "a"), (None, (100 - round - degraded) as u64, false));
    }
    assert_eq!(degraded, 10);
}

#[test]
fn a_charge_whose_reply_was_lost_is_not_sent_again() {
    for fate in [Fate::reply_lost(), Fate::REPLY_SWALLOWED] {
        let world = World::new();
        let (limiter, wire) = world.process("10/h; nodes 1");
        wire.set(fate);
        assert_eq!(world.check(&limiter, "a"), (None, 9, true));
        wire.set(Fate::ANSWERED);
        world.pass(ms(60_000));
        assert_eq!((wire.calls(), world.left_in_store("10/h", "a")), (1, 9));
    }
}

#[test]
fn a_ban_that_the_process_has_seen_holds_until_it_ends() {
    let world = World::new();
    let [(seer, first), (other, second)] = [(); 2].map(|()| world.process("2/s; ban 1min; nodes 1"));
    assert_eq!(world.admitted(&other, "a", 3), 2);
    world.pass(ms(10_000));
    assert_eq!(world.check(&seer, "a"), (Some(Banned), 0, false));
    first.set(Fate::refused());
    second.set(Fate::refused());
    for _ in 0..MANY {
        assert_eq!(world.check(&other, "a"), (Some(Banned), 0, true));
        assert_eq!(world.run(seer.check("a")).unwrap_err().retry_after(), Some(ms(50_000)));
    }
    world.pass(ms(50_000));
    assert_eq!(world.check(&seer, "a"), (None, 1, true));
}

#[test]
fn a_ban_that_was_seen_to_be_lifted_does_not_come_back() {
    let world = World::new();
    let [(seer, wire), (other, _)] = [(); 2].map(|()| world.process("9/h; nodes 1"));
    world.run(other.block("a", ms(60_000))).unwrap();
    assert_eq!(world.check(&seer, "a"), (Some(Banned), 0, false));
    world.run(other.unblock("a")).unwrap();
    assert_eq!(world.check(&seer, "a"), (None, 8, false));
    wire.set(Fate::refused());
    assert_eq!(world.check(&seer, "a"), (None, 7, true));
}

#[test]
fn a_degraded_denial_starts_no_ban() {
    let world = World::new();
    let (limiter, wire) = world.process("4/s; ban 1h; nodes 2");
    wire.set(Fate::refused());
    assert_eq!(world.admitted(&limiter, "a", 2), 2);
    for _ in 0..MANY {
        assert_eq!(world.check(&limiter, "a"), (Some(Limited), 0, true));
    }
    world.pass(ms(1_000));
    assert_eq!(world.check(&limiter, "a"), (None, 1, true));
}

#[test]
fn blocks_and_resets_fail_in_an_outage_but_this_process_obeys_them() {
    let world = World::new();
    let (limiter, wire) = world.process("4/h; nodes 2");
    world.check(&limiter, "b");
    wire.set(Fate::SWALLOWED);
    assert_eq!(world.check(&limiter, "a"), (None, 1, true));
    assert!(
        matches!(world.time(limiter.block("a", ms(60_000))), (Err(StoreError::Timeout), took) if took == ms(100))
    );
    assert_eq!(world.check(&limiter, "a"), (Some(Banned), 0, true));
    world.run(limiter.unblock("a")).unwrap_err();
    assert_eq!(world.check(&limiter, "a"), (None, 0, true));
    world.run(limiter.reset("a")).unwrap_err();
    assert_eq!(world.check(&limiter, "a"), (None, 1, true));
}

#[test]
fn a_peek_in_an_outage_uses_none_of_the_share() {
    let world = World::new();
    let (limiter, wire) = world.process("4/h; nodes 2");
    wire.set(Fate::refused());
    for _ in 0..MANY {
        assert_eq!(summary(world.run(limiter.peek("a"))), (None, 1, true));
    }
}

#[test]
fn a_rule_overrides_its_store_block_which_overrides_the_builder() {
    let (world, events) = (World::new(), Events::default());
    let policy = r#"
        rule own     { when user == "own"; limit 8/h; store side; on failure local; nodes 2 }
        rule block   { when user == "block"; limit 8/h; store side }
        rule builder { when user == "builder"; limit 8/h }
        store side   { on failure allow }"#;
    let (main, side) = (world.wire(), world.wire());
    let builder = world.policy(policy, &main).named_store("side", side.clone()).on_event(events.hook());
    let limiter = builder.on_failure(OnFailure::Deny).nodes(8).build().unwrap();
    let check = |name| summary(world.run(limiter.check(&user(name))));
    side.set(Fate::refused());
    assert_eq!(
        [check("own"), check("block"), check("builder")],
        [(None, 3, true), (None, 8, true), (None, 7, false)]
    );
    assert_eq!(events.take(), ["side: the store failed: connection refused"; 2]);
    main.set(Fate::refused());
    assert_eq!(check("builder"), (Some(StoreUnavailable), 0, true));
    assert_eq!(main.sent(Kind::Heartbeat) + side.sent(Kind::Heartbeat), 0);
}

#[test]
fn rules_with_different_modes_are_charged_together_or_not_at_all() {
    let world = World::new();
    let policy = r#"
        rule shared { limit 100/h; nodes 2 }
        rule lax    { limit 1/h; on failure allow }
        rule strict { when user == "strict"; limit 9/h; on failure deny }"#;
    let wire = world.wire();
    let limiter = world.policy(policy, &wire).build().unwrap();
    wire.set(Fate::refused());
    for used in 1..=MANY {
        let denied = world.run(limiter.check(&user("strict"))).unwrap_err();
        assert_eq!((denied.reason(), denied.rule()), (StoreUnavailable, Some("strict")));
        assert_eq!(world.run(limiter.check(&user("other"))).unwrap().limits()[0].remaining(), 50 - used);
    }
}

#[test]
fn a_reload_in_an_outage_keeps_what_was_used_of_the_share() {
    let (world, policy) = (World::new(), |terms| format!("rule api {{ limit 20/h; {terms} }}"));
    let wire = world.wire();
    let limiter = world.policy(&policy("nodes 2"), &wire).build().unwrap();
    wire.set(Fate::refused());
    for (terms, answer) in [
        ("nodes 2", (None, 9, true)),
        ("nodes 4", (None, 3, true)),
        ("on failure deny", (Some(StoreUnavailable), 0, true)),
        ("nodes 1", (None, 17, true)),
    ] {
        limiter.reload(policy(terms).parse().unwrap()).unwrap();
        assert_eq!(summary(world.run(limiter.check(&user("a")))), answer, "{terms}");
    }
}
