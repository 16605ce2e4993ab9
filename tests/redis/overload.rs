//! What a limiter does and leaves undone while Redis is slow or it has too much to send.

use futures::FutureExt;
use futures::executor::block_on;
use throttlex::redis::RedisStore;
use throttlex::store::{Action, Amendment, Charges, Few, Receipt, Verdict};
use throttlex::{Limiter, OnFailure, Policy, PolicyLimiter, Reason, Request, Store, StoreError, async_trait};
use throttlex_test_support::{Redis, wait_until};

use crate::calls::{LONG_TIMEOUT, amendment, connect, count_within, keys, limiter, unit};

#[test]
fn a_caller_does_not_wait_for_a_shadow_rule() {
    let (redis, slow) = (Redis::start(), Redis::start());
    let policy = "rule real { limit 5/day }\nrule trial { limit 1/day; shadow; store slow }";
    let builder = PolicyLimiter::builder(policy.parse::<Policy>().unwrap()).name("shop").nodes(1);
    let builder = builder.store(connect(&redis.url())).named_store("slow", connect(&slow.url()));
    let limiter = builder.store_timeout(100 * LONG_TIMEOUT).build().unwrap();
    slow.freeze();
    let request = Request::new();
    let mut check = Box::pin(limiter.check(&request));
    wait_until("it is admitted", || (&mut check).now_or_never().is_some_and(|result| result.is_ok()));
    slow.thaw();
    block_on(limiter.shutdown());
    assert!(keys(&slow).iter().any(|key| key.contains(":trial:")));
}

#[test]
fn an_acquire_that_is_shed_queues_no_release() {
    let redis = Redis::start();
    redis.freeze();
    let store = RedisStore::builder(redis.url()).max_queue(3).lazy().unwrap();
    let mut queued: Vec<_> = (0..3).map(|_| count_within(&store, "k", LONG_TIMEOUT).boxed()).collect();
    assert!(queued.iter_mut().all(|call| call.now_or_never().is_none()));
    let limiter = limiter("1 concurrent", &store);
    for _ in 0..100 {
        assert_eq!(limiter.acquire("k").blocking().unwrap_err().reason(), Reason::QueueFull);
    }
    let release = || store.amend(&amendment(&unit("k"), Action::Unblock)).now_or_never();
    assert_eq!(
        std::iter::repeat_with(release).take_while(Option::is_none).count(),
        3,
        "their room is all free"
    );
}

#[test]
fn a_call_that_was_given_up_in_flight_is_denied_and_its_slot_is_freed() {
    /// Gives up on each decision once Redis has applied it.
    struct Overloaded(RedisStore);

    #[async_trait]
    impl Store for Overloaded {
        async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
            assert!(self.0.decide(charges).await.unwrap()[0].admits());
            Err(StoreError::Backlog)
        }

        async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
            self.0.amend(amendment).await
        }
    }

    let redis = Redis::start();
    let builder = Limiter::builder("1 concurrent").name("test").store(Overloaded(connect(&redis.url())));
    let limiter = builder.store_timeout(LONG_TIMEOUT).on_failure(OnFailure::Allow).nodes(1).build().unwrap();
    // The second would not be admitted by Redis if the first had kept its slot.
    for _ in 0..2 {
        assert_eq!(limiter.acquire("k").blocking().unwrap_err().reason(), Reason::QueueFull);
    }
}
