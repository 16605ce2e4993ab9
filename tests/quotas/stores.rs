//! The stores that each test runs on.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::executor::block_on;
use throttlex::SqliteStore;
use throttlex::cas::CasStore;
use throttlex::redis::RedisStore;
use throttlex::store::{Amendment, Charges, Few, Receipt, Ticket, Verdict};
use throttlex::{
    IntoTerms, Limiter, LimiterBuilder, Limits, ManualClock, MemoryStore, PolicyLimiter, Store, StoreError,
    async_trait, testkit,
};
use throttlex_test_support::{Cluster, Redis};

use crate::map::Map;

pub const LONG_TIMEOUT: Duration = Duration::from_secs(30);

/// A store, and the clock that it decides by.
pub struct Fixture {
    pub clock: ManualClock,
    store: Arc<dyn Store>,
}

/// Runs `test` in memory, through the adapter, and on Redis.
pub fn on_every_store(test: impl Fn(&Fixture)) {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let stores: [(_, Arc<dyn Store>); 3] = [
        ("memory", Arc::new(MemoryStore::new().clock(clock.clone()))),
        ("the adapter", Arc::new(CasStore::new(Map::default()).clock(clock.clone()))),
        ("Redis", Arc::new(on_redis(&redis.url(), clock.clone()))),
    ];
    for (name, store) in stores {
        println!("on {name}");
        clock.set(time("2026-03-10T12:00:00Z"));
        test(&Fixture { clock: clock.clone(), store });
    }
}

pub fn time(text: &str) -> SystemTime {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

impl Fixture {
    /// Each has state of its own.
    pub fn builder(&self, limits: impl IntoTerms) -> LimiterBuilder {
        let builder = Limiter::builder(limits).name(Ticket::random().0.to_string()).store(self.store.clone());
        builder.clock(self.clock.clone()).store_timeout(LONG_TIMEOUT).nodes(1)
    }

    pub fn limiter(&self, limits: impl IntoTerms) -> Limiter {
        self.builder(limits).build().unwrap()
    }

    pub fn policy(&self, text: &str) -> PolicyLimiter {
        let builder = PolicyLimiter::builder(text.parse().unwrap()).name(Ticket::random().0.to_string());
        builder
            .store(self.store.clone())
            .clock(self.clock.clone())
            .store_timeout(LONG_TIMEOUT)
            .nodes(1)
            .build()
            .unwrap()
    }
}

fn on_redis(url: &str, clock: ManualClock) -> RedisStore {
    block_on(RedisStore::builder(url).clock(clock).connect()).unwrap()
}

/// A store that has only what a store must have.
struct Minimal(MemoryStore);

#[async_trait]
impl Store for Minimal {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        self.0.decide(charges).await
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        self.0.amend(amendment).await
    }
}

async fn passes_the_kit<S: Store>(open: impl Fn(ManualClock) -> S) {
    testkit::check_calendars(async |clock| open(clock)).await;
    testkit::check_listing(async |clock| open(clock)).await;
}

#[test]
fn every_store_passes_the_kit() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    block_on(passes_the_kit(|clock| MemoryStore::new().clock(clock)));
    block_on(passes_the_kit(|clock| CasStore::new(Map::default()).clock(clock)));
    let folder = tempfile::tempdir().unwrap();
    block_on(passes_the_kit(|clock| {
        SqliteStore::open(folder.path().join("limits.db")).unwrap().clock(clock)
    }));
    for url in [redis.url(), cluster.url()] {
        block_on(passes_the_kit(|clock| RedisStore::builder(&url).clock(clock).lazy().unwrap()));
    }
}

#[test]
#[should_panic = "the store (left) is wrong"]
fn the_kit_catches_a_store_that_drops_the_calendar() {
    struct Forgetful(MemoryStore);

    #[async_trait]
    impl Store for Forgetful {
        async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
            let mut charges = charges.clone();
            let quota = &mut charges.parts[0].charges[0].quota;
            *quota = quota.limit().quota().unwrap();
            self.0.decide(&charges).await
        }

        async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
            self.0.amend(amendment).await
        }

        fn has_calendars(&self) -> bool {
            true
        }
    }
    block_on(testkit::check_calendars(async |clock| Forgetful(MemoryStore::new().clock(clock))));
}

#[test]
fn a_minimal_store_has_usage_and_partial_grants_and_says_what_it_lacks() {
    let build =
        |limits| Limiter::builder(limits).name("old").store(Minimal(MemoryStore::new())).nodes(1).build();
    let limiter = build("10/day").unwrap();
    limiter.check("k").cost(3).blocking().unwrap();
    assert_eq!(limiter.check("k").cost_up_to(9).blocking().unwrap().granted(), 7);
    assert_eq!(block_on(limiter.usage("k")).unwrap().limits()[0].used(), 10);
    assert_eq!(block_on(limiter.top(1)).unwrap_err().to_string(), "the store cannot list its keys");

    let zoned = r#"10/day fixed in "Asia/Tokyo""#;
    assert!(build(zoned).unwrap_err().to_string().contains("the store has no windows with a time zone"));
    assert!(limiter.set_limits(zoned).is_err());
    let denied = limiter.check("k").limits(&zoned.parse::<Limits>().unwrap()).blocking().unwrap_err();
    assert_eq!((denied.reason(), denied.degraded()), (throttlex::Reason::StoreUnavailable, true));
    let policy = PolicyLimiter::builder(format!("rule a {{ limit {zoned} }}").parse().unwrap());
    assert!(policy.name("old").store(Minimal(MemoryStore::new())).build().is_err());
}
