//! Leases beside everything else: denials, costs, permits, blocks, other rules and outages.

use throttlex::Reason::{Banned, Limited, Never, StoreUnavailable};
use throttlex::{Limiter, Limits};

use crate::probe::{summary, user};
use crate::sim::{Fate, Kind, Wire, World, ms};

const LIMIT: &str = "10k/h";

/// A process that has spent 200 of [`LIMIT`] on the key `a`, and has more in hand.
fn busy(world: &World, more: &str) -> (Limiter, Wire) {
    let (limiter, wire) = world.process(&format!("{LIMIT}; lease 100ms; {more}"));
    world.admitted(&limiter, "a", 200);
    assert!(wire.balance() > 250);
    (limiter, wire)
}

fn left_after_the_term(world: &World) -> u64 {
    world.pass(ms(100));
    world.left_in_store(LIMIT, "a")
}

#[test]
fn a_denial_is_remembered_for_its_wait_up_to_the_term() {
    for (limit, wait, remembered) in [("2/30ms", 30, 30), ("2/s", 1_000, 100), ("2/s, 9/h", 1_000, 100)] {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("{limit}; lease 100ms"));
        assert_eq!(world.admitted(&limiter, "a", 3), 2);
        for passed in 0..remembered {
            let denied = world.run(limiter.check("a")).unwrap_err();
            assert_eq!((denied.reason(), denied.retry_after()), (Limited, Some(ms(wait - passed))));
            world.pass(ms(1));
        }
        assert_eq!(wire.calls(), 3);
        assert_eq!((world.admitted(&limiter, "a", 1), wire.calls()), (usize::from(wait == remembered), 4));
    }
}

#[test]
fn a_remembered_denial_does_not_stop_a_smaller_cost() {
    let world = World::new();
    let (limiter, wire) = world.process("10/h; lease 1s");
    let costs = [7, 4, 5, 11, 3].map(|cost| summary(world.run(limiter.check("a").cost(cost))).0);
    assert_eq!(costs, [None, Some(Limited), Some(Limited), Some(Never), None]);
    assert_eq!(wire.calls(), 4);
}

#[test]
fn a_refund_ends_a_remembered_denial() {
    let world = World::new();
    let (limiter, _) = world.process("1/h; lease 10s");
    let permit = world.run(limiter.acquire("a")).unwrap();
    assert_eq!(world.admitted(&limiter, "a", 2), 0);
    world.run(permit.refund());
    assert_eq!(world.admitted(&limiter, "a", 2), 1);
}

#[test]
fn waiters_are_admitted_at_the_limit_s_pace() {
    let world = World::new();
    let (limiter, _) = world.process("500/s fixed; lease 100ms");
    let all = futures::future::try_join_all((0..1_500).map(|_| limiter.check("a").wait()));
    let (admitted, took) = world.time(all);
    assert_eq!((admitted.unwrap().len(), took), (1_500, ms(2_000)));
}

#[test]
fn a_cost_that_no_slice_covers_goes_to_the_store() {
    let world = World::new();
    let (limiter, wire) = busy(&world, "");
    let direct = wire.sent(Kind::Decision);
    for (cost, reason, calls) in [(0, None, 0), (30, None, 0), (5_000, None, 1), (5_000, Some(Limited), 2)] {
        assert_eq!(summary(world.run(limiter.check("a").cost(cost))).0, reason);
        assert_eq!(wire.sent(Kind::Decision) - direct, calls);
    }
    assert_eq!(summary(world.run(limiter.check("a").cost(u64::MAX))).0, Some(Never));
    assert_eq!(world.check(&limiter, "a").0, None);
    assert_eq!(left_after_the_term(&world), 10_000 - 5_231);
}

#[test]
fn each_limit_of_a_list_is_leased_by_its_own_cost() {
    let (world, limits) = (World::new(), "100k/h cost tokens, 5000/h fixed");
    let (limiter, wire) = world.process(&format!("{limits}; lease 100ms"));
    let admitted =
        (0..1_200).filter(|_| world.run(limiter.check("a").cost_of("tokens", 100)).is_ok()).count();
    assert!((990..=1_000).contains(&admitted) && wire.calls() < 150, "{admitted} in {}", wire.calls());
    world.pass(ms(100));
    assert_eq!(world.left_in_store("5000/h fixed", "a"), 5_000 - admitted as u64);
    let rest = (0..20).filter(|_| world.run(limiter.check("a").cost_of("tokens", 100)).is_ok()).count();
    assert_eq!(admitted + rest, 1_000);
}

#[test]
fn a_peek_spends_nothing_and_is_no_demand() {
    let world = World::new();
    let (limiter, wire) = busy(&world, "");
    let calls = wire.calls();
    assert!((0..500).all(|_| summary(world.run(limiter.peek("a"))) == (None, 9_799, false)));
    assert!((0..50).all(|_| summary(world.run(limiter.peek("b"))) == (None, 9_999, false)));
    assert_eq!((wire.calls() - calls, left_after_the_term(&world)), (50, 9_800));
}

#[test]
fn a_permit_from_a_slice_is_settled_in_the_store() {
    for (later, actual) in [(0, 0), (0, 4), (0, 700), (500, 0), (500, 700)] {
        let world = World::new();
        let (limiter, wire) = busy(&world, "");
        let direct = wire.sent(Kind::Decision);
        let permit = world.run(limiter.acquire("a").cost(10)).unwrap();
        assert_eq!(wire.sent(Kind::Decision), direct);
        world.pass(ms(later));
        world.run(permit.settle(actual));
        assert_eq!(left_after_the_term(&world), 9_800 - actual);
    }
}

