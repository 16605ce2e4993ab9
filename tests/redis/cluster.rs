//! Redis Cluster.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use throttlex::redis::RedisStore;
use throttlex::store::{Mode, Part, Scope};
use throttlex::{Key, Policy, PolicyLimiter, Request, Store, StoreError};
use throttlex_test_support::{Cluster, Redis, wait_until};

use crate::calls::{LONG_TIMEOUT, charges, connect, count, count_within, keys, unit};

fn slot(store: &RedisStore, key: impl Key) -> u16 {
    store.place(&unit(()).scope, &key.to_key_bytes()).group.unwrap() as u16
}

fn id(node: &Redis) -> String {
    node.run(&["CLUSTER", "MYID"])
}

/// One unit under each of `rules` rules.
fn units(key: u32, rules: usize) -> impl Iterator<Item = Part> {
    (0..rules)
        .map(move |rule| Part { scope: Scope::new("test".into(), (*rule.to_string()).into()), ..unit(key) })
}

#[test]
fn keys_spread_and_a_failed_node_takes_only_its_own() {
    let mut cluster = Cluster::start();
    let store = block_on(RedisStore::builder(cluster.nodes[0].url()).cluster().connect()).unwrap();
    let names: Vec<_> = (0..60).map(|key| format!("}}{{{key}}}\n")).collect();
    names.iter().for_each(|name| assert_eq!(count(&store, name).unwrap(), 1));
    let owner = |name: &String| Cluster::first_owner(slot(&store, name));
    for (index, node) in cluster.nodes.iter().enumerate() {
        assert_eq!(keys(node).len(), names.iter().filter(|name| owner(name) == index).count());
    }
    let nodes =
        names.iter().map(|name| (owner(name), store.place(&unit(()).scope, &name.to_key_bytes()).node));
    assert_eq!(nodes.collect::<HashSet<_>>(), [(0, 0), (1, 5_462), (2, 10_923)].into());

    cluster.nodes[0].kill();
    cluster.nodes[1].freeze();
    let timeout = |name| if owner(name) == 1 { Duration::from_millis(100) } else { LONG_TIMEOUT };
    let results = block_on(join_all(names.iter().map(|name| count_within(&store, name, timeout(name)))));
    for (name, result) in names.iter().zip(results) {
        let found = (owner(name), result);
        assert!(
            matches!(found, (0, Err(StoreError::Failed(_))) | (1, Err(StoreError::Timeout)) | (2, Ok(2))),
            "{found:?}"
        );
    }
    assert_eq!(
        count(&connect(&cluster.url()), names.iter().find(|name| owner(name) == 2).unwrap()).unwrap(),
        3
    );
}

#[test]
fn connecting_needs_only_one_slot_to_be_served() {
    let node = Cluster::of_one_shard("");
    redis::cmd("CLUSTER")
        .arg("DELSLOTS")
        .arg(Vec::from_iter(1..16_384))
        .exec(&mut node.connection())
        .unwrap();
    let store = connect(&format!("redis+cluster://127.0.0.1:{}", node.port()));
    assert_eq!(count(&store, (0..).find(|key| slot(&store, key) == 0).unwrap()).unwrap(), 1);
}

#[test]
fn rules_across_slots_are_charged_and_undone_and_cleared() {
    let cluster = Cluster::start();
    let store = connect(&cluster.url());
    let policy: Policy =
        "rule user { per user; limit 5/day }\nrule org { per org; limit 2/day }".parse().unwrap();
    let builder = PolicyLimiter::builder(policy).name("shop").store(store.clone());
    let limiter = builder.store_timeout(LONG_TIMEOUT).nodes(1).build().unwrap();
    assert_ne!(slot(&store, "ann"), slot(&store, "a"));
    let admitted = |org: &str| {
        let request = Request::new().with("user", "ann").with("org", org);
        (0..10).filter(|_| limiter.check(&request).blocking().is_ok()).count()
    };
    assert_eq!(["a", "b", "c"].map(admitted), [2, 2, 1]);

    assert_eq!(block_on(store.clear()).unwrap(), 4);
    assert!(cluster.nodes.iter().all(|node| keys(node).is_empty()));
}

#[test]
fn a_cluster_that_is_taken_for_one_server_says_so() {
    let cluster = Cluster::start();
    let error = block_on(RedisStore::connect(cluster.nodes[0].url())).unwrap_err();
    assert!(error.to_string().contains("redis+cluster://"), "{error}");
    let store = RedisStore::lazy(cluster.nodes[0].url()).unwrap();
    let error = (0..20).find_map(|key| count(&store, key).err()).unwrap();
    assert!(error.to_string().contains("redis+cluster://"), "{error}");
}

