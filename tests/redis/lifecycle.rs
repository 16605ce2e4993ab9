//! The store's thread, and who may call it.

use futures::FutureExt;
use throttlex::Store;
use throttlex::redis::RedisStore;
use throttlex::store::Action;
use throttlex_test_support::{Redis, wait_until};

use crate::calls::{amendment, connect, keys, limiter, unit};

#[test]
fn it_outlives_its_runtime_and_serves_any_other() {
    let redis = Redis::start();
    let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
    let limiter = limiter("10/day", &runtime().block_on(RedisStore::connect(redis.url())).unwrap());
    assert_eq!(runtime().block_on(limiter.check("k")).unwrap().remaining(), 9);
    assert_eq!(smol::block_on(limiter.check("k")).unwrap().remaining(), 8);
    assert_eq!(limiter.check("k").blocking().unwrap().remaining(), 7);
}

#[test]
fn the_last_handle_delivers_amendments_and_then_disconnects() {
    let redis = Redis::start();
    let store = connect(&redis.url());
    let clone = store.clone();
    drop(store);
    for key in 0..1_000 {
        clone.amend(&amendment(&unit(key), Action::Block(600_000_000))).now_or_never();
    }
    drop(clone);
    wait_until("only the test is connected", || redis.info("connected_clients") == Some(1));
    assert_eq!(keys(&redis).len(), 1_000);
}
