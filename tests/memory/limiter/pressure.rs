//! A store at its budget errs toward denial, and one rule's keys take nothing from another's.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smol::block_on;
use throttlex::{Limiter, ManualClock, MemoryStore, PolicyLimiter, Reason, Request};

use crate::SECOND;

#[derive(Clone, Debug)]
enum Step {
    Advance(u64),
    /// So many keys from the first ask at this cost.
    Check(u64, u64, u64),
    Settle(u64, u64, u64),
    Block(u64),
    Reset(u64),
}

fn on(store: &MemoryStore, clock: &ManualClock, limits: &str) -> Limiter {
    Limiter::builder(limits).name("test").store(store.clone()).clock(clock.clone()).build().unwrap()
}

fn flood(limiter: &Limiter, keys: std::ops::Range<u64>) {
    keys.for_each(|key| drop(limiter.check(key).blocking()));
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let key = || 0..300_u64;
    let step = prop_oneof![
        4 => prop_oneof![0..2_000_u64, 0..3_000_000_u64, 0..40_000_000_u64].prop_map(Step::Advance),
        6 => (key(), 1..120_u64, 1..4_u64).prop_map(|(first, keys, cost)| Step::Check(first, keys, cost)),
        4 => (0..4_u64, 1..3_u64).prop_map(|(key, cost)| Step::Check(key, 1, cost)),
        2 => (key(), 1..4_u64, 0..9_u64).prop_map(|(key, cost, actual)| Step::Settle(key, cost, actual)),
        1 => key().prop_map(Step::Block),
        1 => key().prop_map(Step::Reset),
    ];
    prop::collection::vec(step, 30..90)
}

fn limits() -> impl Strategy<Value = String> {
    let limit = |period: &'static str| {
        (3..40, prop::sample::select(vec!["sliding", "fixed", "bucket", "leaky"]))
            .prop_map(move |(count, algorithm)| format!("{count}/{period} {algorithm}"))
    };
    prop_oneof![limit("min"), (limit("10s"), limit("min")).prop_map(|(one, other)| format!("{one}, {other}"))]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The store kit holds a store that has room to the naive model, so that store stands for the model here. It is
    /// charged only what the small one admits.
    #[test]
    fn a_tiny_store_admits_nothing_that_the_model_denies(limits in limits(), steps in steps()) {
        let (store, clock) = (MemoryStore::with_budget(4 << 10), ManualClock::new());
        let (tiny, model) = (on(&store, &clock, &limits), on(&MemoryStore::new(), &clock, &limits));
        for step in [Step::Check(0, 300, 1)].iter().chain(&steps) {
            match *step {
                Step::Advance(by) => clock.advance(Duration::from_micros(by)),
                Step::Check(first, keys, cost) => {
                    for key in first..first + keys {
                        match tiny.check(key).cost(cost).blocking() {
                            Ok(allowed) => {
                                let exact = model.check(key).cost(cost).blocking();
                                prop_assert!(exact.is_ok_and(|exact| allowed.remaining() <= exact.remaining()), "{}", key);
                            }
                            Err(denied) => {
                                prop_assert!(denied.degraded() || model.peek(key).cost(cost).blocking().is_err(), "{}", key);
                            }
                        }
                    }
                }
                Step::Settle(key, cost, actual) => {
                    if let Ok(permit) = tiny.acquire(key).cost(cost).blocking() {
                        block_on(permit.settle(actual));
                        block_on(model.acquire(key).cost(cost).blocking().unwrap().settle(actual));
                    }
                }
                Step::Block(key) => [&tiny, &model].iter().for_each(|it| block_on(it.block(key, 20 * SECOND)).unwrap()),
                Step::Reset(key) => [&tiny, &model].iter().for_each(|it| block_on(it.reset(key)).unwrap()),
            }
        }
        prop_assert!(store.stats().evictions > 0);
    }
}

#[test]
fn a_flood_on_one_rule_leaves_another_exact() {
    for shadow in ["", "; shadow"] {
        let policy = format!(
            "rule flooded {{ when has ip; per ip; limit 1/hour{shadow} }}
             rule login {{ when has user; per user; limit 3/hour }}"
        );
        let builder = PolicyLimiter::builder(policy.parse().unwrap()).clock(ManualClock::new());
        let limiter = builder.memory_budget(1 << 20).build().unwrap();
        let login = |user: u64| limiter.check(&Request::new().with("user", user)).blocking();
        (0..200).for_each(|user| assert!(login(user).is_ok()));
        (0..100_000_u64).for_each(|ip| drop(limiter.check(&Request::new().with("ip", ip)).blocking()));
        for user in 0..400 {
            let allowed = login(user).unwrap();
            assert_eq!((allowed.remaining(), allowed.degraded()), (1 + u64::from(user >= 200), false));
        }
    }
}

#[test]
fn logs_and_bans_of_another_rule_get_their_bytes_from_the_flood() {
    let (store, clock) = (MemoryStore::with_budget(1 << 20), ManualClock::new());
    let login = Limiter::builder("5/15min; ban 1h").name("login").store(store.clone()).clock(clock.clone());
    let login = login.build().unwrap();
    flood(&on(&store, &clock, "20/hour"), 0..40_000);
    let mut exact = [true; 125];
    for round in 0..6 {
        clock.advance(SECOND);
        for (user, exact) in exact.iter_mut().enumerate() {
            *exact &= match login.check(user).blocking() {
                Ok(allowed) => (allowed.remaining() + round, allowed.degraded()) == (4, false),
                Err(denied) => (round, denied.reason()) == (5, Reason::Banned),
            };
        }
    }
    // The search for room is bounded and the hash is random, so a key can be unlucky in so small a budget.
    let inexact = exact.iter().filter(|exact| !**exact).count();
    assert!(inexact <= 8, "{inexact}");
}

