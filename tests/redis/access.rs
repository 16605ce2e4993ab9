//! Passwords, permissions, databases, sockets and prefixes.

use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use throttlex::redis::{Credentials, RedisStore};
use throttlex::{Limiter, Store, SystemClock};
use throttlex_test_support::{Port, Redis, Twemproxy};

use crate::calls::{assert_fails, connect, count, keys, limiter, unit};

fn url(redis: &Redis, login: &str) -> String {
    format!("redis://{login}@127.0.0.1:{}", redis.port())
}

/// A server with the user `limiter`, as the documentation sets it up.
fn with_the_documented_user() -> Redis {
    let (page, redis) = (include_str!("../../docs/redis.md"), Redis::start());
    let command = page.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    redis.run::<()>(&command.split(' ').collect::<Vec<_>>());
    redis
}

#[test]
fn a_wrong_password_is_named_as_the_cause_and_never_shown() {
    // A server without AUTH quotes the arguments of the unknown command.
    for redis in [Redis::with("requirepass right"), Redis::with("rename-command AUTH \"\"")] {
        let builder = RedisStore::builder(url(&redis, ":hunter2"));
        let store = builder.clone().lazy().unwrap();
        let (refused, failed) =
            (block_on(builder.clone().connect()).unwrap_err(), count(&store, "k").unwrap_err());
        assert!(
            [refused.to_string(), failed.to_string()]
                .iter()
                .all(|text| text.contains("password was refused"))
        );
        let limiter = Limiter::builder("1/s").name("n").store(store.clone()).build().unwrap();
        assert!(!format!("{builder:?} {store:?} {limiter:?} {refused:?} {failed:?}").contains("hunter2"));
        assert_eq!(format!("{refused:?}"), refused.to_string(), "as `main` prints it");
    }
}

#[test]
fn a_server_that_refuses_a_login_for_another_cause_does_not_blame_the_password() {
    let refusal =
        |redis: &Redis| block_on(RedisStore::connect(url(redis, ":hunter2"))).unwrap_err().to_string();
    let open = Redis::start();
    assert!(refusal(&open).ends_with("it was given a password, and has none"), "{}", refusal(&open));

    let full = Redis::with("requirepass hunter2\nmaxclients 1");
    let _only_client = connect(&url(&full, ":hunter2"));
    assert!(!refusal(&full).contains("password"), "{}", refusal(&full));
}

#[test]
fn a_user_with_no_password_is_not_taken_for_the_default_user() {
    let redis = with_the_documented_user();
    assert!(block_on(RedisStore::connect(url(&redis, "limiter"))).is_err());
    redis.run::<()>(&["ACL", "SETUSER", "limiter", "nopass"]);
    let store = connect(&url(&redis, "limiter"));
    assert_eq!(count(&store, "k").unwrap(), 1);
    assert!(redis.run::<String>(&["CLIENT", "LIST"]).contains("user=limiter"));
}

#[test]
fn a_password_is_taken_from_the_url_or_the_builder() {
    let redis = Redis::with("requirepass \"a/b@c\"");
    assert_eq!(count(&connect(&url(&redis, ":a%2Fb%40c")), "k").unwrap(), 1);
    assert_eq!(count(&RedisStore::builder(redis.url()).password("a/b@c").lazy().unwrap(), "k").unwrap(), 2);
    let error = block_on(RedisStore::connect(redis.url())).unwrap_err().to_string();
    assert!(error.contains("NOAUTH"), "{error}");
}

