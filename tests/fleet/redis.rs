//! Outages of a real Redis. With `--nocapture`, the tests print how long checks and recovery took.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::join_all;
use throttlex::Reason::{Busy, Limited, StoreUnavailable};
use throttlex::redis::RedisStore;
use throttlex::{Limiter, LimiterBuilder, ManualClock};
use throttlex_test_support::{Cluster, Proxy, Redis, Sentinel, wait_until};
use tokio::task::JoinSet;

use crate::probe::{Events, summary};

/// For tests in which a server that is starved of CPU must not pass for a dead one.
const LONG_TIMEOUT: Duration = Duration::from_secs(1);

/// The longest that the default timeout can grow. A check that waited for an outage to end would take longer.
const LONGEST_CHECK: Duration = Duration::from_secs(2);
/// A connection, a probe 350 ms after the last, and room for a busy machine.
const LONGEST_RECOVERY: Duration = Duration::from_secs(5);

/// Three limiters on virtual time, each with its own connection to a real Redis.
struct Fleet {
    limiters: [Limiter; 3],
    /// They tell one time. Each limiter has its own, which shows whether its heartbeat is asleep.
    clocks: [ManualClock; 3],
}

impl Fleet {
    fn start(terms: &str, url: &str) -> Self {
        let clocks = [(); 3].map(|()| ManualClock::new());
        Self { limiters: clocks.each_ref().map(|clock| Self::member(terms, url, clock)), clocks }
    }

    fn member(terms: &str, url: &str, clock: &ManualClock) -> Limiter {
        let store = RedisStore::builder(url).clock(clock.clone()).lazy().unwrap();
        builder(terms, &store).clock(clock.clone()).store_timeout(LONG_TIMEOUT).build().unwrap()
    }

    /// Moves from each timer to the next, and waits in between for the calls that they make.
    fn pass(&self, time: Duration) {
        let end = self.clocks[0].time() + time;
        while self.clocks[0].time() < end {
            wait_until("all are asleep", || self.clocks.iter().all(|clock| clock.next_wake().is_some()));
            let step = self.clocks.iter().filter_map(ManualClock::next_wake).min().unwrap_or_default();
            self.clocks.iter().for_each(|clock| clock.advance(step));
        }
    }
}

fn builder(terms: &str, store: &RedisStore) -> LimiterBuilder {
    Limiter::builder(terms).name("fleet").store(store.clone())
}

fn degraded(limiter: &Limiter, key: impl throttlex::Key) -> bool {
    summary(limiter.check(key).blocking()).2
}

/// Puts limiters of every mode under load, and has `fail` called with `true` and later with `false`.
fn outage(url: &str, mut fail: impl FnMut(bool)) {
    let store = RedisStore::lazy(url).unwrap();
    let modes = ["nodes 4", "nodes 4; lease 100ms", "on failure allow", "on failure deny"];
    let limiters = modes.map(|mode| builder(&format!("20/h; {mode}"), &store).build().unwrap());
    let done = Arc::new(AtomicBool::new(false));
    let load = [0, 0, 1, 1, 2, 2, 3, 3].map(|mode| {
        let (limiter, done) = (limiters[mode].clone(), done.clone());
        thread::spawn(move || {
            let checks = (0_u64..).take_while(|_| !done.load(Relaxed)).map(|key| {
                thread::sleep(Duration::from_millis(2));
                let began = Instant::now();
                degraded(&limiter, key);
                began.elapsed()
            });
            checks.max().unwrap()
        })
    });
    let mut fresh = (0_u64..).map(|round| ("fresh", round));
    let mut recover = || {
        let began = Instant::now();
        wait_until("the four share one limit", || {
            let key = fresh.next().unwrap();
            let turns = limiters.iter().cycle().take(24);
            let answers: Vec<_> = turns.map(|limiter| summary(limiter.check(key).blocking())).collect();
            let shared = answers.iter().all(|answer| !answer.2);
            assert!(!shared || answers.iter().filter(|answer| answer.0.is_none()).count() == 20);
            shared
        });
        began.elapsed()
    };
    recover();

    fail(true);
    let expected = [(5, Limited), (5, Limited), (30, Limited), (0, StoreUnavailable)];
    for (limiter, (admitted, reason)) in limiters.iter().zip(expected) {
        for request in 0..30 {
            let (denial, _, degraded) = summary(limiter.check("key").blocking());
            assert_eq!((denial, degraded), ((request >= admitted).then_some(reason), true));
        }
    }
    for limiter in &limiters {
        let waits = || limiter.check("key").now_or_never().is_none();
        wait_until("the open breaker spares checks any wait", || !waits());
    }
    // Long enough for probes to fail, and for the connection to be given up.
    thread::sleep(Duration::from_millis(2_500));
    fail(false);
    let recovery = recover();

    done.store(true, Relaxed);
    let longest = load.into_iter().map(|thread| thread.join().unwrap()).max().unwrap();
    println!("the longest check took {longest:.0?}, and shared limiting resumed after {recovery:.0?}");
    assert!(longest < LONGEST_CHECK && recovery < LONGEST_RECOVERY);
}

