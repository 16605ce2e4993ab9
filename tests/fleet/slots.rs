//! Permits on a shared store: renewal, release, and outages.

use futures::FutureExt;
use throttlex::Limiter;
use throttlex::Reason::{Busy, Limited};

use crate::probe::Events;
use crate::sim::{Fate, Kind, World, ms};

const ONE: &str = "1 concurrent; on failure deny";

fn is_free(world: &World, limiter: &Limiter) -> bool {
    world.run(limiter.peek("a")).inspect_err(|denied| assert_eq!(denied.reason(), Busy)).is_ok()
}

#[test]
fn a_slot_is_renewed_for_as_long_as_its_permit_lives() {
    let world = World::new();
    let [(holder, wire), (other, _)] = [(); 2].map(|()| world.process(ONE));
    let permit = world.run(holder.acquire("a")).unwrap();
    drop(holder);
    for _ in 0..100 {
        world.pass(ms(3_000));
        assert!(!is_free(&world, &other));
    }
    drop(permit);
    assert!(is_free(&world, &other));
    let calls = wire.calls();
    world.pass(ms(60_000));
    assert_eq!(wire.calls(), calls);
}

#[test]
fn short_permits_are_never_renewed() {
    let world = World::new();
    let (limiter, wire) = world.process(ONE);
    for _ in 0..20 {
        let _permit = world.run(limiter.acquire("a")).unwrap();
        world.pass(ms(4_000));
    }
    assert_eq!((wire.sent(Kind::Renewal), wire.sent(Kind::Release)), (0, 20));
}

#[test]
fn the_slot_of_a_crashed_process_expires_after_thirty_seconds() {
    let world = World::new();
    let [(holder, wire), (other, _)] = [(); 2].map(|()| world.process(ONE));
    let _permit = world.run(holder.acquire("a")).unwrap();
    wire.set(Fate::SWALLOWED);
    world.pass(ms(29_999));
    assert!(!is_free(&world, &other));
    world.pass(ms(1));
    assert!(is_free(&world, &other));
}

#[test]
fn a_slot_lasts_through_an_outage_of_fifteen_seconds_whenever_that_begins() {
    for begins in (0..15_000).step_by(900) {
        let world = World::new();
        let [(holder, wire), (other, _)] = [(); 2].map(|()| world.process(ONE));
        drop(world.run(holder.acquire("a")));
        world.pass(ms(100));
        let _permit = world.run(holder.acquire("a")).unwrap();
        for (fate, length) in [(Fate::ANSWERED, begins), (Fate::SWALLOWED, 15_000), (Fate::ANSWERED, 40_000)]
        {
            wire.set(fate);
            world.pass(ms(length));
            assert!(!is_free(&world, &other), "{begins}");
        }
    }
}

#[test]
fn a_slot_that_was_freed_in_an_outage_is_free_soon_after_it() {
    for fate in [Fate::refused(), Fate::SWALLOWED] {
        let (world, events) = (World::new(), Events::default());
        let (wire, (other, _)) = (world.wire(), world.process(ONE));
        let holder = world.builder(ONE, &wire).on_event(events.hook()).build().unwrap();
        let permit = world.run(holder.acquire("a")).unwrap();
        wire.set(fate);
        drop(permit);
        world.pass(ms(3_000));
        assert!(!is_free(&world, &other));
        wire.set(Fate::ANSWERED);
        world.pass(ms(600));
        assert!(is_free(&world, &other));
        let calls = wire.calls();
        world.pass(ms(60_000));
        assert_eq!((wire.calls(), events.take().len()), (calls, 1));
    }
}

#[test]
fn a_release_is_given_up_once_its_slot_has_expired() {
    let world = World::new();
    let (holder, wire) = world.process(ONE);
    let permit = world.run(holder.acquire("a")).unwrap();
    wire.set(Fate::refused());
    drop(permit);
    world.pass(ms(300_000));
    assert_eq!(wire.sent(Kind::Release), 61);
}

#[test]
fn a_slot_that_a_stalled_store_grants_too_late_is_freed() {
    let world = World::new();
    let [(holder, wire), (other, _)] = [(); 2].map(|()| world.process(ONE));
    assert!(is_free(&world, &holder));
    wire.weather(|call| match call.kind {
        Kind::Decision => Fate::ANSWERED.taking(ms(2_000), ms(0)),
        _ => Fate::SWALLOWED,
    });
    world.run(holder.acquire("a")).unwrap_err();
    world.pass(ms(2_000));
    assert!(!is_free(&world, &other));
    wire.set(Fate::ANSWERED);
    world.pass(ms(600));
    assert!(is_free(&world, &other));
}

#[test]
fn a_dropped_call_keeps_its_rate_charge_and_frees_its_slot() {
    let world = World::new();
    let (limiter, wire) = world.process("9/h, 1 concurrent");
    wire.set(Fate::after(ms(10)));
    assert!(limiter.acquire("a").now_or_never().is_none());
    assert_eq!(world.run(limiter.acquire("a")).unwrap().limits()[0].remaining(), 7);
}

