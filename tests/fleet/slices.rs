//! When slices are taken, how large they are, and when they go back.

use futures::future::join_all;
use throttlex::Reason::Limited;

use crate::probe::summary;
use crate::sim::{Fate, Kind, Skew, World, ms};

#[test]
fn a_busy_key_is_answered_at_once_with_a_call_in_each_half_term() {
    for limit in ["1M/h", "1M/h fixed", "1M/h bucket", "1M/h, 2M/day fixed"] {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("{limit}; lease 100ms"));
        wire.set(Fate::after(ms(20)));
        let flow = |millis| {
            let requests = (0..millis).map(|at| {
                let (limiter, clock) = (limiter.clone(), world.clock());
                world.spawn(async move { (clock.sleep(ms(at)).await, limiter.check("a").await.unwrap()) })
            });
            world.run(join_all(requests));
        };
        flow(500);
        let (direct, calls) = (wire.sent(Kind::Decision), wire.calls());
        flow(2_000);
        assert_eq!(wire.sent(Kind::Decision), direct, "{limit}");
        assert!(wire.calls() - calls <= 42, "{limit}: {}", wire.calls() - calls);
    }
}

#[test]
fn every_unit_is_charged_before_it_is_spent_and_a_slice_follows_demand() {
    let world = World::new();
    let (limiter, wire) = world.process("1M/h; lease 100ms");
    wire.set(Fate::after(ms(2)));
    let mut spent = 0;
    for at_once in [1, 20, 2] {
        for millis in 0..400 {
            spent += world.admitted(&limiter, "a", at_once) as i64;
            let in_hand = wire.balance() - spent;
            assert!(in_hand >= 0);
            assert!(millis < 300 || (1..=80 * at_once as i64).contains(&in_hand), "{at_once}: {in_hand}");
            world.pass(ms(1));
        }
    }
}

#[test]
fn a_slice_is_at_most_a_tenth_of_what_remains_and_the_last_unit_is_admitted() {
    for limit in ["1000/h", "1000/h fixed", "1000/h bucket"] {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("{limit}; lease 1s"));
        for spent in 1..=1_000 {
            let (charged, direct) = (wire.balance(), wire.sent(Kind::Decision));
            let remaining = world.run(limiter.check("a")).unwrap().remaining() as i64;
            let slice = wire.balance() - charged - (wire.sent(Kind::Decision) - direct) as i64;
            assert!((1_000 - spent - slice..=1_000 - spent).contains(&remaining), "{limit}");
            assert!(slice <= (1_000 - charged) / 10);
        }
        assert_eq!(world.check(&limiter, "a"), (Some(Limited), 0, false));
        assert!(wire.calls() < 100, "{}", wire.calls());
    }
}

#[test]
fn one_slice_is_on_its_way_at_a_time() {
    let world = World::new();
    let (limiter, wire) = world.process("1M/h; lease 1s");
    world.admitted(&limiter, "a", 5);
    wire.set(Fate::after(ms(50)));
    world.run(join_all((0..500).map(|_| limiter.check("a"))));
    assert_eq!((wire.sent(Kind::Slice), wire.sent(Kind::Decision)), (1, 505));
}

#[test]
fn a_term_runs_from_when_the_slice_was_asked_for() {
    for (at, leased) in [(99, true), (100, false)] {
        let world = World::new();
        let (limiter, wire) = world.process("1M/h; lease 100ms");
        wire.weather(|call| if call.kind == Kind::Slice { Fate::after(ms(60)) } else { Fate::ANSWERED });
        world.admitted(&limiter, "a", 6);
        world.pass(ms(at));
        world.admitted(&limiter, "a", 1);
        assert_eq!(wire.sent(Kind::Decision), if leased { 6 } else { 7 });
    }
}

#[test]
fn a_slice_ends_with_its_fixed_window_whatever_the_local_clock_says() {
    for (offset, drift) in [(0, 0), (-400_000, 0), (86_400_300_000, 0), (0, -60)] {
        let world = World::new();
        let (wire, clock) = (world.wire(), world.skewed_clock(Skew { offset, drift }));
        let leasing = world.builder("1000/s fixed; lease 10s", &wire).clock(clock).build().unwrap();
        let (other, _) = world.process("1000/s fixed");
        world.admitted(&leasing, "a", 100);
        assert!(wire.balance() > 100);
        world.pass(ms(1_000));
        world.run(other.check("a").cost(1_000)).unwrap();
        assert_eq!(world.admitted(&leasing, "a", 100), 0);
    }
}

#[test]
fn what_is_unspent_goes_back_when_the_term_ends() {
    for limit in ["10k/h", "10k/h fixed"] {
        let world = World::new();
        let (limiter, wire) = world.process(&format!("{limit}; lease 100ms"));
        for round in 1..=3 {
            world.admitted(&limiter, "a", 200);
            world.pass(ms(99));
            assert!(world.left_in_store(limit, "a") < 10_000 - 200 * round);
            world.pass(ms(1));
            assert_eq!(world.left_in_store(limit, "a"), 10_000 - 200 * round);
        }
        let calls = wire.calls();
        world.pass(ms(10_000));
        assert_eq!(wire.calls(), calls);
    }
}

