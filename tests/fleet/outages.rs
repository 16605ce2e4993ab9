//! An outage hands out no fresh quota: shares start from what is known, and are charged afterwards.

use futures::future::join_all;
use throttlex::Reason::{Banned, Limited, StoreUnavailable};
use throttlex::{Limit, Limiter, Period, StoreError};

use crate::probe::{Events, summary};
use crate::sim::{Fate, Kind, Wire, World, ms};

const MONTHLY: &str = "600/month fixed";

/// Processes that have counted each other.
fn fleet(world: &World, terms: &str, size: usize) -> Vec<(Limiter, Wire)> {
    let fleet = (0..size).map(|_| world.process(terms)).collect();
    world.pass(ms(5_000));
    fleet
}

fn set(fleet: &[(Limiter, Wire)], fate: &Fate) {
    fleet.iter().for_each(|(_, wire)| wire.set(fate.clone()));
}

/// How many of `requests` are admitted, if they go to the processes in turn.
fn admitted(world: &World, fleet: &[(Limiter, Wire)], key: &str, requests: usize) -> usize {
    fleet.iter().cycle().take(requests).map(|(limiter, _)| world.admitted(limiter, key, 1)).sum()
}

#[test]
fn an_outage_shares_out_only_what_remained() {
    for limit in [MONTHLY, "600/day", "600/week bucket", "600/day; lease 100ms", "9M/s, 600/day fixed"] {
        for (used, then) in [(600, 0..=0), (300, 290..=300), (0, 600..=600)] {
            let world = World::new();
            let fleet = fleet(&world, limit, 3);
            assert_eq!(admitted(&world, &fleet, "a", used), used);
            set(&fleet, &Fate::SWALLOWED);
            let more = admitted(&world, &fleet, "a", 900);
            // A process that spends a slice does not hear what the others take meanwhile.
            let fits = if limit.contains("lease") { used + more <= 660 } else { then.contains(&more) };
            assert!(fits, "{limit}: {more} after {used}");
        }
    }
}

#[test]
fn a_key_that_was_seen_exhausted_or_banned_stays_so_until_its_wait_ends() {
    for (limit, reason, wait) in [
        ("4/min", Limited, 50_000),
        ("4/min fixed", Limited, 50_000),
        ("4/min; ban 30s", Banned, 20_000),
        ("1/min leaky", Limited, 50_000),
    ] {
        let world = World::new();
        let [(other, _), (seer, wire)] = [(); 2].map(|()| world.process(&format!("{limit}; nodes 2")));
        world.admitted(&other, "a", 5);
        world.pass(ms(10_000));
        world.run(seer.peek("a")).unwrap_err();
        wire.set(Fate::unreachable());
        let denied = world.run(seer.check("a")).unwrap_err();
        assert_eq!((denied.reason(), denied.degraded()), (reason, true), "{limit}");
        world.pass(ms(wait - 1));
        assert_eq!(world.check(&seer, "a").0, Some(reason), "{limit}");
        world.pass(ms(50_000 - wait + 1));
        assert_eq!(world.check(&seer, "a").0, None, "{limit}");
    }
}

#[test]
fn a_peek_is_not_remembered_as_a_charge() {
    for limit in ["6/h", "6/h fixed", "6/h bucket"] {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("{limit}; nodes 1"));
        world.admitted(&limiter, "a", 2);
        world.run(limiter.peek("a").cost(4)).unwrap();
        wire.set(Fate::unreachable());
        assert_eq!(world.admitted(&limiter, "a", 9), 4, "{limit}");
    }
}

#[test]
fn a_settlement_counts_in_what_is_remembered() {
    let world = World::new();
    let (limiter, wire) = world.process("100/h; nodes 2");
    world.run(world.run(limiter.acquire("a")).unwrap().settle(90));
    wire.set(Fate::unreachable());
    assert_eq!(world.admitted(&limiter, "a", 50), 5);
}

#[test]
fn an_empty_bucket_refills_at_its_share_and_is_still_empty_afterwards() {
    let world = World::new();
    let fleet = fleet(&world, "60/min bucket", 3);
    assert_eq!(admitted(&world, &fleet, "a", 63), 60);
    set(&fleet, &Fate::unreachable());
    let trickle: usize = (0..30).map(|_| (world.pass(ms(1_000)), admitted(&world, &fleet, "a", 9)).1).sum();
    assert_eq!(trickle, 30);
    set(&fleet, &Fate::ANSWERED);
    world.pass(ms(5_000));
    assert_eq!(admitted(&world, &fleet, "a", 60), 5);
}

