//! Redis Sentinel.

use futures::executor::block_on;
use throttlex::redis::RedisStore;
use throttlex_test_support::{Port, Redis, Sentinel, wait_until};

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

#[test]
fn sentinels_have_a_login_of_their_own_and_need_only_the_documented_permissions() {
    let primary = Redis::with("user default off\nuser app on >data ~* +@all -@dangerous +role");
    let sentinel = Redis::sentinel(&format!(
        "sentinel monitor main 127.0.0.1 {} 1\n\
         requirepass a+b&c\n\
         user asker on >watch +ping +sentinel|get-master-addr-by-name",
        primary.port()
    ));
    let open = |query| {
        block_on(RedisStore::connect(format!(
            "redis+sentinel://app:data@127.0.0.1:{}/main?{query}",
            sentinel.port()
        )))
    };
    let logins = ["sentinel_password=a+b%26c", "sentinel_username=asker&sentinel_password=watch"];
    // Sentinels have users from 6.2 on.
    let has_users = Redis::start().is_at_least([6, 2]);
    for (login, expected) in logins.into_iter().zip(1..=1 + u64::from(has_users)) {
        assert_eq!(count(&open(login).unwrap(), "k").unwrap(), expected);
    }
    for (login, cause) in
        [("", "NOAUTH"), ("", "`?sentinel_password=`"), ("sentinel_password=hunter2", "password was refused")]
    {
        let error = open(login).unwrap_err().to_string();
        assert!(error.contains(&sentinel.port().to_string()) && error.contains(cause), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
