//! What breakers and adaptive counts keep, and for how long.

use throttlex::BreakerState::{Closed, Open};
use throttlex::Reason::{BreakerOpen, StoreUnavailable};
use throttlex::{Limiter, MemoryStore};

use crate::rig::{Rig, secs};

const BUDGET: usize = 256 << 10;

fn small(terms: &str) -> Rig {
    Rig::of(Limiter::builder(terms).memory_budget(BUDGET))
}

fn keys(rig: &Rig) -> usize {
    rig.limiter.health_by_key().len()
}

fn keep_busy(rig: &Rig) {
    (0..5_000).for_each(|_| rig.acquire("busy").succeed());
}

#[test]
fn checks_and_peeks_keep_nothing() {
    let rig = Rig::new("100/s adaptive 20..500; breaker 50% of 20");
    rig.limiter.check("a").blocking().unwrap();
    rig.limiter.peek("b").blocking().unwrap();
    assert_eq!((rig.state("c"), keys(&rig)), (Closed, 0));
}

#[test]
fn idle_keys_are_reclaimed_by_the_use_of_others() {
    let rig = Rig::new("unlimited; breaker 100% of 1, open 2h");
    (0..1_000).for_each(|key| rig.acquire(&key.to_string()).succeed());
    rig.fail("broken", 1);
    let held = rig.acquire("held");
    rig.clock.advance(secs(599));
    keep_busy(&rig);
    assert_eq!(keys(&rig), 1_003);

    rig.clock.advance(secs(6_600));
    keep_busy(&rig);
    assert_eq!((keys(&rig), rig.state("broken")), (3, Open));

    rig.clock.advance(secs(3_601));
    keep_busy(&rig);
    assert_eq!((keys(&rig), rig.state("broken")), (2, Closed));
    held.fail();
    assert_eq!(rig.state("held"), Open);
}

#[test]
fn a_flood_of_keys_stays_in_the_budget_and_wipes_out_no_trouble() {
    let builder = Limiter::builder("1000/s adaptive 900..2000; breaker 100% of 8").memory_budget(BUDGET);
    let rig = Rig::of(builder.name("flood").store(MemoryStore::new()));
    rig.fail("open", 8);
    rig.fail("failing", 7);
    (0..20_000).for_each(|key| rig.acquire(&key.to_string()).succeed());
    assert!((100..BUDGET / 500).contains(&keys(&rig)), "{}", keys(&rig));
    assert_eq!(rig.denial("open").0, BreakerOpen);
    assert_eq!(rig.count("failing"), 900);
    rig.fail("failing", 1);
    assert_eq!(rig.state("failing"), Open);
}

#[test]
fn a_budget_full_of_open_breakers_denies_new_keys_until_they_are_idle() {
    let rig = small("unlimited; breaker 100% of 1");
    let mut opened = 0;
    for key in 0..20_000 {
        match rig.limiter.acquire(key).blocking() {
            Ok(permit) => {
                permit.fail();
                opened += 1;
            }
            Err(denied) => assert_eq!(denied.reason(), StoreUnavailable),
        }
    }
    let open = rig.limiter.health_by_key().iter().filter(|health| health.breaker() == Some(Open)).count();
    assert!(open == opened && open < BUDGET / 200, "{open} of {opened}");
    rig.clock.advance(secs(3_630));
    rig.acquire("new").succeed();
}

#[test]
fn a_key_whose_own_limits_keep_changing_keeps_few_counts() {
    let rig = Rig::new("unlimited");
    for count in 100..200 {
        let limits = format!("{count}/s adaptive 1..1000").parse().unwrap();
        rig.limiter.acquire("a").limits(&limits).blocking().unwrap().succeed();
    }
    assert_eq!(rig.limiter.health_by_key()[0].counts().len(), 8);
}
