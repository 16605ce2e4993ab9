//! The byte budget, and memory that comes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use throttlex::{Event, Limiter, ManualClock, MemoryStore, Reason};

use crate::SECOND;

const BUDGET: usize = 1 << 20;

fn on(store: &MemoryStore, clock: &ManualClock, limits: &str) -> throttlex::LimiterBuilder {
    Limiter::builder(limits).name("test").store(store.clone()).clock(clock.clone())
}

#[test]
fn a_flood_stays_in_the_budget_and_frees_no_abuser() {
    for limits in ["10/day bucket", "10/day sliding", "10/day fixed, 1 concurrent"] {
        let (store, clock) = (MemoryStore::with_budget(BUDGET), ManualClock::new());
        let evictions = Arc::new(AtomicU64::new(0));
        let counted = evictions.clone();
        let builder = on(&store, &clock, limits).on_event(move |event| {
            if let Event::Evicted { keys } = event {
                counted.fetch_add(*keys, Relaxed);
            }
        });
        let limiter = builder.build().unwrap();
        let heap = allocation_counter::measure(|| {
            limiter.check("exhausted").cost(10).blocking().unwrap();
            smol::block_on(limiter.block("blocked", 60 * SECOND)).unwrap();
            let _permit = limiter.acquire("holding").blocking().unwrap();
            for key in 0..60_000 {
                limiter.check(key).blocking().unwrap();
            }
            assert_eq!(limiter.check("exhausted").blocking().unwrap_err().reason(), Reason::Limited);
            assert_eq!(limiter.check("blocked").blocking().unwrap_err().reason(), Reason::Banned);
            assert_eq!(limiter.check("holding").blocking().is_err(), limits.contains("concurrent"));
        });
        assert!(heap.bytes_max <= BUDGET as u64, "{limits}: {heap:?}");
        assert!(store.stats().evictions > 30_000);
        assert_eq!(evictions.load(Relaxed), store.stats().evictions);
    }
}

#[test]
fn exhausted_keys_past_the_budget_stay_exhausted_until_their_period_ends() {
    for limits in ["1/min sliding", "1/min fixed", "1/min bucket", "1/min leaky"] {
        let (store, clock) = (MemoryStore::with_budget(BUDGET), ManualClock::new());
        let limiter = on(&store, &clock, limits).build().unwrap();
        let refused = (0..).find_map(|key| Some((key, limiter.check(key).blocking().err()?))).unwrap();
        assert_eq!((refused.1.reason(), refused.1.degraded()), (Reason::Limited, true));
        assert!(store.stats().evictions > 0);
        assert!(
            (0..refused.0).all(|key| limiter.check(key).blocking().unwrap_err().reason() == Reason::Limited)
        );
        clock.advance(60 * SECOND);
        assert!(!limiter.check(refused.0).blocking().unwrap().degraded(), "{limits}");
    }
}

#[test]
fn spent_keys_are_reclaimed_once_traffic_moves_on() {
    for limits in ["10/s bucket", "10/s sliding", "10/s fixed, 20/2s"] {
        let (store, clock) = (MemoryStore::new(), ManualClock::new());
        let limiter = on(&store, &clock, limits).build().unwrap();
        let heap = allocation_counter::measure(|| {
            (0..30_000).for_each(|key| assert!(limiter.check(key).blocking().is_ok()));
            for _ in 0..500 {
                clock.advance(SECOND / 5);
                limiter.check("the only one").blocking().unwrap();
            }
        });
        assert_eq!(store.stats().keys, 1, "{limits}");
        assert!(heap.bytes_max > 1_000_000 && heap.bytes_current < 10_000, "{limits}: {heap:?}");
    }
}

#[test]
fn logs_that_outlive_most_others_keep_their_admissions_and_not_the_memory() {
    let (store, clock) = (MemoryStore::with_budget(16 * BUDGET), ManualClock::new());
    let (brief, lasting) =
        (on(&store, &clock, "50/s").build().unwrap(), on(&store, &clock, "50/hour").build().unwrap());
    let admissions = |key: u64| 2 + key % 40;
    for round in 0..42 {
        clock.advance(SECOND / 1_000);
        (0..300)
            .filter(|key| round < admissions(*key))
            .for_each(|key| assert!(lasting.check(key).blocking().is_ok()));
        (0..if round < 2 { 15_000 } else { 0 }).for_each(|key| assert!(brief.check(key).blocking().is_ok()));
    }
    let full = store.stats().bytes;
    for _ in 0..500 {
        clock.advance(SECOND / 5);
        drop(brief.check("the only one").blocking());
    }
    assert!(store.stats().bytes < full / 4, "{store:?}, and {full} bytes before");
    for key in 0..300 {
        assert_eq!(lasting.check(key).blocking().unwrap().remaining(), 49 - admissions(key), "{key}");
    }
}

#[test]
fn a_store_for_replays_forgets_spent_keys_before_it_grows() {
    let (store, clock) = (MemoryStore::for_replay(), ManualClock::new());
    let limiter = on(&store, &clock, "1/s").build().unwrap();
    for key in 0..50_000 {
        limiter.check(key).blocking().unwrap();
        clock.advance(SECOND / 100);
    }
    assert!((100..2_000).contains(&store.stats().keys), "{store:?}");
    assert_eq!(store.stats().evictions, 0);
}

#[test]
fn a_hook_that_panics_at_an_eviction_leaks_no_slot() {
    let store = MemoryStore::with_budget(64 << 10);
    let limiter = on(&store, &ManualClock::new(), "100/h bucket, 1 concurrent")
        .on_event(|event| assert!(!matches!(event, Event::Evicted { .. }), "the hook's own fault"))
        .build()
        .unwrap();
    let evicts = |key: &u64| limiter.acquire(key).blocking().is_ok() && store.stats().evictions > 0;
    let key = (0..10_000).find(evicts).unwrap();
    assert!(limiter.acquire(key).blocking().is_ok());
}
