//! The store kit and the common faults, on every kind of deployment.

use std::any::Any;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use throttlex::redis::RedisStore;
use throttlex::testkit::{Kit, Property};
use throttlex::{Limiter, OnFailure, Policy, PolicyLimiter, Request, Store, StoreError};
use throttlex_test_support::{Cluster, Redis, Relay, Twemproxy, wait_until};

use crate::calls::{
    LONG_TIMEOUT, amendment, assert_every_key_expires, assert_fails, connect, count, count_within, keys, unit,
};

/// Enough that each server has some.
const KEYS: u64 = 40;

struct Deployment {
    url: String,
    /// Those that hold keys.
    servers: Vec<Redis>,
    /// A sentinel or a proxy.
    _front: Box<dyn Any>,
}

impl Deployment {
    fn one_server() -> Self {
        let redis = Redis::start();
        Self { url: redis.url(), servers: vec![redis], _front: Box::new(()) }
    }

    fn cluster() -> Self {
        let cluster = Cluster::start();
        Self { url: cluster.url(), servers: cluster.nodes.into(), _front: Box::new(()) }
    }

    /// With no replica, so that the primary stays one. `sentinel.rs` has the failovers.
    fn sentinel() -> Self {
        let primary = Redis::start();
        let sentinel = Redis::sentinel(&format!("sentinel monitor main 127.0.0.1 {} 1", primary.port()));
        let url = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port());
        Self { url, servers: vec![primary], _front: Box::new(sentinel) }
    }

    fn sharded<P: Any>(start: impl FnOnce(&[Redis]) -> P, url: fn(&P) -> String) -> Self {
        let servers = Vec::from([(); 3].map(|()| Redis::start()));
        let proxy = start(&servers);
        Self { url: url(&proxy), servers, _front: Box::new(proxy) }
    }

    fn twemproxy(by_hash_tag: bool) -> Self {
        Self::sharded(|servers| Twemproxy::over(servers, by_hash_tag), Twemproxy::url)
    }

    fn relay(answers_crossslot: bool) -> Self {
        Self::sharded(|servers| Relay::over(servers, answers_crossslot), Relay::url)
    }

    fn run(&self, command: &[&str]) {
        self.servers.iter().for_each(|redis| redis.run::<()>(command));
    }
}

/// Charges each of [`KEYS`] at once, and gives their counts.
fn count_all(store: &RedisStore, timeout: Duration) -> Vec<Result<u64, StoreError>> {
    block_on(join_all((0..KEYS).map(|key| count_within(store, key, timeout))))
}

#[track_caller]
fn assert_all_count(store: &RedisStore, expected: u64) {
    count_all(store, LONG_TIMEOUT).into_iter().for_each(|count| assert_eq!(count.unwrap(), expected));
}

/// Waits until every server answers, without charging any of [`KEYS`].
fn wait_for_recovery(store: &RedisStore) {
    wait_until("every server answers", || (KEYS..2 * KEYS).all(|key| count(store, key).is_ok()));
}

/// Deployments differ only in where calls go, so a few cases of each property do for all but one.
fn passes_the_kit(deployment: &mut Deployment) {
    check(Kit::new().cases(4), deployment);
}

#[test]
fn one_server_passes_the_whole_kit() {
    check(Kit::new(), &Deployment::one_server());
}

/// Redis reclaims keys in real time, which `format.rs` tests.
fn check(kit: Kit, Deployment { url, servers, .. }: &Deployment) {
    let url = url.as_str();
    let open = |clock| async move { RedisStore::builder(url).clock(clock).connect().await.unwrap() };
    block_on(kit.skip(Property::Reclaiming).check(open));
    assert_every_key_expires(servers);
}