#[test]
fn every_mode_outlasts_a_redis_that_is_killed() {
    let mut redis = Redis::start();
    outage(&redis.url(), |fails| if fails { redis.kill() } else { redis.restart() });
}

#[test]
fn every_mode_outlasts_a_redis_that_is_frozen() {
    let redis = Redis::start();
    outage(&redis.url(), |fails| if fails { redis.freeze() } else { redis.thaw() });
}

#[test]
fn every_mode_outlasts_a_network_that_swallows_traffic() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis);
    outage(&proxy.url(), |fails| proxy.swallow(fails));
}

#[test]
fn a_fleet_that_starts_while_redis_is_down_learns_its_size_for_the_next_outage() {
    let mut redis = Redis::start();
    redis.kill();
    let fleet = Fleet::start("30/h", &redis.url());
    let share = |limiter: &Limiter| summary(limiter.peek("key").cost(0).blocking());
    assert_eq!(fleet.limiters.each_ref().map(share), [(None, 3, true); 3]);
    wait_until("each takes a third", || {
        redis.restart();
        fleet.pass(Duration::from_secs(6));
        redis.kill();
        fleet.limiters.each_ref().map(share) == [(None, 10, true); 3]
    });
}

#[test]
fn an_outage_gives_nothing_to_a_key_that_is_spent_and_is_charged_for_a_fresh_one() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis);
    let terms = "600/month fixed";
    let burst = |fleet: &[Limiter], key, requests| -> Vec<_> {
        let checks = fleet.iter().cycle().take(requests).map(|limiter| limiter.check(key));
        smol::block_on(join_all(checks)).into_iter().map(summary).collect()
    };
    let admitted = |fleet: &[Limiter], key, requests| {
        burst(fleet, key, requests).iter().filter(|answer| answer.0.is_none()).count()
    };
    let time = Fleet::start(terms, &proxy.url());
    let fleet = &time.limiters;
    time.pass(Duration::from_secs(5));
    assert_eq!((admitted(fleet, "spent", 600), admitted(fleet, "spent", 3)), (600, 0));

    proxy.swallow(true);
    let newcomer = Fleet::member(terms, &proxy.url(), &ManualClock::at(time.clocks[0].time()));
    assert_eq!((admitted(fleet, "spent", 900), admitted(&[newcomer], "spent", 900)), (0, 60));
    assert_eq!(admitted(fleet, "fresh", 300), 300);

    proxy.swallow(false);
    wait_until("all have charged their shares", || {
        time.pass(Duration::from_millis(500));
        let left = |limiter: &Limiter| summary(limiter.peek("fresh").blocking());
        fleet.iter().all(|limiter| matches!(left(limiter), (None, ..=303, false)))
    });
    let after = burst(fleet, "fresh", 900);
    assert!(after.iter().all(|answer| !answer.2));
    // The first of each process may have been a probe whose reply was lost.
    let after = after.iter().filter(|answer| answer.0.is_none()).count();
    assert!((300..=303).contains(&after), "{after}");
}

#[test]
fn the_limit_is_exact_on_a_distant_redis_with_the_default_settings() {
    let redis = Redis::start();
    for round_trip in [120, 400] {
        let proxy = Proxy::to(&redis);
        proxy.delay(Duration::from_millis(round_trip));
        let fleet =
            [(); 3].map(|()| builder("100/h", &RedisStore::lazy(proxy.url()).unwrap()).build().unwrap());
        let mut answers = Vec::new();
        for _ in 0..5 {
            let checks = fleet.iter().cycle().take(30).map(|limiter| limiter.check(round_trip));
            answers.extend(smol::block_on(join_all(checks)).into_iter().map(summary));
        }
        let count = |reason| answers.iter().filter(|answer| (answer.0, answer.2) == (reason, false)).count();
        assert_eq!((count(None), count(Some(Limited))), (100, 50), "{round_trip} ms");
    }
}