#[test]
fn a_process_that_has_not_counted_the_fleet_admits_a_tenth_and_then_the_limit_s_pace() {
    for (terms, at_once, after_an_hour) in [
        (MONTHLY, 60, 0),
        ("600/10h", 60, 60),
        ("600/10h bucket", 60, 60),
        ("5/h", 1, 1),
        ("600/month fixed; nodes 4", 150, 0),
    ] {
        let world = World::new();
        let (limiter, wire) = world.process(terms);
        wire.set(Fate::unreachable());
        assert_eq!(world.admitted(&limiter, "a", 700), at_once, "{terms}");
        (0..2).for_each(|_| world.pass(ms(1_800_000)));
        assert_eq!(world.admitted(&limiter, "a", 700), after_an_hour, "{terms}");
    }
}

#[test]
fn that_pace_never_takes_it_past_the_limit_and_a_refund_restores_it() {
    let world = World::new();
    let (limiter, wire) = world.process("100/10s fixed");
    wire.set(Fate::unreachable());
    world.run(world.run(limiter.acquire("a").cost(10)).unwrap().refund());
    assert_eq!(world.run(limiter.check("a").cost(11)).unwrap_err().reason(), StoreUnavailable);
    assert_eq!(world.admitted(&limiter, "a", 20), 10);
    assert_eq!(world.run(limiter.check("a")).unwrap_err().retry_after(), Some(ms(100)));
    let paced: usize = (0..99).map(|_| (world.pass(ms(100)), world.admitted(&limiter, "a", 2)).1).sum();
    assert_eq!(paced, 90);
}

#[test]
fn admissions_during_and_after_an_outage_add_up_to_the_limit() {
    for (during, pause) in [(30, 6_000), (450, 6_000), (900, 6_000), (900, 0)] {
        let world = World::new();
        let fleet = fleet(&world, MONTHLY, 3);
        set(&fleet, &Fate::unreachable());
        let mut total = admitted(&world, &fleet, "a", during);
        for (_, wire) in &fleet {
            wire.set(Fate::ANSWERED);
            world.pass(ms(pause));
            if pause == 0 {
                // The processes come back one after another, under traffic.
                total += (0..5)
                    .map(|_| (world.pass(ms(100)), admitted(&world, &fleet, "a", 300)).1)
                    .sum::<usize>();
            }
        }
        world.pass(ms(3_000));
        total += admitted(&world, &fleet, "a", 900);
        assert_eq!((total, world.check(&fleet[0].0, "a")), (600, (Some(Limited), 0, false)), "{during}");
    }
}

#[test]
fn only_what_would_still_count_is_charged() {
    for (limit, charged) in
        [("100/min", 7), ("100/min fixed", 7), ("100/min bucket", 6), ("100/min leaky", 0)]
    {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("{limit}; nodes 1"));
        wire.set(Fate::unreachable());
        world.admitted(&limiter, "a", 50);
        world.pass(ms(60_000));
        world.admitted(&limiter, "a", 7);
        world.pass(ms(600));
        wire.set(Fate::ANSWERED);
        world.pass(ms(5_000));
        assert_eq!(wire.added(), charged, "{limit}");
    }
}

#[test]
fn a_write_back_is_repeated_only_if_it_certainly_was_not_applied() {
    for (fate, left) in [(Fate::unreachable(), 90), (Fate::reply_lost(), 90), (Fate::SWALLOWED, 100)] {
        let world = World::new();
        let (limiter, wire) = world.process("100/h; nodes 2");
        wire.set(Fate::unreachable());
        world.admitted(&limiter, "a", 10);
        let mut first = Some(fate);
        wire.weather(move |call| first.take_if(|_| call.kind == Kind::Add).unwrap_or(Fate::ANSWERED));
        world.pass(ms(10_000));
        assert_eq!(world.left_in_store("100/h", "a"), left);
    }
}

#[test]
fn many_keys_are_charged_at_a_bounded_pace_and_a_request_sends_its_own_debt_first() {
    let world = World::new();
    let (limiter, wire) = world.process("9/h; nodes 1");
    wire.set(Fate::unreachable());
    (0..5_000).for_each(|key| assert!(world.run(limiter.check(key)).is_ok()));
    wire.set(Fate::ANSWERED);
    while wire.added() == 0 {
        world.pass(ms(1));
    }
    world.pass(ms(100));
    assert!((64..=11 * 64).contains(&wire.added()), "{}", wire.added());
    world.pass(ms(450));
    assert!(wire.added() < 5_000);
    assert!((0..5_000).all(|key| summary(world.run(limiter.check(key))) == (None, 7, false)));
    world.pass(ms(5_000));
    assert_eq!(wire.added(), 5_000);
}