fn racing_rules_admit_exactly_their_limits(deployment: &mut Deployment) {
    let policy = "rule user { per user; limit 11/day }\nrule org { per org; limit 1000/day }\n\
                  rule writes { when write == true; per user; limit 5/day fixed, 5 concurrent }";
    let builder = PolicyLimiter::builder(policy.parse::<Policy>().unwrap()).name("shop").nodes(1);
    let store = RedisStore::lazy(&deployment.url).unwrap();
    let limiter = builder.store(store).store_timeout(LONG_TIMEOUT).build().unwrap();
    let request = |call: u64, write: bool| {
        Request::new().with("user", call % KEYS).with("org", call % 7).with("write", write)
    };
    let race = |write| {
        let requests: Vec<_> = (0..30 * KEYS).map(|call| request(call, write)).collect();
        let permits = block_on(join_all(requests.iter().map(|request| limiter.acquire(request))));
        assert!(permits.iter().all(|permit| !permit.as_ref().is_err_and(|denied| denied.degraded())));
        // A request that is charged in steps can deny another for a moment, so the rest is taken in turn.
        let rest = (0..KEYS).map(|user| {
            (0..12).take_while(|_| limiter.check(&request(user, write)).blocking().is_ok()).count()
        });
        (permits.iter().flatten().count() + rest.sum::<usize>()) as u64
    };
    assert_eq!([race(true), race(false)], [5 * KEYS, 6 * KEYS]);
    let mut names: Vec<_> = deployment.servers.iter().flat_map(keys).collect();
    assert!(deployment.servers.iter().all(|redis| !keys(redis).is_empty()));
    names.sort();
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "a key is on two servers");
}

fn a_flushed_script_fails_no_call(deployment: &mut Deployment) {
    let store = connect(&deployment.url);
    for round in 1..=3 {
        deployment.run(&["SCRIPT", "FLUSH"]);
        assert_all_count(&store, round);
    }
}

fn a_call_that_a_killed_server_had_fails_and_is_not_sent_again(deployment: &mut Deployment) {
    let store = connect(&deployment.url);
    assert_all_count(&store, 1);
    deployment.servers.iter().for_each(Redis::freeze);
    let mut sent = count_within(&store, 0, LONG_TIMEOUT).boxed();
    assert!((&mut sent).now_or_never().is_none());
    assert!(matches!(
        block_on(count_within(&store, 0, Duration::from_millis(100))),
        Err(StoreError::Timeout)
    ));
    deployment.servers.iter_mut().for_each(Redis::kill);
    assert_fails(block_on(sent), "");
    count_all(&store, LONG_TIMEOUT).into_iter().for_each(|result| assert_fails(result, ""));
    deployment.servers.iter_mut().for_each(Redis::restart);
    wait_for_recovery(&store);
    assert_all_count(&store, 1);
}

fn a_frozen_server_times_calls_out_and_charges_each_at_most_once(deployment: &mut Deployment) {
    let (store, timeout) = (connect(&deployment.url), Duration::from_millis(100));
    assert_all_count(&store, 1);
    deployment.servers.iter().for_each(Redis::freeze);
    let start = Instant::now();
    assert!(count_all(&store, timeout).iter().all(|result| matches!(result, Err(StoreError::Timeout))));
    assert!(start.elapsed() >= timeout);
    deployment.servers.iter().for_each(Redis::thaw);
    assert!(count_all(&store, LONG_TIMEOUT).iter().all(|count| matches!(count, Ok(2 | 3))));
}

