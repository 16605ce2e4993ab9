//! Limiters on the adapter.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use throttlex::cas::CasStore;
use throttlex::{Limiter, ManualClock, Policy, PolicyLimiter, Reason, Request};

use crate::map::Map;

const LONG_TIMEOUT: Duration = Duration::from_secs(60);

fn store(runtime: tokio::runtime::Handle) -> (Arc<Map>, CasStore) {
    let backend = Arc::new(Map { needs_tokio: true, ..Map::default() });
    let store = CasStore::new(backend.clone()).clock(ManualClock::new());
    (backend, store.spawner(move |task| drop(runtime.spawn(task))))
}

fn limiter(limits: &str, store: CasStore) -> Limiter {
    Limiter::builder(limits).name("shop").store(store).store_timeout(LONG_TIMEOUT).build().unwrap()
}

#[test]
fn a_back_end_on_tokio_serves_other_executors_until_its_runtime_ends() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let limiter = limiter("3/min; on failure deny", store(runtime.handle().clone()).1);
    assert_eq!(smol::block_on(async { limiter.check("alice").await }).unwrap().remaining(), 2);
    assert_eq!(limiter.check("alice").blocking().unwrap().remaining(), 1);
    drop(runtime);
    assert_eq!(limiter.check("alice").blocking().unwrap_err().reason(), Reason::StoreUnavailable);
}

#[tokio::test]
async fn permits_settle_refund_and_release() {
    let limiter = limiter("100/min, 1 concurrent", store(tokio::runtime::Handle::current()).1);
    let permit = limiter.acquire("org").cost(80).await.unwrap();
    assert_eq!(limiter.check("org").await.unwrap_err().reason(), Reason::Busy);
    permit.settle(30).await;
    drop(permit);
    limiter.acquire("org").cost(70).await.unwrap().refund().await;
    assert_eq!(limiter.check("org").cost(71).await.unwrap_err().reason(), Reason::Limited);
    assert!(limiter.check("org").cost(70).await.is_ok());
}

#[tokio::test]
async fn bans_start_and_lift() {
    let limiter = limiter("1/min; ban 1h", store(tokio::runtime::Handle::current()).1);
    limiter.check("eve").await.unwrap();
    let denied = limiter.check("eve").await.unwrap_err();
    assert_eq!((denied.reason(), denied.retry_after()), (Reason::Banned, Some(Duration::from_secs(3_600))));
    limiter.reset("eve").await.unwrap();
    assert!(limiter.check("eve").await.is_ok());
}

#[tokio::test]
async fn a_denial_by_one_rule_undoes_the_others() {
    let policy: Policy = "rule all { limit 3/min }\nrule each { per user; limit 1/min }".parse().unwrap();
    let limiter =
        PolicyLimiter::builder(policy).name("shop").store(store(tokio::runtime::Handle::current()).1);
    let (limiter, mut admitted) = (limiter.store_timeout(LONG_TIMEOUT).build().unwrap(), Vec::new());
    for user in ["a", "a", "a", "b", "c", "d"] {
        admitted.push(limiter.check(&Request::new().with("user", user)).await.is_ok());
    }
    assert_eq!(admitted, [true, false, false, true, true, false]);
}

#[tokio::test]
async fn contention_is_no_way_round_the_limit() {
    let (backend, store) = store(tokio::runtime::Handle::current());
    backend.loses_every_swap.store(true, Relaxed);
    let limiter = limiter("1/min; on failure allow", store.attempts(3));
    for _ in 0..30 {
        let denied = limiter.check("alice").await.unwrap_err();
        assert_eq!((denied.reason(), denied.degraded()), (Reason::QueueFull, false));
    }
}

#[tokio::test]
async fn a_damaged_value_degrades_its_own_key_alone() {
    let (backend, store) = store(tokio::runtime::Handle::current());
    let limiter = limiter("9/min; on failure deny", store);
    limiter.check("alice").await.unwrap();
    backend.values.lock().values_mut().for_each(|value| value.truncate(12));
    for _ in 0..30 {
        assert_eq!(limiter.check("alice").await.unwrap_err().reason(), Reason::StoreUnavailable);
    }
    assert!(!limiter.check("bob").await.unwrap().degraded());
}
