//! Settling a bucket on every store, against a model that replays history with the true costs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use smol::block_on;
use throttlex::cas::CasStore;
use throttlex::redis::RedisStore;
use throttlex::{Limiter, LimiterBuilder, ManualClock, MemoryStore, Permit, Store};
use throttlex_test_support::Redis;

use crate::map::Map;

/// It drains one and a half each millisecond.
const LIMIT: &str = "90k/min bucket";

fn builder(limits: &str, store: impl Store) -> LimiterBuilder {
    Limiter::builder(limits).name("llm").store(store).store_timeout(Duration::from_secs(1 << 20))
}

fn on_every_store(test: impl Fn(&Limiter, &ManualClock)) {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let builders = [
        builder(LIMIT, MemoryStore::new()),
        builder(LIMIT, CasStore::new(Map::default()).clock(clock.clone())),
        builder(LIMIT, RedisStore::builder(redis.url()).clock(clock.clone()).lazy().unwrap()),
    ];
    for builder in builders {
        test(&builder.clock(clock.clone()).build().unwrap(), &clock);
    }
}

#[test]
fn a_bucket_in_use_gives_back_all_of_an_estimate() {
    on_every_store(|limiter, clock| {
        limiter.check(()).cost(80_000).blocking().unwrap();
        let permit = limiter.acquire(()).cost(4_000).blocking().unwrap();
        clock.advance(Duration::from_secs(3));
        block_on(permit.settle(500));
        assert_eq!(limiter.peek(()).cost(0).blocking().unwrap().remaining(), 14_000);
    });
}

/// The tokens used in a minute, by calls of 5 s that reserve 4,000 and use 500.
#[test]
fn calls_that_reserve_eight_times_their_use_get_the_whole_quota() {
    on_every_store(|limiter, clock| {
        let (mut calls, mut used) = (VecDeque::new(), 0);
        for tick in 0..4 * 240 {
            while calls.front().is_some_and(|(ends, _)| *ends == tick) {
                let (_, permit): (_, Permit) = calls.pop_front().unwrap();
                block_on(permit.settle(500));
                used += if tick >= 2 * 240 { 500 } else { 0 };
            }
            calls.extend(std::iter::from_fn(|| {
                Some((tick + 20, limiter.acquire(()).cost(4_000).blocking().ok()?))
            }));
            clock.advance(Duration::from_millis(250));
        }
        println!("{} tokens a minute", used / 2);
        assert!((80_000..=95_000).contains(&(used / 2)), "{}", used / 2);
    });
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Check(u64),
    Acquire(u64),
    /// One of the permits, to this percentage of its cost.
    Settle(usize, u64),
    Millis(u64),
}

/// A charge in the model.
struct Call {
    at: u64,
    cost: u64,
    /// The least that its cost has been.
    least: u64,
}

/// The level in halves at each call and at `now`, before the call's own cost.
fn replay(calls: &[Call], cost: impl Fn(&Call) -> u64, now: u64) -> Vec<u64> {
    let (mut level, mut then) = (0_u64, 0);
    let moments = calls.iter().map(|call| (call.at, cost(call))).chain([(now, 0)]);
    let levels = moments.map(|(at, cost)| {
        let before = level.saturating_sub(3 * (at - then));
        (level, then) = (before + 2 * cost, at);
        before
    });
    levels.collect()
}

/// Gives how many settlements had to be exact.
fn play(limiter: &Limiter, clock: &ManualClock, key: u64, steps: &[Step], may_fall_short: bool) -> u64 {
    let (mut calls, mut permits, mut now) = (Vec::<Call>::new(), Vec::new(), 0);
    let (mut is_exact, mut exact) = (!may_fall_short, 0);
    for step in steps {
        match *step {
            Step::Millis(millis) => (_, now) = (clock.advance(Duration::from_millis(millis)), now + millis),
            Step::Check(cost) if limiter.check(key).cost(cost).blocking().is_err() => {}
            Step::Check(cost) => calls.push(Call { at: now, cost, least: cost }),
            Step::Acquire(cost) => {
                let Ok(permit) = limiter.acquire(key).cost(cost).blocking() else { continue };
                permits.push((permit, calls.len()));
                calls.push(Call { at: now, cost, least: cost });
            }
            Step::Settle(which, percent) => {
                let Some((permit, index)) = permits.get(which % permits.len().max(1)) else { continue };
                let call = &mut calls[*index];
                call.cost = call.cost * percent / 100;
                call.least = call.least.min(call.cost);
                block_on(permit.settle(call.cost));
                is_exact &=
                    replay(&calls, |call| call.least, now)[index + 1..].iter().all(|level| *level > 0);
                exact += u64::from(is_exact);
            }
        }
        // The time to drain tells the level exactly.
        let due =
            Duration::from_micros((replay(&calls, |call| call.cost, now)[calls.len()] * 1_000).div_ceil(3));
        let drains =
            limiter.peek(key).cost(0).blocking().map_or_else(|it| it.reset_after(), |it| it.reset_after());
        assert!(drains >= due && (drains == due || !is_exact), "{drains:?} for {due:?} after {step:?}");
    }
    exact
}