fn out_of_memory_charges_nothing(deployment: &mut Deployment) {
    let store = connect(&deployment.url);
    assert_all_count(&store, 1);
    deployment.run(&["CONFIG", "SET", "maxmemory", "1"]);
    // twemproxy puts words of its own in place of `OOM`.
    count_all(&store, LONG_TIMEOUT).into_iter().for_each(|result| assert_fails(result, ""));
    deployment.run(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_all_count(&store, 2);
}

fn a_key_that_is_no_record_fails_alone(deployment: &mut Deployment) {
    let store = connect(&deployment.url);
    assert_eq!(count(&store, 0_u64).unwrap(), 1);
    for redis in &deployment.servers {
        keys(redis).iter().for_each(|key| redis.run::<()>(&["SET", key, "mine"]));
    }
    let counts = count_all(&store, LONG_TIMEOUT);
    assert!(matches!(counts[0], Err(StoreError::BadState(_))));
    assert!(counts[1..].iter().all(|count| matches!(count, Ok(1))));
    block_on(store.amend(&amendment(&unit(0), throttlex::store::Action::Reset))).unwrap();
    assert_eq!(count(&store, 0).unwrap(), 1);
}

fn a_limiter_follows_on_failure_until_redis_is_back(deployment: &mut Deployment) {
    let store = connect(&deployment.url);
    deployment.servers.iter_mut().for_each(Redis::kill);
    let limiters =
        [(OnFailure::Local, 3), (OnFailure::Allow, 20), (OnFailure::Deny, 0)].map(|(mode, admitted)| {
            let builder = Limiter::builder("10/day").name(mode.to_string()).store(store.clone());
            let limiter = builder.on_failure(mode).nodes(4).build().unwrap();
            let results: Vec<_> = (0..20).map(|_| limiter.check("k").blocking()).collect();
            assert_eq!(results.iter().flatten().filter(|allowed| allowed.degraded()).count(), admitted);
            limiter
        });
    deployment.servers.iter_mut().for_each(Redis::restart);
    for limiter in limiters {
        wait_until("Redis decides again", || {
            limiter.check("other").blocking().is_ok_and(|allowed| !allowed.degraded())
        });
    }
}

/// Makes a module of tests for each deployment.
macro_rules! on_each {
    ($($name:ident: $start:expr,)*) => {
        $(mod $name {
            use super::Deployment;

            on_each!(
                @tests $start;
                passes_the_kit,
                racing_rules_admit_exactly_their_limits,
                a_flushed_script_fails_no_call,
                a_call_that_a_killed_server_had_fails_and_is_not_sent_again,
                a_frozen_server_times_calls_out_and_charges_each_at_most_once,
                out_of_memory_charges_nothing,
                a_key_that_is_no_record_fails_alone,
                a_limiter_follows_on_failure_until_redis_is_back
            );
        })*
    };
    (@tests $start:expr; $($test:ident),*) => {
        $(#[test]
        fn $test() {
            super::$test(&mut $start);
        })*
    };
}

on_each! {
    one_server: Deployment::one_server(),
    cluster: Deployment::cluster(),
    sentinel: Deployment::sentinel(),
    twemproxy: Deployment::twemproxy(true),
    twemproxy_without_hash_tags: Deployment::twemproxy(false),
    one_endpoint_cluster: Deployment::relay(true),
}

#[test]
fn keys_share_a_call_only_as_far_as_they_are_shown_to_share_a_server() {
    let groups =
        |store: &RedisStore| ["a", "b"].map(|key| store.place(&unit(key).scope, &unit(key).key).group);
    assert_eq!(groups(&connect(&Deployment::one_server().url)), [Some(0); 2]);
    assert_eq!(groups(&connect(&Deployment::twemproxy(false).url)), [None; 2]);
    // A twemproxy with one server may get more without closing its connections.
    let lone = [Redis::start()];
    let lone_proxy = Twemproxy::over(&lone, true);
    let sharded = [Deployment::twemproxy(true), Deployment::relay(true), Deployment::relay(false)];
    for url in sharded.iter().map(|deployment| deployment.url.clone()).chain([lone_proxy.url()]) {
        assert!(matches!(groups(&connect(&url)), [Some(a), Some(b)] if a != b));
    }
}

#[test]
fn a_proxy_that_runs_any_script_on_its_first_keys_server_admits_exactly() {
    racing_rules_admit_exactly_their_limits(&mut Deployment::relay(false));
}

#[test]
fn a_cluster_of_one_node_works_by_a_plain_url() {
    let node = Cluster::of_one_shard("");
    node.run::<()>(&["ACL", "SETUSER", "default", "-cluster"]);
    racing_rules_admit_exactly_their_limits(&mut Deployment {
        url: node.url(),
        servers: vec![node],
        _front: Box::new(()),
    });
}

#[test]
fn a_server_that_was_full_at_first_is_later_shown_to_be_one() {
    let redis = Redis::with("maxmemory 1");
    let store = RedisStore::lazy(redis.url()).unwrap();
    let group = || store.place(&unit(0).scope, &unit(0).key).group;
    assert_fails(count(&store, 0), "OOM");
    assert_eq!(group(), None);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    wait_until("it is surveyed again", || count(&store, 0).is_ok() && group() == Some(0));
}
