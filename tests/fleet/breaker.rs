//! The circuit breaker in front of a store.

use futures::FutureExt;
use futures::future::join_all;
use throttlex::{BreakerSettings, Limiter, StoreError};

use crate::probe::{Events, summary, user};
use crate::sim::{Fate, Kind, Wire, World, ms};

fn watched(world: &World, wire: &Wire) -> (Limiter, Events) {
    let events = Events::default();
    (world.builder("1000/h; nodes 2", wire).on_event(events.hook()).build().unwrap(), events)
}

/// A limiter whose breaker has just opened.
fn tripped(world: &World) -> (Limiter, Wire, Events) {
    let wire = world.wire();
    let (limiter, events) = watched(world, &wire);
    world.run(limiter.reset("a")).unwrap();
    wire.set(Fate::SWALLOWED);
    world.admitted(&limiter, "a", 10);
    assert_eq!(events.take_changes(), ["default 0 Open"]);
    (limiter, wire, events)
}

#[test]
fn it_opens_when_half_of_ten_calls_have_failed() {
    let world = World::new();
    let wire = world.wire();
    let (limiter, events) = watched(&world, &wire);
    world.admitted(&limiter, "a", 20);
    wire.set(Fate::refused());
    world.admitted(&limiter, "a", 4);
    assert_eq!(events.take(), ["default: the store failed: connection refused"; 4]);
    world.admitted(&limiter, "a", 100);
    assert_eq!(events.take(), ["default: the store failed: connection refused", "default 0 Open"]);
    assert_eq!(wire.calls(), 25);
}

#[test]
fn while_it_is_open_a_dead_store_costs_one_timeout_a_second() {
    let world = World::new();
    let (limiter, wire, events) = tripped(&world);
    for second in 1..=3 {
        for _ in 0..10 {
            assert_eq!(world.time(limiter.peek("a")).1, ms(0));
            world.pass(ms(100));
        }
        assert_eq!(world.time(limiter.check("a")).1, ms(100));
        assert_eq!(events.take_changes(), ["default 0 HalfOpen", "default 0 Open"]);
        assert_eq!(wire.sent(Kind::Decision), 10 + second);
    }
}

#[test]
fn one_probe_closes_it_and_others_do_not_wait_for_that() {
    let world = World::new();
    let (limiter, wire, events) = tripped(&world);
    wire.set(Fate::after(ms(10)));
    world.pass(ms(999));
    assert!(world.check(&limiter, "b").2);
    world.pass(ms(1));
    let answers = world.run(join_all(["a", "b", "b"].map(|key| limiter.check(key))));
    assert_eq!(answers.into_iter().map(|answer| summary(answer).2).collect::<Vec<_>>(), [false, true, true]);
    assert_eq!(events.take(), ["default 0 HalfOpen", "default 0 Closed"]);
    assert_eq!(world.check(&limiter, "a"), (None, 998, false));
}

#[test]
fn a_probe_that_is_dropped_makes_way_for_the_next() {
    let world = World::new();
    let (limiter, wire, _) = tripped(&world);
    world.pass(ms(1_000));
    let mut probe = limiter.check("a");
    assert!((&mut probe).now_or_never().is_none());
    assert!(world.check(&limiter, "b").2);
    drop(probe);
    wire.set(Fate::ANSWERED);
    assert_eq!(world.check(&limiter, "a"), (None, 999, false));
}

#[test]
fn a_key_with_bad_state_degrades_no_other() {
    let world = World::new();
    let wire = world.wire();
    let (limiter, events) = watched(&world, &wire);
    wire.set(Fate::fails(StoreError::bad_state("wrong type")));
    assert!((0..50).all(|_| world.check(&limiter, "bad").2));
    wire.set(Fate::ANSWERED);
    assert_eq!(world.check(&limiter, "good"), (None, 999, false));
    assert_eq!(events.take(), ["default: a key's stored state cannot be used: wrong type"; 50]);
}

#[test]
fn one_dead_node_degrades_only_its_own_keys() {
    for (dead, fate) in [(0, Fate::SWALLOWED), (1, Fate::refused()), (2, Fate::SWALLOWED)] {
        let world = World::new();
        let wire = world.wire().cluster(3);
        let (limiter, events) = watched(&world, &wire);
        wire.weather(move |call| if call.node == dead { fate.clone() } else { Fate::after(ms(1)) });
        for _ in 0..30 {
            let answers = world.run(join_all(["k0", "k1", "k2"].map(|key| limiter.check(key))));
            let degraded: Vec<_> = answers.into_iter().map(|answer| summary(answer).2).collect();
            assert_eq!(degraded, [0, 1, 2].map(|node| node == dead));
        }
        assert_eq!(events.take_changes(), [format!("default {dead} Open")]);
        assert_eq!(wire.sent(Kind::Decision), 70);
    }
}

#[test]
fn the_builder_tunes_it() {
    let (world, events) = (World::new(), Events::default());
    let (wire, settings) = (world.wire(), BreakerSettings::new(100, 2).slow(ms(5)).open(ms(9_000)).probes(2));
    let limiter = world
        .builder("99/h; on failure allow", &wire)
        .store_breaker(settings)
        .on_event(events.hook())
        .build()
        .unwrap();
    wire.set(Fate::after(ms(6)));
    assert_eq!([(); 3].map(|()| world.check(&limiter, "a").2), [false, false, true]);
    wire.set(Fate::after(ms(4)));
    world.pass(ms(8_999));
    assert!(world.check(&limiter, "a").2);
    world.pass(ms(1));
    assert!(!world.check(&limiter, "a").2);
    assert_eq!(events.take(), ["default 0 Open", "default 0 HalfOpen"]);
    assert!(!world.check(&limiter, "a").2);
    assert_eq!(events.take(), ["default 0 Closed"]);
}

#[test]
fn a_reload_keeps_its_state_unless_it_changes_its_settings() {
    let (world, events) = (World::new(), Events::default());
    let policy = |open| format!("rule a {{ limit 99/h }}\nstore default {{ breaker 50% of 2, open {open} }}");
    let wire = world.wire();
    let limiter = world.policy(&policy("1h"), &wire).on_event(events.hook()).build().unwrap();
    let degraded = || summary(world.run(limiter.check(&user("a")))).2;
    wire.set(Fate::refused());
    assert!(degraded() && degraded());
    wire.set(Fate::ANSWERED);
    limiter.reload(policy("1h").parse().unwrap()).unwrap();
    world.pass(ms(60_000));
    assert!(degraded());
    limiter.reload(policy("2h").parse().unwrap()).unwrap();
    assert!(!degraded());
    assert_eq!(events.take_changes(), ["default 0 Open", "default 0 Closed"]);
}

#[test]
fn a_call_from_before_a_reload_does_not_count_against_the_new_breaker() {
    let world = World::new();
    let policy =
        |open| format!("rule a {{ limit 99/h }}\nstore default {{ breaker 100% of 1, open {open} }}");
    let (wire, request) = (world.wire(), user("a"));
    let limiter = world.policy(&policy("1h"), &wire).build().unwrap();
    wire.set(Fate::SWALLOWED);
    let mut early = limiter.check(&request);
    assert!((&mut early).now_or_never().is_none());
    limiter.reload(policy("2h").parse().unwrap()).unwrap();
    wire.set(Fate::ANSWERED);
    assert!(summary(world.run(early)).2);
    assert!(!summary(world.run(limiter.check(&request))).2);
}
