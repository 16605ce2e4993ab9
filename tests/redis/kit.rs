//! The store kit. Redis reclaims keys in real time, which `format.rs` tests.

use futures::executor::block_on;
use throttlex::redis::RedisStore;
use throttlex::testkit::{Kit, Property};
use throttlex_test_support::{Cluster, Redis};

use crate::calls::assert_every_key_expires;

fn passes_the_kit(url: &str) {
    let open = |clock| async move { RedisStore::builder(url).clock(clock).connect().await.unwrap() };
    block_on(Kit::new().skip(Property::Reclaiming).check(open));
}

#[test]
fn one_server_passes_the_kit() {
    let redis = Redis::start();
    passes_the_kit(&redis.url());
    assert_every_key_expires(&[redis]);
}

#[test]
fn a_cluster_passes_the_kit() {
    let cluster = Cluster::start();
    passes_the_kit(&cluster.url());
    assert_every_key_expires(&cluster.nodes);
}