#[test]
fn a_block_holds_here_at_once_and_elsewhere_within_the_term() {
    let world = World::new();
    let [(here, _), (elsewhere, wire)] = [(); 2].map(|()| busy(&world, ""));
    world.run(here.block("a", ms(60_000))).unwrap();
    assert_eq!(world.check(&here, "a"), (Some(Banned), 0, false));
    assert_eq!(world.check(&elsewhere, "a").0, None);
    world.pass(ms(100));
    let calls = wire.calls();
    assert!((0..100).all(|_| world.check(&elsewhere, "a") == (Some(Banned), 0, false)));
    assert!(wire.calls() - calls <= 2);
    world.run(here.unblock("a")).unwrap();
    assert_eq!(world.check(&here, "a"), (None, 9_598, false));
    world.pass(ms(100));
    assert_eq!(world.check(&elsewhere, "a").0, None);
}

#[test]
fn a_block_that_a_renewal_meets_ends_the_slices_in_hand() {
    let world = World::new();
    let ((leasing, wire), (other, _)) = (busy(&world, ""), world.process(LIMIT));
    world.run(other.block("a", ms(60_000))).unwrap();
    let in_hand = wire.balance() - 200;
    assert!((world.admitted(&leasing, "a", 1_000) as i64) < in_hand);
}

#[test]
fn nothing_comes_back_after_a_reset() {
    let world = World::new();
    let [(here, _), (_elsewhere, _)] = [(); 2].map(|()| busy(&world, ""));
    world.run(here.reset("a")).unwrap();
    assert_eq!(summary(world.run(here.check("a").cost(1_000))), (None, 9_000, false));
    assert_eq!(left_after_the_term(&world), 9_000);
}

#[test]
fn a_lowered_limit_holds_at_once() {
    let world = World::new();
    let (limiter, _) = busy(&world, "");
    limiter.set_limits("205/h").unwrap();
    assert_eq!(world.admitted(&limiter, "a", 100), 5);
    let own: Limits = "210/h".parse().unwrap();
    assert_eq!((0..100).filter(|_| world.run(limiter.check("a").limits(&own)).is_ok()).count(), 5);
}

#[test]
fn limits_that_cannot_be_leased_go_to_the_store_when_given_with_a_call() {
    let world = World::new();
    let (limiter, wire) = world.process("1M/h; lease 1s");
    let slots: Limits = "1000 concurrent".parse().unwrap();
    let permits: Vec<_> = (0..50).map(|_| world.run(limiter.acquire("a").limits(&slots)).unwrap()).collect();
    assert_eq!((permits[49].remaining(), wire.sent(Kind::Slice)), (950, 0));
}

#[test]
fn a_request_that_another_rule_denies_spends_nothing_of_a_slice() {
    for (other, round_trip) in [("store local", 0), ("", 0), ("", 90)] {
        let world = World::new();
        let policy = format!(
            "rule all {{ limit 10k/h; lease 50ms }}\nrule one {{ when user == \"u\"; limit 1/h; {other} }}"
        );
        let wire = world.wire();
        let limiter = world.policy(&policy, &wire).build().unwrap();
        let admitted =
            |name, requests| (0..requests).filter(|_| world.run(limiter.check(&user(name))).is_ok()).count();
        assert_eq!((admitted("u", 1), admitted("v", 199)), (1, 199));
        wire.set(Fate::after(ms(round_trip)));
        assert_eq!(admitted("u", 20), 0);
        world.run(limiter.shutdown());
        assert_eq!(world.run(limiter.peek(&user("v"))).unwrap().remaining(), 9_799, "{other} {round_trip}");
    }
}

#[test]
fn a_reload_that_drops_the_lease_makes_the_rule_exact() {
    let world = World::new();
    let wire = world.wire();
    let limiter = world.policy("rule all { limit 10k/h; lease 100ms }", &wire).build().unwrap();
    assert!((0..200).all(|_| world.run(limiter.check(&user("u"))).is_ok()));
    limiter.reload("rule all { limit 10k/h }".parse().unwrap()).unwrap();
    world.pass(ms(100));
    assert_eq!((wire.balance(), summary(world.run(limiter.check(&user("u"))))), (200, (None, 9_799, false)));
}

#[test]
fn in_an_outage_the_slice_in_hand_is_spent_and_then_the_mode_decides() {
    for (mode, then) in
        [("nodes 100", (None, 94, true)), ("on failure deny", (Some(StoreUnavailable), 0, true))]
    {
        let world = World::new();
        let (limiter, wire) = busy(&world, mode);
        wire.set(Fate::refused());
        for _ in 200..wire.balance() {
            assert!(matches!(world.check(&limiter, "a"), (None, _, false)));
        }
        assert_eq!(world.check(&limiter, "a"), then);
        world.admitted(&limiter, "a", 200);
        wire.set(Fate::ANSWERED);
        world.pass(ms(3_000));
        let calls = wire.calls();
        assert!((0..500).all(|_| matches!(world.check(&limiter, "a"), (None, _, false))));
        assert!(wire.calls() - calls < 30);
    }
}

#[test]
fn a_slice_whose_reply_was_lost_is_neither_spent_nor_asked_for_again_at_once() {
    let world = World::new();
    let (limiter, wire) = world.process("10k/h; lease 100ms");
    wire.weather(|call| if call.kind == Kind::Slice { Fate::reply_lost() } else { Fate::ANSWERED });
    assert_eq!(world.admitted_steadily(&limiter, "a", 100), 100);
    assert_eq!((wire.sent(Kind::Decision), wire.sent(Kind::Slice)), (100, 2));
}