#[test]
fn a_key_that_was_evicted_keeps_what_it_has_used() {
    for algorithm in ["sliding", "fixed", "bucket"] {
        let store = MemoryStore::with_budget(256 << 10);
        let limiter = on(&store, &ManualClock::new(), &format!("5/15min {algorithm}"));
        (0..1_000).for_each(|key| assert!(limiter.check(("early", key)).cost(2).blocking().is_ok()));
        (0..20_000).for_each(|key| drop(limiter.check(key).cost(3).blocking()));
        let more = |key| (0..6).filter(|_| limiter.check(("early", key)).blocking().is_ok()).count();
        assert!(store.stats().evictions > 1_000, "{algorithm}: {store:?}");
        assert!((0..1_000).map(more).all(|more| more <= 3), "{algorithm}");
    }
}

#[test]
fn an_approximate_denial_starts_no_ban() {
    let (store, clock) = (MemoryStore::with_budget(64 << 10), ManualClock::new());
    let limiter = on(&store, &clock, "1/min; ban 1h");
    let (key, denied) = (0..).find_map(|key: u64| Some((key, limiter.check(key).blocking().err()?))).unwrap();
    assert_eq!((denied.reason(), denied.degraded()), (Reason::Limited, true));
    clock.advance(120 * SECOND);
    assert!(limiter.check(key).blocking().is_ok());
    assert_eq!(limiter.check(key).blocking().unwrap_err().reason(), Reason::Banned);
}

#[test]
fn a_reset_frees_a_key_that_only_a_sketch_remembers() {
    let limiter = on(&MemoryStore::with_budget(64 << 10), &ManualClock::new(), "1/hour");
    flood(&limiter, 0..20_000);
    for key in 0..500_u64 {
        assert!(limiter.check(key).blocking().is_err());
        block_on(limiter.reset(key)).unwrap();
        assert!(limiter.check(key).blocking().is_ok() && limiter.check(key).blocking().is_err(), "{key}");
    }
}

#[test]
fn one_key_holds_a_hundred_thousand_slots() {
    let (limiter, _clock) = crate::limiter("100000 concurrent");
    let mut permits: Vec<_> = std::iter::from_fn(|| limiter.acquire("key").blocking().ok()).collect();
    assert_eq!(permits.len(), 100_000);
    permits.truncate(99_990);
    assert_eq!(limiter.peek("key").blocking().unwrap().remaining(), 10);
}

#[test]
fn four_breaker_rules_share_one_budget() {
    const BUDGET: usize = 2 << 20;
    let rule = |name| format!("rule {name} {{ per user; limit 100/hour bucket; breaker 50% of 20 }}\n");
    let policy: String = ["a", "b", "c", "d"].map(rule).concat();
    let builder = PolicyLimiter::builder(policy.parse().unwrap()).clock(ManualClock::new());
    let limiter = builder.memory_budget(BUDGET).build().unwrap();
    let heap = allocation_counter::measure(|| {
        for user in 0..20_000_u64 {
            limiter.acquire(&Request::new().with("user", user)).blocking().unwrap().succeed();
        }
    });
    assert!((BUDGET as u64 / 4..=BUDGET as u64).contains(&heap.bytes_max), "{heap:?}");
}

#[test]
fn a_floods_table_gives_way_to_another_rules_logs_at_any_budget() {
    for kib in (72..200).step_by(4) {
        let (store, clock) = (MemoryStore::with_budget(kib << 10), ManualClock::new());
        let login = Limiter::builder("5/15min").name("login").store(store.clone()).clock(clock.clone());
        let (login, flooded) = (login.build().unwrap(), on(&store, &clock, "20/hour fixed"));
        flood(&flooded, 0..900);
        for left in [4, 3, 2] {
            clock.advance(SECOND);
            for user in 0..20 {
                let allowed = login.check(user).blocking().unwrap();
                assert_eq!((allowed.remaining(), allowed.degraded()), (left, false), "{kib} KiB");
            }
        }
        assert!((0..900).all(|key| flooded.peek(key).cost(20).blocking().is_err()), "{kib} KiB");
    }
}

#[test]
fn a_flood_whose_keys_expire_as_it_goes_leaves_another_rules_logs_exact() {
    let (store, clock) = (MemoryStore::with_budget(1 << 20), ManualClock::new());
    let login = Limiter::builder("5/min").name("login").store(store.clone()).clock(clock.clone());
    let (login, flooded) = (login.build().unwrap(), on(&store, &clock, "5/min bucket"));
    for key in 0..200_000_u64 {
        clock.advance(Duration::from_micros(640));
        drop(flooded.check(key).blocking());
        if key % 40 == 0 {
            let answer = login.check(key / 40 * 7_919 % 150 + key / 50_000 * 150).blocking();
            assert!(!answer.map_or_else(|denied| denied.degraded(), |allowed| allowed.degraded()), "{key}");
        }
    }
}
