//! Breakers and adaptive counts over Redis, where each process presents its own count.

use throttlex::Reason::{BreakerOpen, Limited};
use throttlex::redis::RedisStore;
use throttlex::{Limiter, OnFailure};
use throttlex_test_support::Redis;

use crate::rig::{Rig, secs};

fn process(redis: &Redis, terms: &str) -> Rig {
    let builder = Limiter::builder(terms).name("vendor").store(RedisStore::lazy(redis.url()).unwrap());
    Rig::of(builder.store_timeout(secs(60)).on_failure(OnFailure::Deny))
}

#[test]
fn processes_share_usage_and_each_presents_its_own_count() {
    let redis = Redis::start();
    let [troubled, other] = [(); 2].map(|()| process(&redis, "100/hour adaptive 60..500"));
    troubled.fail("a", 10);
    assert_eq!((troubled.count("a"), other.count("a")), (60, 100));
    let admitted = |rig: &Rig| (0..100).filter(|_| rig.limiter.acquire("a").blocking().is_ok()).count();
    assert_eq!((admitted(&troubled), admitted(&other)), (50, 40));
}

#[test]
fn a_cost_above_the_count_is_not_never() {
    let redis = Redis::start();
    for algorithm in ["sliding", "bucket", "leaky"] {
        let rig = process(&redis, &format!("100/hour {algorithm} adaptive 20..500"));
        let acquire = || rig.limiter.acquire(algorithm).cost(300).blocking();
        acquire().unwrap().succeed();
        assert_eq!(acquire().unwrap_err().reason(), Limited);
    }
}

#[test]
fn a_breaker_is_its_own_process_s_and_charges_nothing() {
    let redis = Redis::start();
    let [troubled, other] = [(); 2].map(|()| process(&redis, "10/hour; breaker 100% of 2"));
    troubled.fail("a", 2);
    assert_eq!(troubled.denial("a"), (BreakerOpen, Some(secs(30))));
    assert_eq!(other.acquire("a").remaining(), 7);
}
