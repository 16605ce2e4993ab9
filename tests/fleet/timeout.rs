//! A store fails by silence, never by our own backlog.

use futures::future::join_all;
use throttlex::Reason::{Limited, QueueFull, StoreUnavailable};
use throttlex::store::{Amendment, Charges, Few, Receipt, Verdict};
use throttlex::{Store, StoreError, async_trait};

use crate::probe::{Events, summary, user};
use crate::sim::{Fate, Kind, Wire, World, ms};

/// Makes the store answer one call in each 10 ms.
fn congest(wire: &Wire) {
    let mut free_at = 0;
    wire.weather(move |call| {
        free_at = call.at.max(free_at) + 10_000;
        Fate::ANSWERED.taking(ms((free_at - call.at) / 1_000), ms(0))
    });
}

#[test]
fn silence_fails_a_call_after_exactly_the_timeout_that_is_written() {
    let (world, events) = (World::new(), Events::default());
    let wire = world.wire();
    let usual =
        world.builder("9/h; nodes 1", &wire).store_timeout(ms(100)).on_event(events.hook()).build().unwrap();
    let hasty = world.builder("9/h; nodes 1", &wire).store_timeout(ms(20)).build().unwrap();
    wire.set(Fate::after(ms(99)));
    let timed = |limiter: &throttlex::Limiter| {
        let (answer, took) = world.time(limiter.check("a"));
        (answer.unwrap().degraded(), took)
    };
    assert_eq!([timed(&usual), timed(&hasty)], [(false, ms(99)), (true, ms(20))]);
    assert_eq!(events.take(), [""; 0]);
    wire.set(Fate::after(ms(101)));
    assert_eq!(timed(&usual), (true, ms(100)));
    assert_eq!(events.take(), ["default: the store gave no reply within the timeout"]);
}

#[test]
fn the_default_timeout_follows_the_round_trip_from_the_first_call_on() {
    for (round_trip, timeout) in [(1, 100..=100), (120, 240..=250), (400, 800..=820)] {
        let world = World::new();
        let (limiter, wire) = world.process("30/h; nodes 3");
        wire.set(Fate::after(ms(round_trip)));
        let answers: Vec<_> = (0..40).map(|_| world.check(&limiter, "a")).collect();
        assert!(
            answers.iter().enumerate().all(|(at, answer)| (answer.0.is_none(), answer.2) == (at < 30, false))
        );
        wire.set(Fate::SWALLOWED);
        let took = world.time(limiter.check("a")).1.as_millis();
        assert!(timeout.contains(&took), "{took} ms at {round_trip} ms");
    }
}

#[test]
fn a_store_that_has_moved_further_away_is_found_again() {
    let world = World::new();
    let (limiter, wire) = world.process("1M/h; on failure deny");
    world.admitted(&limiter, "a", 10);
    wire.set(Fate::after(ms(600)));
    world.admitted_steadily(&limiter, "a", 3_000);
    assert_eq!(world.admitted(&limiter, "a", 30), 30);
}

#[test]
fn a_backlog_does_not_lengthen_the_default_timeout() {
    let world = World::new();
    let (limiter, wire) = world.process("100/h; on failure allow");
    congest(&wire);
    world.run(join_all((0..400).map(|_| limiter.check("a"))));
    wire.set(Fate::SWALLOWED);
    assert_eq!(world.time(limiter.check("a")).1, ms(100));
}

#[test]
fn a_lost_call_is_not_kept_waiting_by_the_heartbeat_s_replies() {
    let world = World::new();
    let (limiter, wire) = world.process("100/h");
    wire.weather(|call| if call.kind == Kind::Heartbeat { Fate::ANSWERED } else { Fate::SWALLOWED });
    let (answer, took) = world.time(limiter.check("a"));
    assert_eq!((summary(answer), took), ((None, 9, true), ms(1_000)));
}

#[test]
fn a_backlog_is_waited_for_and_is_no_way_round_the_limit() {
    let (world, events) = (World::new(), Events::default());
    let wire = world.wire();
    let limiter = world.builder("100/h; on failure allow", &wire).on_event(events.hook()).build().unwrap();
    congest(&wire);
    let (answers, took) = world.time(join_all((0..400).map(|_| limiter.check("a"))));
    let count = |reason| answers.iter().filter(|answer| summary((*answer).clone()).0 == reason).count();
    assert_eq!((count(None), count(Some(Limited)), took), (100, 300, ms(4_000)));
    assert_eq!(events.take(), [""; 0]);
}

