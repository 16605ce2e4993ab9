//! Redis Sentinel.

use futures::executor::block_on;
use throttlex::redis::RedisStore;
use throttlex_test_support::{Port, Sentinel, wait_until};

use crate::calls::{connect, count, keys};

#[test]
fn the_replica_takes_over_from_a_killed_primary_with_its_state() {
    let mut servers = Sentinel::start();
    let store = connect(&servers.url());
    assert_eq!(count(&store, "k").unwrap(), 1);
    wait_until("the replica has the key", || keys(&servers.replica).len() == 1);
    servers.primary.kill();
    assert!(count(&store, "k").is_err());
    servers.wait_for_failover();
    wait_until("the new primary decides", || count(&store, "k").is_ok());
    assert_eq!(count(&store, "k").unwrap(), 3);
}

#[test]
fn a_primary_that_was_replaced_is_left_although_it_still_takes_writes() {
    let mut servers = Sentinel::start();
    let store = connect(&servers.url());
    wait_until("a failover starts", || {
        servers.sentinel.try_run::<()>(&["SENTINEL", "FAILOVER", "main"]).is_ok()
    });
    servers.wait_for_failover();
    wait_until("the new primary decides", || {
        count(&store, "k").is_ok() && !keys(&servers.replica).is_empty()
    });
    // The store needs no sentinel while all is well.
    servers.sentinel.kill();
    assert_eq!(count(&store, "other").unwrap(), 1);
}

#[test]
fn dead_sentinels_are_passed_over_and_an_unknown_name_is_an_error() {
    let (servers, dead) = (Sentinel::start(), Port::free());
    let url = format!("{},127.0.0.1:{}/2", dead.url(), servers.sentinel.port());
    let store = block_on(RedisStore::builder(&url).sentinel("main").connect()).unwrap();
    assert_eq!(count(&store, "k").unwrap(), 1);
    assert!(servers.primary.info::<String>("db2").is_some());
    let error = block_on(RedisStore::builder(&url).sentinel("mian").connect()).unwrap_err();
    assert!(error.to_string().contains("no primary named \"mian\""), "{error}");
}