#[test]
fn a_bucket_takes_back_nothing_that_has_drained() {
    let world = World::new();
    let (leasing, wire) = world.process("10k/s bucket; lease 100ms");
    let (other, _) = world.process("10k/s bucket");
    world.admitted(&leasing, "a", 200);
    world.pass(ms(98));
    world.run(other.check("a").cost(5_000)).unwrap();
    world.pass(ms(1));
    let before = world.left_in_store("10k/s bucket", "a");
    world.pass(ms(1));
    assert_eq!((world.left_in_store("10k/s bucket", "a"), wire.sent(Kind::GiveBack)), (before + 10, 1));
}

#[test]
fn a_shutdown_gives_back_what_is_in_hand_or_on_its_way() {
    for requests in 1..40 {
        let world = World::new();
        let (limiter, wire) = world.process("10k/h; lease 10s");
        wire.weather(|call| Fate::after(ms(if call.kind == Kind::Decision { 4 } else { 20 })));
        for key in ["a", "b"] {
            world.admitted(&limiter, key, requests);
        }
        world.run(limiter.shutdown());
        assert_eq!(["a", "b"].map(|key| world.left_in_store("10k/h", key)), [10_000 - requests as u64; 2]);
        let slices = wire.sent(Kind::Slice);
        assert_eq!((world.admitted(&limiter, "a", 50), wire.sent(Kind::Slice)), (50, slices));
    }
}

#[test]
fn dropping_the_last_handle_gives_back_too() {
    for requests in [6, 200] {
        let world = World::new();
        let (limiter, wire) = world.process("10k/h; lease 10s");
        wire.weather(|call| Fate::after(ms(if call.kind == Kind::Decision { 0 } else { 20 })));
        world.admitted_steadily(&limiter, "a", requests);
        let clone = limiter.clone();
        drop(limiter);
        assert_eq!(wire.sent(Kind::GiveBack), 0);
        drop(clone);
        world.pass(ms(40));
        assert_eq!(world.left_in_store("10k/h", "a"), 10_000 - requests as u64);
    }
}

#[test]
fn a_quiet_key_gets_the_same_answers_with_no_more_calls() {
    for limit in ["30/s", "30/s fixed", "20/s burst 30", "1M/h", "3/s, 10/min fixed"] {
        for (gap, at_once) in [(21, 1), (101, 5), (700, 2)] {
            let run = |terms: &str| {
                let world = World::new();
                let fleet = [(); 2].map(|()| world.process(terms));
                let mut answers = Vec::new();
                for turn in 0..100 {
                    for (limiter, _) in fleet.iter().flat_map(|process| vec![process; at_once]) {
                        answers.push(summary(world.run(limiter.check("a").cost(1 + turn % 2))));
                    }
                    world.pass(ms(gap));
                }
                (answers, fleet[0].1.calls() + fleet[1].1.calls())
            };
            let (leased, plain) = (run(&format!("{limit}; lease 100ms")), run(limit));
            let differs =
                leased.0.iter().zip(&plain.0).enumerate().find(|(_, (leased, plain))| leased != plain);
            assert_eq!(differs, None, "{limit}, every {gap} ms");
            assert!(leased.1 <= plain.1, "{limit}, every {gap} ms");
        }
    }
}

#[test]
fn steady_demand_never_takes_more_calls_than_with_no_lease() {
    for gap in 1..30 {
        let world = World::new();
        let (limiter, wire) = world.process("1M/h; lease 100ms");
        for _ in 0..100 {
            world.admitted(&limiter, "a", 1);
            world.pass(ms(gap));
        }
        world.pass(ms(100));
        assert!(wire.calls() <= 100, "every {gap} ms: {}", wire.calls());
    }
}

#[test]
fn slices_that_come_too_late_are_seldom_asked_for() {
    for terms in ["1M/h; lease 20ms", "1M/10ms fixed; lease 1s"] {
        let world = World::new();
        let (limiter, wire) = world.process(terms);
        wire.weather(|call| if call.kind == Kind::Slice { Fate::after(ms(30)) } else { Fate::ANSWERED });
        world.admitted_steadily(&limiter, "a", 3_000);
        assert!((1..12).contains(&wire.sent(Kind::Slice)), "{terms}: {}", wire.sent(Kind::Slice));
        wire.set(Fate::ANSWERED);
        world.admitted_steadily(&limiter, "a", 1_000);
        let direct = wire.sent(Kind::Decision);
        world.admitted_steadily(&limiter, "a", 1_000);
        assert!(wire.sent(Kind::Decision) - direct < 200, "{terms}");
    }
}