#[test]
fn a_shutdown_charges_what_is_owed() {
    let world = World::new();
    let (limiter, wire) = world.process("100/h; nodes 2");
    wire.set(Fate::unreachable());
    world.admitted(&limiter, "a", 3);
    wire.set(Fate::after(ms(2)));
    world.run(limiter.check("b")).unwrap();
    world.run(limiter.shutdown());
    assert_eq!(world.left_in_store("100/h", "a"), 97);
}

#[test]
fn a_permit_from_an_outage_is_charged_at_its_true_cost() {
    for (settled_after, actual) in [(0, 0), (0, 4), (0, 80), (5_000, 4), (5_000, 80)] {
        let world = World::new();
        let (limiter, wire) = world.process("100/h; nodes 2");
        wire.set(Fate::unreachable());
        let permit = world.run(limiter.acquire("a").cost(10)).unwrap();
        wire.set(Fate::ANSWERED);
        world.pass(ms(settled_after));
        world.run(permit.settle(actual));
        world.pass(ms(5_000));
        assert_eq!(world.left_in_store("100/h", "a"), 100 - actual, "after {settled_after} ms");
    }
}

#[test]
fn the_breaker_closes_with_no_traffic() {
    for terms in ["1M/h", "1M/h; nodes 3", "1M/h; on failure deny"] {
        let (world, events) = (World::new(), Events::default());
        let wire = world.wire();
        let limiter = world.builder(terms, &wire).on_event(events.hook()).build().unwrap();
        wire.set(Fate::SWALLOWED);
        world.admitted(&limiter, "a", 20);
        wire.set(Fate::after(ms(5)));
        world.pass(ms(2_000));
        assert_eq!(events.take_changes().last().unwrap(), "default 0 Closed", "{terms}");
        assert!(
            world.run(join_all((0..900).map(|_| limiter.check("a")))).into_iter().all(|one| !summary(one).2)
        );
    }
}

#[test]
fn a_success_never_opens_the_breaker() {
    let (world, events) = (World::new(), Events::default());
    let wire = world.wire();
    let limiter = world.builder("99/h; nodes 1", &wire).on_event(events.hook()).build().unwrap();
    wire.set(Fate::refused());
    world.admitted(&limiter, "a", 9);
    wire.set(Fate::ANSWERED);
    assert!((0..20).all(|_| !world.check(&limiter, "a").2));
    assert_eq!(events.take_changes(), [""; 0]);
}

#[test]
fn a_store_that_has_never_accepted_the_process_denies_unless_a_mode_is_written() {
    let refusal = Fate::fails(StoreError::refused("wrong password"));
    for (mode, admitted) in [("", 0), ("on failure local", 5), ("on failure allow", 30)] {
        let world = World::new();
        let wire = world.wire();
        let limiter = world.builder(&format!("10/h; {mode}"), &wire).nodes(2).build().unwrap();
        world.run(limiter.peek("b")).unwrap();
        wire.set(refusal.clone());
        assert_eq!(world.admitted(&limiter, "a", 30), admitted, "{mode}");
        if mode.is_empty() {
            assert_eq!(world.check(&limiter, "a"), (Some(StoreUnavailable), 0, true));
        }
        // Once it has, a password that was changed is an outage like any other.
        wire.set(Fate::ANSWERED);
        world.pass(ms(2_000));
        wire.set(refusal.clone());
        assert_eq!(world.admitted(&limiter, "c", 30), admitted.max(5), "{mode}");
    }
}

#[test]
fn state_that_cannot_be_read_is_no_fresh_allowance() {
    for (mode, reason) in [
        ("", Some(StoreUnavailable)),
        ("on failure local", Some(StoreUnavailable)),
        ("on failure allow", None),
    ] {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("10/h; {mode}"));
        wire.set(Fate::fails(StoreError::bad_state("wrong type")));
        assert_eq!(world.check(&limiter, "a").0, reason, "{mode}");
    }
}

#[test]
fn the_limit_that_is_shown_is_the_real_one() {
    let world = World::new();
    let (limiter, wire) = world.process("600/month fixed; nodes 3");
    wire.set(Fate::unreachable());
    let allowed = world.run(limiter.check("a")).unwrap();
    assert_eq!((allowed.limits()[0].limit(), allowed.remaining()), (Limit::fixed(600, Period::Month), 199));
}
