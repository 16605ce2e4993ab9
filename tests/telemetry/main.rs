//! Metrics as Prometheus shows them, and `tracing` events. Each test has a limiter name of its own.

use std::fmt::Debug;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use throttlex::redis::RedisStore;
use throttlex::{Limiter, ManualClock, PolicyLimiter, Request, throttle};
use throttlex_test_support::{Redis, wait_until};
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

const SECRET: &str = "hunter2";

/// The process's recorder, and a limiter that was in use before that was installed.
static INSTALLED: LazyLock<(PrometheusHandle, Limiter)> = LazyLock::new(|| {
    let early = Limiter::builder("9/h; breaker 100% of 1, open 1h").name("early").build().unwrap();
    early.check("alice").blocking().unwrap();
    early.acquire("vendor").blocking().unwrap().fail();
    (PrometheusBuilder::new().install_recorder().unwrap(), early)
});

/// The value of `throttlex_NAME{limiter="LIMITER",LABELS}`.
fn value(name: &str, limiter: &str, labels: &str) -> Option<f64> {
    let comma = if labels.is_empty() { "" } else { "," };
    let (series, page) =
        (format!("throttlex_{name}{{limiter=\"{limiter}\"{comma}{labels}}} "), INSTALLED.0.render());
    assert!(!page.contains(SECRET), "{page}");
    page.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
}

fn named(name: &str, limits: &str) -> throttlex::LimiterBuilder {
    LazyLock::force(&INSTALLED);
    Limiter::builder(limits).name(name)
}

fn with_policy(name: &str, text: &str) -> PolicyLimiter {
    LazyLock::force(&INSTALLED);
    PolicyLimiter::builder(text.parse().unwrap()).name(name).clock(ManualClock::new()).build().unwrap()
}