#[test]
fn a_url_of_the_wrong_kind_is_named_as_the_cause() {
    let redis = Redis::start();
    for (kind, path, cause) in
        [("cluster", "", "not a cluster node"), ("sentinel", "/main", "not a sentinel")]
    {
        let url = format!("redis+{kind}://127.0.0.1:{}{path}", redis.port());
        let error = block_on(RedisStore::connect(url)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_documented_permissions_are_enough() {
    let redis = with_the_documented_user();
    let store = connect(&url(&redis, "limiter:PASSWORD"));
    let limiter = limiter("2/day, 1 concurrent", &store);
    block_on(async {
        limiter.acquire("k").await.unwrap().refund().await;
        assert_eq!(limiter.check("k").await.unwrap().remaining(), 1);
        limiter.reset("k").await.unwrap();
    });
    assert_eq!(store.place(&unit(0).scope, &unit(0).key).group, Some(0), "it is known to be one server");
    // Before 7.0 a script cannot ask whether it may call `INFO`.
    if redis.is_at_least([7, 0]) {
        assert_eq!(redis.run::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
    }

    redis.run::<()>(&["ACL", "SETUSER", "limiter", "-time"]);
    assert!(count(&store, "k").is_err());
    let store = RedisStore::builder(url(&redis, "limiter:PASSWORD")).clock(SystemClock).lazy().unwrap();
    assert_eq!(count(&store, "k").unwrap(), 1);
}

#[test]
fn connect_names_what_would_keep_it_from_charging() {
    let redis = with_the_documented_user();
    let refusal = || block_on(RedisStore::connect(url(&redis, "limiter:PASSWORD"))).unwrap_err().to_string();
    for command in ["SET", "SETRANGE", "PEXPIRE", "MGET", "EXISTS", "DEL", "EVALSHA"] {
        redis.run::<()>(&["ACL", "SETUSER", "limiter", &format!("-{command}")]);
        assert!(refusal().to_uppercase().contains(command), "{command}: {}", refusal());
        redis.run::<()>(&["ACL", "SETUSER", "limiter", &format!("+{command}")]);
    }
    redis.run::<()>(&["FLUSHALL"]);
    connect(&redis.url());
    assert_eq!(keys(&redis), [""; 0], "it leaves nothing behind");

    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(refusal().contains("OOM"), "{}", refusal());
    let nobody = Port::free();
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    redis.run::<()>(&["REPLICAOF", "127.0.0.1", &nobody.number().to_string()]);
    assert!(refusal().contains("read only replica"), "{}", refusal());
}

#[test]
fn credentials_are_asked_for_at_each_connection() {
    let redis = Redis::with("user app on >first ~* +@all");
    let token = Arc::new(Mutex::new(Ok("first")));
    let provided = token.clone();
    let provider = move || {
        let token: Result<&str, &str> = *provided.lock().unwrap();
        async move {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            Ok(Credentials::new("app", token?))
        }
    };
    let store =
        block_on(RedisStore::builder(url(&redis, ":unused")).credentials(provider).connect()).unwrap();
    let rotate = |next| {
        *token.lock().unwrap() = next;
        redis.run::<()>(&["CLIENT", "KILL", "USER", "app"]);
        // This call may find the connection closed only once it is sent.
        drop(count(&store, "other"));
    };
    redis.run::<()>(&["ACL", "SETUSER", "app", "resetpass", ">second"]);
    rotate(Ok("first"));
    assert_fails(count(&store, "k"), "password was refused");
    rotate(Err("the vault is sealed"));
    assert_fails(count(&store, "k"), "the credentials provider failed: the vault is sealed");
    rotate(Ok("second"));
    assert_eq!(count(&store, "k").unwrap(), 1);
    assert!(!format!("{:?}", Credentials::password("hunter2")).contains("hunter2"));
}

#[test]
fn an_eviction_policy_is_reported_once_where_the_server_says() {
    assert_eq!(connect(&Redis::start().url()).warnings(), [""; 0]);
    let servers = [with_the_documented_user()];
    let (redis, proxy) = (&servers[0], Twemproxy::over(&servers, true));
    redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    assert_eq!(connect(&url(redis, "limiter:PASSWORD")).warnings(), [""; 0]);
    redis.run::<()>(&["ACL", "SETUSER", "limiter", "+info"]);
    for url in [url(redis, "limiter:PASSWORD"), proxy.url()] {
        let warnings = connect(&url).warnings();
        assert!(
            matches!(&warnings[..], [only] if only.contains("maxmemory-policy volatile-lru")),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_read_only_store_peeks_and_writes_nothing() {
    let redis = Redis::with("user reader on >secret ~* +@all -@write");
    limiter("5/day", &connect(&redis.url())).check("k").blocking().unwrap();
    let changes = || redis.info::<u64>("rdb_changes_since_last_save").unwrap();
    let before = changes();
    for url in [redis.url(), url(&redis, "reader:secret")] {
        let store = block_on(RedisStore::builder(url).read_only().connect()).unwrap();
        assert_eq!(limiter("5/day", &store).peek("k").blocking().unwrap().remaining(), 3);
        assert!(count(&store, "k").unwrap_err().to_string().contains("read-only"));
        assert!(block_on(limiter("5/day", &store).reset("k")).is_err() && block_on(store.clear()).is_err());
    }
    assert_eq!(changes(), before);
}

#[test]
fn databases_are_separate_and_a_socket_reaches_them() {
    let redis = Redis::with("unixsocket r.sock");
    let socket = format!("unix://{}/r.sock?db=3", redis.folder().display());
    let counts = [redis.url() + "/3", socket, redis.url()].map(|url| count(&connect(&url), "k").unwrap());
    assert_eq!(counts, [1, 2, 1]);
}

#[test]
fn prefixes_are_separate_and_clearing_one_leaves_all_else() {
    let redis = Redis::start();
    let with = |prefix: &str| RedisStore::builder(redis.url()).prefix(prefix).lazy();
    let stores = ["[a]*", "[a]*:1:x", "ab"].map(|prefix| with(prefix).unwrap());
    for store in &stores {
        (0..1_200).for_each(|key| assert_eq!(count(store, key).unwrap(), 1));
    }
    redis.run::<()>(&["SET", "[a]*:1:theirs", "1"]);
    assert_eq!(block_on(stores[0].clear()).unwrap(), 1_200);
    assert_eq!(keys(&redis).len(), 2_401);
    assert_eq!(stores.each_ref().map(|store| count(store, 7).unwrap()), [1, 2, 2]);
    assert!(with("{app}").unwrap_err().to_string().contains("brace"));
}