#[test]
fn a_slot_moves_under_load_and_no_charge_is_lost_or_made_twice() {
    let cluster = Cluster::start();
    let store = connect(&cluster.url());
    let moving = slot(&store, 0);
    let users: Vec<u32> = (0..).filter(|key| slot(&store, key) == moving).take(6).collect();
    let done = AtomicBool::new(false);
    // Every other user has two rules, and so two keys that move one after the other.
    let load = |(index, user): (usize, &u32)| {
        let (store, done, charges) = (&store, &done, charges(Mode::Check, units(*user, 1 + index % 2)));
        async move {
            let mut charged = 0;
            while !done.load(Relaxed) {
                charged += 1;
                for ruling in store.decide(&charges).await.unwrap() {
                    assert_eq!(1_000_000 - ruling.outcomes[0].standing.remaining, charged);
                }
            }
        }
    };
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            let (first, slot) = (Cluster::first_owner(moving), &moving.to_string());
            wait_until("every key is there", || keys(&cluster.nodes[first]).len() == 9);
            for turn in first..first + 3 {
                let (from, to) = (&cluster.nodes[turn % 3], &cluster.nodes[(turn + 1) % 3]);
                to.run::<()>(&["CLUSTER", "SETSLOT", slot, "IMPORTING", &id(from)]);
                from.run::<()>(&["CLUSTER", "SETSLOT", slot, "MIGRATING", &id(to)]);
                for key in keys(from) {
                    from.run::<()>(&["MIGRATE", "127.0.0.1", &to.port().to_string(), &key, "0", "60000"]);
                    thread::sleep(Duration::from_millis(20));
                }
                for node in [to, from, &cluster.nodes[(turn + 2) % 3]] {
                    node.run::<()>(&["CLUSTER", "SETSLOT", slot, "NODE", &id(to)]);
                }
                thread::sleep(Duration::from_millis(200));
            }
        });
        scope.spawn(|| block_on(join_all(users.iter().enumerate().map(load))));
        let moved = mover.join();
        done.store(true, Relaxed);
        moved.unwrap();
    });
    assert!(cluster.nodes.iter().all(|node| node.info::<String>("cmdstat_asking").is_some()));
}

#[test]
fn a_replica_takes_over_from_a_dead_primary() {
    let (mut cluster, replica) = (Cluster::start(), Cluster::node(""));
    let primary = &cluster.nodes[0];
    replica.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &primary.port().to_string()]);
    wait_until("it is a replica", || replica.try_run::<()>(&["CLUSTER", "REPLICATE", &id(primary)]).is_ok());
    let store = connect(&cluster.url());
    let key = (0..).find(|key| Cluster::first_owner(slot(&store, key)) == 0).unwrap();
    assert_eq!(count(&store, key).unwrap(), 1);
    wait_until("the replica has the key", || replica.try_run::<u64>(&["DBSIZE"]) == Ok(1));
    for node in &cluster.nodes {
        wait_until("all know the replica", || node.run::<String>(&["CLUSTER", "NODES"]).contains("slave"));
    }

    let node = || store.place(&unit(()).scope, &key.to_key_bytes()).node;
    let before = node();
    cluster.nodes[0].kill();
    replica.run::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    wait_until("the replica decides", || count(&store, key).is_ok());
    assert_eq!(count(&store, key).unwrap(), 3);
    assert_eq!(node(), before, "the replica closes the circuit breaker that its primary opened");
}

#[test]
fn a_cluster_of_one_shard_outlives_the_primary_that_its_url_names() {
    let (mut primary, replica) = (Cluster::of_one_shard(""), Cluster::node(""));
    replica.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &primary.port().to_string()]);
    wait_until("it is a replica", || replica.try_run::<()>(&["CLUSTER", "REPLICATE", &id(&primary)]).is_ok());
    let url = format!("redis+cluster://127.0.0.1:{}", primary.port());
    let first = connect(&url);
    wait_until("the primary lists its replica", || {
        count(&first, "other").unwrap();
        primary.run::<Vec<Vec<redis::Value>>>(&["CLUSTER", "SLOTS"])[0].len() == 4
    });
    let store = connect(&url);
    assert_eq!(count(&store, "k").unwrap(), 1);
    wait_until("the replica has both keys", || replica.try_run::<u64>(&["DBSIZE"]) == Ok(2));
    primary.kill();
    replica.run::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    wait_until("the replica decides", || count(&store, "other").is_ok());
    assert_eq!(count(&store, "k").unwrap(), 2);
}