#[test]
fn a_redis_that_turns_the_process_away_is_no_outage() {
    let redis = Redis::start();
    let () = redis.run(&["ACL", "SETUSER", "unscripted", "on", ">pass", "~*", "+@all", "-@scripting"]);
    let () = redis.run(&["ACL", "SETUSER", "keyless", "on", ">pass", "~other:*", "+@all"]);
    let () = redis.run(&["ACL", "SETUSER", "reader", "on", ">pass", "~*", "+@all", "-@write"]);
    let url = |login: &str, database: &str| redis.url().replace("//", &format!("//{login}")) + database;
    for url in [
        url("reader:wrong@", ""),
        url("unscripted:pass@", ""),
        url("keyless:pass@", ""),
        url("reader:pass@", ""),
        url("", "/99"),
    ] {
        let (store, events) = (RedisStore::lazy(&url).unwrap(), Events::default());
        let limiter =
            builder("100/h", &store).store_timeout(5 * LONG_TIMEOUT).on_event(events.hook()).build().unwrap();
        for _ in 0..20 {
            assert_eq!(
                summary(limiter.check("hunter2").blocking()),
                (Some(StoreUnavailable), 0, true),
                "{url}: {:?}",
                events.take()
            );
        }
        assert!(events.take().iter().all(|event| !event.contains("hunter2")), "{url}");
    }
}

#[test]
fn a_slot_that_an_empty_restart_has_lost_is_taken_again() {
    let mut redis = Redis::start();
    let store = RedisStore::lazy(redis.url()).unwrap();
    let limiter =
        builder("1 concurrent; on failure deny", &store).store_timeout(LONG_TIMEOUT).build().unwrap();
    let _permit = limiter.acquire("key").wait().blocking().unwrap();
    redis.kill();
    redis.restart();
    wait_until("the slot is held", || summary(limiter.peek("key").blocking()).0 == Some(Busy));
}

#[test]
fn slots_that_were_freed_while_redis_was_out_of_reach_do_not_wait_to_expire() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis);
    // The store's clock stands still, so the slot cannot expire.
    let store = RedisStore::builder(proxy.url()).clock(ManualClock::new()).lazy().unwrap();
    let limiter =
        builder("1 concurrent; on failure deny", &store).store_timeout(LONG_TIMEOUT).build().unwrap();
    let permit = limiter.acquire("key").wait().blocking().unwrap();
    proxy.swallow(true);
    drop(permit);
    smol::block_on(limiter.shutdown());
    proxy.swallow(false);
    wait_until("the slot is free", || limiter.check("key").blocking().is_ok());
}

#[test]
fn the_breaker_that_a_dead_primary_opened_is_closed_by_its_successor() {
    let (mut servers, events) = (Sentinel::start(), Events::default());
    let store = smol::block_on(RedisStore::connect(servers.url())).unwrap();
    let limiter = builder("1M/h; nodes 2", &store).store_timeout(5 * LONG_TIMEOUT).on_event(events.hook());
    let limiter = limiter.build().unwrap();
    servers.primary.kill();
    assert!((0..10).all(|_| degraded(&limiter, "key")));
    assert_eq!(events.take_changes(), ["default 0 Open"]);
    wait_until("the new primary decides", || !degraded(&limiter, "key"));
    // A probe has closed it, and events of the background reach the hook on a thread of their own.
    wait_until("the hook hears of it", || {
        events.take_changes().last().is_some_and(|it| it == "default 0 Closed")
    });
}

#[test]
fn one_dead_node_of_a_cluster_degrades_only_its_own_keys() {
    let (mut cluster, events) = (Cluster::start(), Events::default());
    let store = smol::block_on(RedisStore::connect(cluster.url())).unwrap();
    let limiter = builder("1M/h; nodes 2", &store).store_timeout(5 * LONG_TIMEOUT).on_event(events.hook());
    let limiter = limiter.build().unwrap();
    let degraded_keys = || (0..90).filter(|key| degraded(&limiter, *key)).collect::<Vec<u8>>();
    assert!(degraded_keys().is_empty());
    let its_own: usize = cluster.nodes[1].run(&["DBSIZE"]);
    cluster.nodes[1].kill();
    let lost = degraded_keys();
    assert!(its_own >= 10 && lost.len() == its_own, "{lost:?} of {its_own}");
    assert_eq!(degraded_keys(), lost);
    let changes = events.take_changes();
    let node = changes[0].strip_suffix("Open").unwrap();
    assert!(changes.iter().all(|change| change.starts_with(node)), "{changes:?}");
    cluster.nodes[1].restart();
    wait_until("every key is shared again", || degraded_keys().is_empty());
}

#[tokio::test]
async fn two_hundred_thousand_checks_at_once_are_a_backlog_and_no_outage() {
    let (redis, events) = (Redis::start(), Events::default());
    let store = RedisStore::connect(redis.url()).await.unwrap();
    let limiter =
        builder("1000/h; on failure allow", &store).store_timeout(LONG_TIMEOUT).on_event(events.hook());
    let limiter = limiter.build().unwrap();
    let check = |limiter: Limiter| async move { summary(limiter.check("key").await) };
    let checks: JoinSet<_> = (0..200_000).map(|_| check(limiter.clone())).collect();
    let answers = checks.join_all().await;
    let count = |reason| answers.iter().filter(|answer| (answer.0, answer.2) == (reason, false)).count();
    assert_eq!((count(None), count(Some(Limited)), events.take().len()), (1_000, 199_000, 0));
}