#[test]
fn a_recorder_that_is_installed_late_gets_counters_and_gauges() {
    INSTALLED.1.check("alice").blocking().unwrap();
    assert_eq!(value("decisions_total", "early", r#"rule="early",outcome="allowed""#), Some(1.0));
    wait_until("the gauges come", || {
        (value("keys", "early", ""), value("breakers_open", "early", r#"rule="early""#))
            == (Some(2.0), Some(1.0))
    });
    assert!(value("memory_bytes", "early", "") > Some(0.0));
    assert!(INSTALLED.0.render().contains("# HELP throttlex_decisions_total Requests allowed"));
}

#[test]
fn decisions_are_counted_by_rule_and_outcome_on_every_thread() {
    let text =
        "deny when has banned\nrule api { per user; limit 30/min }\nrule trial { limit 10/min; shadow }";
    let (limiter, request) = (with_policy("shop", text), Request::new().with("user", SECRET));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| drop(limiter.check(&request).blocking())));
        }
    });
    limiter.peek(&request).blocking().unwrap_err();
    limiter.check(&Request::new().with("banned", 1)).blocking().unwrap_err();
    drop(limiter.acquire(&Request::new()).blocking().unwrap());
    for (name, labels, count) in [
        ("decisions_total", r#"rule="api",outcome="allowed""#, 31.0),
        ("decisions_total", r#"rule="api",outcome="limited""#, 70.0),
        ("decisions_total", r#"rule="",outcome="forbidden""#, 1.0),
        ("shadow_denials_total", r#"rule="trial",reason="limited""#, 21.0),
        ("missing_attributes_total", r#"rule="api",attribute="user""#, 1.0),
    ] {
        assert_eq!(value(name, "shop", labels), Some(count), "{name} {labels}");
    }
}

#[test]
fn decisions_carry_the_tier_of_the_deciding_rule() {
    let text = "tier pro when plan == \"pro\"\nrule api { per user; limit 1/min; tier pro: 2/min }";
    let limiter = with_policy("tiered", text);
    let request = |plan| Request::new().with("user", plan).with("plan", plan);
    for plan in ["free", "pro", "pro", "pro"] {
        drop(limiter.check(&request(plan)).blocking());
    }
    limiter.check(&request("pro")).wait_at_most(std::time::Duration::ZERO).blocking().unwrap_err();
    for (labels, count) in [
        (r#"rule="api",outcome="allowed""#, 1.0),
        (r#"rule="api",outcome="allowed",tier="pro""#, 2.0),
        (r#"rule="api",outcome="limited",tier="pro""#, 2.0),
    ] {
        assert_eq!(value("decisions_total", "tiered", labels), Some(count), "{labels}");
    }
}

#[test]
fn functions_of_one_name_have_a_series_each() {
    struct Shop;
    impl Shop {
        #[throttle("9/h")]
        async fn fetch() {}
    }
    #[throttle("9/h")]
    fn fetch() {}

    LazyLock::force(&INSTALLED);
    smol::block_on(Shop::fetch());
    (0..2).for_each(|_| fetch());
    for (function, count) in [("Shop::fetch", 1.0), ("fetch", 2.0)] {
        let limiter = format!("telemetry::functions_of_one_name_have_a_series_each::{function}");
        assert_eq!(value("decisions_total", &limiter, r#"rule="fetch",outcome="allowed""#), Some(count));
    }
}

#[test]
fn reloads_are_counted() {
    let limiter = with_policy("reloaded", "rule a { limit 1/s }");
    limiter.reload("rule a { limit 2/s }".parse().unwrap()).unwrap();
    limiter.reload("rule a { limit 2/s; store none }".parse().unwrap()).unwrap_err();
    for outcome in [r#"outcome="ok""#, r#"outcome="failed""#] {
        assert_eq!(value("reloads_total", "reloaded", outcome), Some(1.0));
    }
}

#[test]
fn a_store_shows_its_latency_errors_and_breaker() {
    let mut redis = Redis::start();
    let limiter = named("stored", "1000/h").store(RedisStore::lazy(redis.url()).unwrap()).nodes(1);
    let limiter = limiter.store_timeout(Duration::from_secs(60)).build().unwrap();
    let is_degraded =
        || limiter.check(SECRET).blocking().map_or_else(|no| no.degraded(), |yes| yes.degraded());
    let of_store = |name: &str, more: &str| value(name, "stored", &format!(r#"store="default"{more}"#));
    assert!(!is_degraded() && !is_degraded());
    assert_eq!(of_store("store_duration_seconds_count", ""), Some(2.0));
    assert!(of_store("store_duration_seconds_sum", "") > Some(0.0));

    redis.kill();
    assert!((0..12).all(|_| is_degraded()));
    assert_eq!(value("degraded_decisions_total", "stored", r#"rule="stored""#), Some(12.0));
    assert!(of_store("store_errors_total", r#",kind="failed""#) >= Some(8.0));
    assert!(of_store("store_breaker_changes_total", r#",state="open""#) >= Some(1.0));
    wait_until("it shows as open", || of_store("store_breakers_open", "") == Some(1.0));

    redis.restart();
    wait_until("it shows as closed", || !is_degraded() && of_store("store_breakers_open", "") == Some(0.0));
}

#[test]
fn breakers_and_adaptive_counts_are_shown_without_their_keys() {
    let clock = ManualClock::new();
    let limiter = named("guarded", "9/s; breaker 100% of 1, open 5s").clock(clock.clone()).build().unwrap();
    let open = || value("breakers_open", "guarded", r#"rule="guarded""#);
    [SECRET, "other"].iter().for_each(|key| limiter.acquire(key).blocking().unwrap().fail());
    wait_until("both are open", || open() == Some(2.0));
    clock.advance(Duration::from_secs(5));
    limiter.acquire(SECRET).blocking().unwrap().succeed();
    wait_until("one is open", || open() == Some(1.0));
    assert_eq!(value("breaker_changes_total", "guarded", r#"rule="guarded",state="open""#), Some(2.0));

    let limiter = named("adapted", "100/s adaptive 10..200").clock(clock.clone()).build().unwrap();
    for _ in 0..200 {
        limiter.acquire(SECRET).blocking().into_iter().for_each(|permit| permit.fail());
        clock.advance(Duration::from_millis(20));
    }
    let count = limiter.health(SECRET).count().unwrap() as f64;
    assert!(count < 100.0);
    wait_until("it shows", || {
        value("adaptive_count", "adapted", r#"rule="adapted",limit="per 1s""#) == Some(count)
    });
}

#[test]
fn keys_and_evictions_add_up_and_the_keys_go_with_their_limiter() {
    let limiter =
        named("small", "10/h bucket").memory_budget(64 << 10).clock(ManualClock::new()).build().unwrap();
    (0..5_000).for_each(|key| drop(limiter.check(key).blocking().unwrap()));
    let evicted = value("evictions_total", "small", "").unwrap();
    wait_until("the rest are held", || value("keys", "small", "") == Some(5_000.0 - evicted));
    drop(limiter);
    wait_until("none is held", || value("keys", "small", "") == Some(0.0));
}

#[test]
fn a_counted_check_allocates_nothing() {
    let limiter = named("cheap", "1500/h fixed").clock(ManualClock::new()).build().unwrap();
    limiter.check("alice").blocking().unwrap();
    limiter.check("alice").cost(1_500).blocking().unwrap_err();
    let checks = || (0..2_000).for_each(|_| drop(limiter.check("alice").blocking()));
    // The recorder may allocate when it is asked for a handle again, which is once a second.
    assert!((0..20).any(|_| allocation_counter::measure(checks).count_total == 0));
}

/// Keeps each event as `LEVEL field=value ..`.
struct Lines(Arc<Mutex<Vec<String>>>);

impl Subscriber for Lines {
    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| line += &format!(" {field}={value:?}"));
        if line.contains("logged") {
            self.0.lock().unwrap().push(line);
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "throttlex"
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn events_are_logged_without_their_keys() {
    let lines = Arc::new(Mutex::new(Vec::new()));
    tracing::subscriber::set_global_default(Lines(lines.clone())).unwrap();
    let limiter = with_policy("logged", "rule api { per user; limit 1/min; breaker 100% of 1 }");
    let request = Request::new().with("user", SECRET);
    let permit = limiter.acquire(&request).blocking().unwrap();
    limiter.check(&request).blocking().unwrap_err();
    permit.fail();
    limiter.reload(limiter.policy()).unwrap();
    limiter.check(&request.limit("apj", "9/min".parse().unwrap())).blocking().unwrap_err();
    let expected = [
        r#"DEBUG message=denied limiter="logged" rule="api" reason="limited" retry_after=Some(60s) degraded=false"#,
        r#"INFO message=a breaker changed limiter="logged" rule="api" state="open""#,
        r#"INFO message=reloaded the policy limiter="logged""#,
        r#"ERROR message=the program's request is invalid limiter="logged" error="the request's own limits name an unknown rule or do not fit it""#,
    ];
    assert_eq!(*lines.lock().unwrap(), expected);
}
