//! Building a limiter, and mistakes in that.

use std::time::Duration;

use throttlex::{BreakerSettings, Limit, Limiter, MemoryStore};

use crate::SECOND;

#[test]
fn typed_limits_and_text_are_the_same() {
    let typed = Limiter::new([Limit::bucket(10, SECOND).burst(20), Limit::concurrent(4)]).unwrap();
    assert_eq!(typed.limits(), Limiter::new("10/s burst 20, 4 concurrent").unwrap().limits());
}

#[test]
fn limiters_on_one_store_share_by_name() {
    let store = MemoryStore::new();
    let named = |name| Limiter::builder("10/366d bucket").name(name).store(store.clone()).build().unwrap();
    let (first, second, other) = (named("api"), named("api"), named("other"));
    let turns = [&first, &first, &second, &first, &first, &other, &second];
    assert_eq!(turns.map(|limiter| limiter.check(()).blocking().unwrap().remaining()), [9, 8, 7, 6, 5, 9, 4]);
}

#[test]
fn each_mistake_names_its_cause() {
    let builder = || Limiter::builder("10/s");
    let mistakes = [
        (Limiter::builder("10/s slidng"), "sliding"),
        (Limiter::builder(Limit::sliding(1, Duration::ZERO)), "the period is zero"),
        (Limiter::builder([Limit::sliding(1, SECOND), Limit::sliding(2, SECOND)]), "the same limit twice"),
        (builder().store(MemoryStore::new()), "needs a name"),
        (builder().name(""), "name is empty"),
        (builder().ban(Duration::ZERO), "the ban is zero"),
        (builder().ban(SECOND).lease(SECOND), "cannot be leased"),
        (Limiter::builder("4 concurrent").lease(SECOND), "cannot be leased"),
        (builder().breaker(BreakerSettings::new(0, 10)), "from 1% to 100%"),
        (builder().store_timeout(Duration::ZERO), "timeout is zero"),
        (builder().nodes(0), "nodes is zero"),
        (builder().memory_budget(256), "64 KiB"),
    ];
    for (builder, cause) in mistakes {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn limits_that_are_refused_leave_the_old_ones() {
    let limiter = Limiter::new("10/s; ban 1h").unwrap();
    assert!(limiter.set_limits("ten a second").is_err());
    assert!(limiter.set_limits("20/s; ban 2h").unwrap_err().to_string().contains("only the limits"));
    assert_eq!(limiter.limits().to_string(), "10/s sliding");
    limiter.set_limits("20/s; ban 1h").unwrap();
    assert_eq!(limiter.limits().to_string(), "20/s sliding");
}