#[test]
fn settling_equals_charging_the_true_cost_unless_that_ran_empty_and_is_never_better() {
    let step = |longest: u64| {
        prop_oneof![
            1 => (1..20_000_u64).prop_map(Step::Check),
            4 => (1..6_000_u64).prop_map(Step::Acquire),
            3 => (0..99_usize, prop_oneof![Just(0), 0..100_u64, 0..200_u64]).prop_map(|(which, to)| Step::Settle(which, to)),
            4 => (0..longest).prop_map(Step::Millis),
        ]
    };
    on_every_store(|limiter, clock| {
        let (keys, exact) = (AtomicU64::new(0), AtomicU64::new(0));
        let run = |cases, longest, steps, may_fall_short| {
            let config =
                Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
            let test = |steps: Vec<Step>| {
                exact.fetch_add(
                    play(limiter, clock, keys.fetch_add(1, Relaxed), &steps, may_fall_short),
                    Relaxed,
                );
                Ok(())
            };
            TestRunner::new(config).run(&prop::collection::vec(step(longest), steps), test).unwrap();
        };
        run(60, 1_500, 0..60, false);
        run(30, 6_000, 0..60, false);
        // Enough troughs to be merged.
        run(3, 200, 400..500, true);
        assert!(exact.into_inner() > 200);
    });
}

/// With Redis's own clock the script changes a record in place. A call that comes between must leave its trough.
#[test]
fn troughs_are_kept_in_records_that_are_changed_in_place() {
    let redis = Redis::start();
    for limits in [
        "3600k/hour bucket",
        "3600k/hour bucket, 3600k/min bucket cost 1, 9000k/day fixed",
        "3600k/hour bucket, 9000k/day",
    ] {
        let limiter = builder(limits, RedisStore::lazy(redis.url()).unwrap()).build().unwrap();
        limiter.check(limits).cost(1_000_000).blocking().unwrap();
        let permit = limiter.acquire(limits).cost(4_000).blocking().unwrap();
        std::thread::sleep(Duration::from_millis(300));
        limiter.check(limits).blocking().unwrap();
        let start = std::time::Instant::now();
        let left = || limiter.peek(limits).cost(0).blocking().unwrap().limits()[0].remaining();
        let before = left();
        block_on(permit.settle(0));
        let (gained, refilled) = (left() - before, start.elapsed().as_millis() as u64 + 2);
        assert!((4_000..=4_000 + refilled).contains(&gained), "{limits}: {gained}");
    }
}

#[test]
fn dropping_the_last_handle_sees_a_pending_cost_through() {
    for limiter_goes_first in [false, true] {
        let map = Arc::new(Map { delay: Duration::from_millis(50), ..Map::default() });
        let open = || builder("100/day", CasStore::new(map.clone())).build().unwrap();
        let limiter = open();
        let permit = limiter.acquire(()).cost(50).blocking().unwrap();
        let mut keys = map.values.lock().clone();
        keys.retain(|key, _| key.starts_with("throttlex:llm:llm:"));
        permit.set_cost(10);
        if limiter_goes_first {
            drop((limiter, permit))
        } else {
            drop((permit, limiter))
        }
        assert!(keys.iter().any(|(key, reserved)| map.values.lock()[key] != *reserved));
        assert_eq!(open().peek(()).cost(0).blocking().unwrap().remaining(), 90);
    }
}
