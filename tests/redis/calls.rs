//! Calls of a store, written briefly.

use std::time::Duration;

use futures::executor::block_on;
use throttlex::redis::RedisStore;
use throttlex::store::{Action, Amendment, Charge, Charges, Mode, Part, Scope};
use throttlex::{Key, Limit, Limiter, OnFailure, Store, StoreError};
use throttlex_test_support::Redis;

/// Longer than any healthy server takes, however loaded the machine.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(60);
pub const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub fn connect(url: &str) -> RedisStore {
    block_on(RedisStore::connect(url)).unwrap()
}

/// A limiter that admits nothing that Redis has not, and has no heartbeat.
pub fn limiter(limits: &str, store: &RedisStore) -> Limiter {
    let builder = Limiter::builder(limits).name("test").store(store.clone()).store_timeout(LONG_TIMEOUT);
    builder.on_failure(OnFailure::Deny).nodes(1).build().unwrap()
}

pub fn part(rule: &str, key: impl Key, limit: Limit, cost: u64) -> Part {
    let charges = [Charge::new(limit.quota().unwrap(), cost)].into_iter().collect();
    Part { scope: Scope::new("test".into(), rule.into()), key: key.to_key_bytes(), ban: None, charges }
}

pub fn charges(mode: Mode, parts: impl IntoIterator<Item = Part>) -> Charges {
    Charges { mode, parts: parts.into_iter().collect(), timeout: LONG_TIMEOUT }
}

pub fn amendment(part: &Part, action: Action) -> Amendment {
    Amendment { scope: part.scope, key: part.key, action, timeout: LONG_TIMEOUT }
}

/// One unit of a million a year, which counts what has been charged to a key.
pub fn unit(key: impl Key) -> Part {
    part("units", key, Limit::sliding(1_000_000, YEAR), 1)
}

/// Charges a [`unit`], and returns how many the key has been charged.
pub async fn count_within(store: &RedisStore, key: impl Key, timeout: Duration) -> Result<u64, StoreError> {
    let verdict = store
        .decide(&Charges { timeout, ..charges(Mode::Check, [unit(key)]) })
        .await
        .map_err(|error| error.inner().clone())?;
    Ok(1_000_000 - verdict[0].outcomes[0].standing.remaining)
}

pub fn count(store: &RedisStore, key: impl Key) -> Result<u64, StoreError> {
    block_on(count_within(store, key, LONG_TIMEOUT))
}

pub fn keys(redis: &Redis) -> Vec<String> {
    let mut keys: Vec<String> = redis.run(&["KEYS", "*"]);
    keys.sort();
    keys
}

#[track_caller]
pub fn assert_every_key_expires(servers: &[Redis]) {
    let keys: Vec<_> =
        servers.iter().flat_map(|redis| keys(redis).into_iter().map(move |key| (redis, key))).collect();
    assert!(!keys.is_empty());
    for (redis, key) in keys {
        assert_ne!(redis.run::<i64>(&["PTTL", &key]), -1, "{key} has no TTL");
    }
}

#[track_caller]
pub fn assert_fails(result: Result<u64, StoreError>, cause: &str) {
    assert!(
        matches!(&result, Err(error @ (StoreError::Failed(_) | StoreError::Refused(_))) if error.to_string().contains(cause)),
        "{result:?}"
    );
}