#[test]
fn a_backlog_of_fifty_timeouts_overflows() {
    let (world, events) = (World::new(), Events::default());
    let wire = world.wire();
    let limiter = world.builder("100/h; on failure allow", &wire).store_timeout(ms(100));
    let limiter = limiter.on_event(events.hook()).build().unwrap();
    congest(&wire);
    let answers: Vec<_> =
        world.run(join_all((0..600).map(|_| limiter.check("a")))).into_iter().map(summary).collect();
    assert_eq!(answers.iter().filter(|answer| answer.0.is_none()).count(), 100);
    assert!(answers[520..].iter().all(|answer| *answer == (Some(QueueFull), 0, false)));
    assert_eq!(events.take_changes(), [""; 0]);
}

#[test]
fn a_backlog_fails_one_timeout_after_the_last_reply() {
    let world = World::new();
    let wire = world.wire();
    let limiter = world.builder("100/h; nodes 1", &wire).store_timeout(ms(100)).build().unwrap();
    let mut replies = [80, 160, 240].into_iter();
    wire.weather(move |_| replies.next().map_or(Fate::SWALLOWED, |after| Fate::after(ms(after))));
    let (answers, took) = world.time(join_all((0..5).map(|_| limiter.check("a"))));
    let degraded: Vec<_> = answers.into_iter().map(|answer| summary(answer).2).collect();
    assert_eq!((degraded, took), (vec![false, false, false, true, true], ms(340)));
}

#[test]
fn a_store_that_is_overloaded_or_full_denies_whatever_the_mode() {
    for (error, reason) in [(StoreError::QueueFull, QueueFull), (StoreError::NoRoom, StoreUnavailable)] {
        let world = World::new();
        let (limiter, wire) = world.process("100/h; on failure allow");
        wire.set(Fate::fails(error));
        for _ in 0..30 {
            assert_eq!(world.check(&limiter, "a"), (Some(reason), 0, false));
        }
        assert_eq!(wire.sent(Kind::Decision), 30);
    }
}

#[test]
fn a_request_waits_once_for_a_silent_store() {
    let world = World::new();
    let policy = "rule a { limit 9/h }\nrule b { limit 9/h; shadow }\nrule c { limit 9/h; shadow }";
    let wire = world.wire();
    let limiter = world.policy(policy, &wire).nodes(1).store_timeout(ms(100)).build().unwrap();
    wire.set(Fate::SWALLOWED);
    let (answer, took) = world.time(limiter.check(&user("a")));
    assert_eq!((summary(answer), took), ((None, 8, true), ms(100)));
}

#[test]
fn a_store_block_sets_the_timeout_until_a_reload_drops_it() {
    let (world, rule) = (World::new(), "rule a { limit 9/h }\n");
    let wire = world.wire();
    let limiter = world.policy(&format!("{rule} store default {{ timeout 30ms }}"), &wire);
    let limiter = limiter.nodes(1).store_timeout(ms(70)).build().unwrap();
    wire.set(Fate::SWALLOWED);
    assert_eq!(world.time(limiter.check(&user("a"))).1, ms(30));
    let unknown_store = "rule a { limit 9/h; store other }\nstore default { timeout 5ms }";
    limiter.reload(unknown_store.parse().unwrap()).unwrap_err();
    assert_eq!(world.time(limiter.check(&user("a"))).1, ms(30));
    limiter.reload(rule.parse().unwrap()).unwrap();
    assert_eq!(world.time(limiter.check(&user("a"))).1, ms(70));
}

#[test]
fn a_store_that_leaves_out_a_ruling_has_failed() {
    struct Mute;

    #[async_trait]
    impl Store for Mute {
        async fn decide(&self, _: &Charges) -> Result<Verdict, StoreError> {
            Ok(Verdict::new())
        }

        async fn amend(&self, _: &Amendment) -> Result<Few<Receipt>, StoreError> {
            Ok(Few::new())
        }
    }

    let world = World::new();
    let limiter = world.builder("9/h; lease 1s; nodes 1", &world.wire()).store(Mute).build().unwrap();
    assert_eq!(world.admitted(&limiter, "a", 30), 9);
}