#[test]
fn permits_in_an_outage_hold_a_share_of_the_slots() {
    let world = World::new();
    let (limiter, wire) = world.process("5 concurrent; nodes 3");
    wire.set(Fate::unreachable());
    let [first, _second] = [(); 2].map(|()| world.run(limiter.acquire("a")).unwrap());
    assert!(first.degraded());
    world.pass(ms(120_000));
    assert_eq!(world.check(&limiter, "a"), (Some(Busy), 0, true));
    wire.set(Fate::ANSWERED);
    drop(first);
    wire.set(Fate::unreachable());
    assert_eq!(world.check(&limiter, "a"), (None, 1, true));
    assert_eq!((wire.sent(Kind::Renewal), wire.sent(Kind::Release)), (0, 0));
}

#[test]
fn permits_from_before_an_outage_count_against_the_share() {
    let world = World::new();
    let (limiter, wire) = world.process("3 concurrent; nodes 1");
    let [first, second] = [(); 2].map(|()| world.run(limiter.acquire("a")).unwrap());
    wire.set(Fate::unreachable());
    let third = world.run(limiter.acquire("a")).unwrap();
    assert!(third.degraded());
    assert_eq!(world.check(&limiter, "a"), (Some(Busy), 0, true));
    assert_eq!(world.check(&limiter, "b"), (None, 3, true));
    drop(first);
    assert_eq!(world.check(&limiter, "a"), (None, 1, true));
    drop((second, third));
    assert_eq!(world.check(&limiter, "a"), (None, 3, true));

    wire.set(Fate::ANSWERED);
    world.pass(ms(60_000));
    let all = [(); 3].map(|()| world.run(limiter.acquire("c")).unwrap());
    assert!(all.iter().all(|permit| !permit.degraded()));
    wire.set(Fate::unreachable());
    assert_eq!(world.check(&limiter, "c"), (Some(Busy), 0, true));
}

#[test]
fn a_slot_that_the_store_has_lost_or_never_had_is_taken_even_past_the_limit() {
    for loss in ["restart", "pause", "outage"] {
        let world = World::new();
        let [(holder, wire), (other, _)] = [(); 2].map(|()| world.process("2 concurrent cost 2; nodes 1"));
        wire.set(if loss == "outage" { Fate::unreachable() } else { Fate::ANSWERED });
        let permit = world.run(holder.acquire("a")).unwrap();
        wire.set(Fate::unreachable());
        world.pass(ms(if loss == "pause" { 31_000 } else { 6_000 }));
        if loss == "restart" {
            world.run(other.reset("a")).unwrap();
        }
        let newcomer = world.run(other.acquire("a")).unwrap();
        wire.set(Fate::ANSWERED);
        world.pass(ms(5_000));
        drop(newcomer);
        assert!(!is_free(&world, &other), "{loss}");
        drop(permit);
        assert!(is_free(&world, &other), "{loss}");
    }
}

#[test]
fn a_blocked_key_keeps_its_slots() {
    let world = World::new();
    let [(holder, _), (other, _)] = [(); 2].map(|()| world.process(ONE));
    let _permit = world.run(holder.acquire("a")).unwrap();
    world.run(other.block("a", ms(61_000))).unwrap();
    world.pass(ms(61_000));
    assert!(!is_free(&world, &other));
}

#[test]
fn a_renewal_that_its_release_overtakes_leaves_no_slot() {
    let world = World::new();
    let [(holder, wire), (other, _)] = [(); 2].map(|()| world.process(ONE));
    let permit = world.run(holder.acquire("a")).unwrap();
    wire.weather(|call| Fate::after(ms(if call.kind == Kind::Renewal { 40 } else { 0 })));
    world.pass(ms(5_001));
    drop(permit);
    world.pass(ms(50));
    assert_eq!((wire.sent(Kind::Renewal), is_free(&world, &other)), (1, true));
}

#[test]
fn a_permit_is_settled_where_it_was_charged() {
    let world = World::new();
    let (limiter, wire) = world.process("100/h; nodes 2");
    let shared = world.run(limiter.acquire("a").cost(10)).unwrap();
    wire.set(Fate::refused());
    let local = world.run(limiter.acquire("a").cost(10)).unwrap();
    wire.set(Fate::ANSWERED);
    world.run(local.settle(60));
    world.run(shared.settle(4));
    assert_eq!(world.left_in_store("100/h", "a"), 96);
    wire.set(Fate::refused());
    assert_eq!(world.check(&limiter, "a"), (Some(Limited), 0, true));
    world.run(local.refund());
    assert_eq!(world.check(&limiter, "a"), (None, 44, true));
}

#[test]
fn a_settlement_whose_reply_was_lost_is_not_repeated() {
    for actual in [4, 30] {
        let world = World::new();
        let (limiter, wire) = world.process("100/h");
        let permit = world.run(limiter.acquire("a").cost(10)).unwrap();
        world.run(limiter.check("a").cost(20)).unwrap();
        wire.set(Fate::REPLY_SWALLOWED);
        assert_eq!(world.time(permit.settle(actual)).1, ms(100));
        wire.set(Fate::ANSWERED);
        world.run(permit.settle(actual));
        drop(permit);
        world.pass(ms(5_000));
        assert_eq!(world.left_in_store("100/h", "a"), 80 - actual);
    }
}

#[test]
fn a_shutdown_waits_for_releases_but_no_longer_than_the_timeout() {
    for (fate, took) in [(Fate::after(ms(40)), ms(40)), (Fate::SWALLOWED, ms(100))] {
        let world = World::new();
        let (limiter, wire) = world.process(ONE);
        let permit = world.run(limiter.acquire("a")).unwrap();
        wire.set(fate);
        drop(permit);
        assert_eq!(world.time(limiter.shutdown()).1, took);
    }
}
