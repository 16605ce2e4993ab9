//! Plug-in algorithms, on every store.

use std::time::Duration;

use throttlex::plugin::{ArgumentError, Arguments, Fit, Meter, Micros, Persist, Quota, Refund, Standing};
use throttlex::redis::RedisStore;
use throttlex::store::Record;
use throttlex::testkit::{Fault, Faulty, check_algorithm};
use throttlex::{
    Builder, Clock, Denied, Limiter, ManualClock, MemoryStore, Policy, PolicyLimiter, Reason, Request,
    SqliteStore, throttle,
};
use throttlex_test_support::{Cluster, Redis};

use crate::processes::{LONG_TIMEOUT, admitted_by, argument, take_all, wait_for_the_others};

#[path = "../../examples/warmup/algorithm.rs"]
mod example;
use example::Warmup;

const SECOND: Duration = Duration::from_secs(1);
const WARMUP: &str = "100/s using warmup(over = 4s)";

/// Keeps every cost for a period after the last, and panics where its argument says, on a cost of 13.
#[derive(Clone, Default)]
struct Unlucky {
    panics_in: String,
    costs: Vec<u8>,
    ends: Micros,
}

impl Unlucky {
    fn new(arguments: &Arguments<'_>) -> Result<Self, ArgumentError> {
        Ok(Self { panics_in: arguments.get("in")?, ..Self::default() })
    }
}

impl Meter for Unlucky {
    fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        assert!(self.panics_in != "fit" || cost != 13);
        if cost <= self.standing(quota, now).remaining { Fit::Now } else { Fit::After(self.ends - now) }
    }

    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        assert!(self.panics_in != "standing" || !self.costs.contains(&13));
        let used = self.costs.iter().copied().map(u64::from).sum();
        Standing { remaining: quota.count().saturating_sub(used), reset_after: self.ends.saturating_sub(now) }
    }

    fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        self.costs.push(amount as u8);
        assert!(self.panics_in != "add" || amount != 13);
        self.ends = now + quota.period();
    }

    fn give_back(&mut self, _: &Quota, _: Micros, _: &Refund) {}
}

impl Persist for Unlucky {
    const VERSION: u8 = 2;

    fn to_bytes(&self) -> Vec<u8> {
        [&self.ends.to_le_bytes()[..], &self.costs].concat()
    }

    fn restore(&self, _: u8, bytes: &[u8]) -> Option<Self> {
        let (ends, costs) = bytes.split_first_chunk()?;
        Some(Self { ends: u64::from_le_bytes(*ends), costs: costs.into(), ..self.clone() })
    }
}

/// `place` is `memory`, a Redis URL or the path of a file.
fn on<R>(place: &str, clock: &ManualClock, builder: Builder<R>) -> Builder<R> {
    let builder = builder.name("test").clock(clock.clone()).store_timeout(LONG_TIMEOUT).nodes(1);
    let builder = builder.algorithm("warmup", Warmup::new).algorithm("unlucky", Unlucky::new);
    match place {
        "memory" => builder,
        url if url.contains("://") => {
            builder.store(smol::block_on(RedisStore::builder(url).clock(clock.clone()).connect()).unwrap())
        }
        path => builder.store(SqliteStore::open(path).unwrap().clock(clock.clone())),
    }
}

fn everywhere(test: impl Fn(&str, &ManualClock)) {
    let (folder, redis) = (tempfile::tempdir().unwrap(), Redis::start());
    for place in ["memory", folder.path().join("limits.db").to_str().unwrap(), &redis.url()] {
        println!("on {place}");
        test(place, &ManualClock::new());
    }
}

fn limiter(place: &str, clock: &ManualClock, terms: &str) -> Limiter {
    on(place, clock, Limiter::builder(terms)).build().unwrap()
}

fn example_limiter(place: &str, clock: &ManualClock) -> PolicyLimiter {
    let policy = Policy::from_file("../examples/warmup/warmup.throttle").unwrap();
    on(place, clock, PolicyLimiter::builder(policy)).build().unwrap()
}

/// How many requests pass, and the denial that ends them.
fn drain<T>(check: impl Fn() -> Result<T, Denied>) -> (usize, Reason, Option<Duration>) {
    let (admitted, denied) = (0..1_000).find_map(|admitted| Some((admitted, check().err()?))).unwrap();
    (admitted, denied.reason(), denied.retry_after())
}

#[test]
fn the_example_keeps_the_laws() {
    for (over, count) in [(4_000_000, 100), (1, 1), (2_500_001, 1_000_000_000_000_000)] {
        let mut unused = Warmup::default();
        unused.over = over;
        check_algorithm(unused, count, SECOND);
    }
}

#[test]
fn the_example_warms_up_and_cools_down() {
    let test = |place: &str, clock: &ManualClock| {
        let (limiter, request) = (example_limiter(place, clock), Request::new().with("backend", "search"));
        for (admitted, pause) in [(25, 1), (50, 1), (75, 1), (100, 1), (100, 4), (100, 5), (25, 1)] {
            assert_eq!(
                drain(|| limiter.check(&request).blocking()),
                (admitted, Reason::Limited, Some(SECOND))
            );
            clock.advance(pause * SECOND);
        }
    };
    everywhere(test);
    test(&Cluster::start().url(), &ManualClock::new());
}

#[test]
fn four_processes_admit_what_one_would() {
    let clock = ManualClock::new();
    if let Some(argument) = argument() {
        let (seconds, place) = argument.split_once(' ').unwrap();
        clock.advance(seconds.parse::<u32>().unwrap() * SECOND);
        let (limiter, request) = (example_limiter(place, &clock), Request::new().with("backend", "search"));
        wait_for_the_others();
        return take_all(async || limiter.check(&request).await);
    }
    everywhere(|place, _| {
        for (seconds, admitted) in [(0, 25), (2, 75), (4, 100)].into_iter().filter(|_| place != "memory") {
            assert_eq!(admitted_by(4, &format!("{seconds} {place}")), [admitted]);
        }
    });
}

#[test]
fn a_list_is_charged_whole_or_not_at_all() {
    everywhere(|place, clock| {
        let limiter = limiter(place, clock, &format!("60/day fixed, {WARMUP}, 1 concurrent"));
        let left = || {
            let peeked = limiter.peek("k").cost(0).blocking().unwrap();
            peeked.limits().iter().map(|limit| limit.remaining()).take(2).collect::<Vec<_>>()
        };
        assert_eq!(drain(|| limiter.check("k").blocking()), (25, Reason::Limited, Some(SECOND)));
        assert_eq!(left(), [35, 0]);
        clock.advance(SECOND);
        assert_eq!(drain(|| limiter.check("k").blocking()).0, 35);
        assert_eq!(left(), [0, 15]);
        smol::block_on(limiter.reset("k")).unwrap();
        assert_eq!(left(), [60, 100]);
    });
}

#[test]
fn permits_settle_and_denials_ban() {
    everywhere(|place, clock| {
        let limiter = limiter(place, clock, &format!("{WARMUP}; ban 1h"));
        let (less, more) =
            (limiter.acquire("k").cost(20).blocking().unwrap(), limiter.acquire("k").blocking().unwrap());
        smol::block_on(async { more.settle(10).await });
        smol::block_on(async { less.settle(5).await });
        assert_eq!(drain(|| limiter.check("k").blocking()), (10, Reason::Banned, Some(3_600 * SECOND)));
        clock.advance(60 * SECOND);
        assert_eq!(limiter.check("k").blocking().unwrap_err().retry_after(), Some(3_540 * SECOND));
    });
}

#[test]
fn a_panic_fails_its_own_request_and_charges_nothing() {
    everywhere(|place, clock| {
        for method in ["fit", "add", "standing"] {
            let limiter =
                limiter(place, clock, &format!("99/day fixed, 50/min using unlucky(in = {method})"));
            limiter.check(method).cost(2).blocking().unwrap();
            assert_eq!(
                limiter.check(method).cost(13).blocking().unwrap_err().reason(),
                Reason::StoreUnavailable
            );
            let allowed = limiter.check(method).cost(3).blocking().unwrap();
            assert_eq!(allowed.limits().iter().map(|limit| limit.remaining()).collect::<Vec<_>>(), [94, 45]);
            assert!(!allowed.degraded());
        }
    });
}

#[test]
fn state_that_grows_is_kept_whole() {
    everywhere(|place, clock| {
        let limiter = limiter(place, clock, "200/min using unlucky(in = nothing)");
        assert_eq!(drain(|| limiter.check("k").blocking()), (200, Reason::Limited, Some(60 * SECOND)));
    });
}

#[test]
fn a_step_back_of_the_clock_frees_nothing_and_locks_nobody_out() {
    everywhere(|place, clock| {
        let limiter = limiter(place, clock, WARMUP);
        assert_eq!(drain(|| limiter.check("k").blocking()).0, 25);
        clock.set(std::time::UNIX_EPOCH + Duration::from_micros(clock.now()) - 3_600 * SECOND);
        assert_eq!(drain(|| limiter.check("k").blocking()), (0, Reason::Limited, Some(SECOND)));
        clock.advance(SECOND);
        assert_eq!(drain(|| limiter.check("k").blocking()).0, 50);
    });
}

#[test]
fn tiers_share_state_and_waiters_wake_on_time() {
    let clock = ManualClock::new();
    let policy = "tier pro when plan == \"pro\"
        rule api {\n limit 100/s using warmup(over = 4s)\n tier pro: 400/s using warmup( over=4s )\n}";
    let limiter = on("memory", &clock, PolicyLimiter::builder(policy.parse().unwrap())).build().unwrap();
    let (free, pro) = (Request::new(), Request::new().with("plan", "pro"));
    assert_eq!([&free, &pro].map(|request| drain(|| limiter.check(request).blocking()).0), [25, 75]);
    smol::block_on(async {
        let mut waiter = std::pin::pin!(async { limiter.check(&free).wait().await });
        assert!(futures::poll!(&mut waiter).is_pending());
        clock.advance(SECOND);
        assert_eq!(waiter.await.unwrap().remaining(), 49);
    });
}

#[test]
fn failover_runs_it_on_a_share() {
    let (clock, store) = (ManualClock::new(), Faulty::new(MemoryStore::new()));
    store.always(Fault::Error);
    let limiter = on("memory", &clock, Limiter::builder(WARMUP)).store(store).nodes(5).build().unwrap();
    assert_eq!(drain(|| limiter.check("k").blocking()), (5, Reason::Limited, Some(SECOND)));
}

#[test]
fn at_the_memory_budget_new_keys_are_denied_and_none_is_forgotten() {
    let clock = ManualClock::new();
    let limiter = on("memory", &clock, Limiter::builder(WARMUP)).memory_budget(256 << 10).build().unwrap();
    let passes = |key: &u32| limiter.check(key).cost(25).blocking().is_ok();
    let admitted: Vec<_> = (0..5_000).filter(passes).collect();
    assert!((100..2_500).contains(&admitted.len()), "{}", admitted.len());
    assert!(!admitted.iter().any(passes));
    clock.advance(10 * SECOND);
    assert!((5_000..5_050).filter(passes).count() > 40);
}

#[test]
fn state_of_a_later_version_is_refused_and_that_of_an_unknown_algorithm_is_kept() {
    let value = |text: &str, version: u8| {
        let head = [1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 6, 0xc0, 0x84, 0x3d, 0, 5, 100, text.len() as u8];
        [&head[..], text.as_bytes(), &[9, 0, 25, version], &[0; 24], &[0]].concat()
    };
    limiter("memory", &ManualClock::new(), WARMUP);
    for bytes in [value("warmup(over = 4s)", 1), value("unheard_of", 7)] {
        assert_eq!(Record::from_bytes(&bytes).unwrap().to_bytes(), bytes);
    }
    let later = Record::from_bytes(&value("warmup(over = 4s)", 2));
    assert_eq!(later.unwrap_err().to_string(), "its plug-in's state is not valid");
}

#[test]
fn mistakes_are_shown_at_their_place() {
    let mistake = |call: &str| {
        let policy = format!("rule api {{\n  limit 5/s using {call}\n}}").parse::<Policy>();
        let built =
            policy.and_then(|it| on("memory", &ManualClock::new(), PolicyLimiter::builder(it)).build());
        let error = built.unwrap_err();
        let found = &error.diagnostics()[0];
        format!("{}:{} {}", found.line().unwrap(), found.column().unwrap(), found.message())
    };
    assert_eq!(mistake("warmpu(over = 1s)"), "2:19 unknown algorithm `warmpu`");
    assert_eq!(mistake("warmup"), "2:19 the argument `over` is missing");
    assert_eq!(
        mistake("warmup(over = 3)"),
        "2:33 the argument `over` must be a duration above 0, such as `30s`"
    );
    assert_eq!(mistake("warmup(over = 1s, up = 2)"), "2:37 the algorithm takes no argument `up`");
    assert_eq!(mistake("warmup(over = 1s, over = 2s)"), "2:37 the argument `over` is given twice");
    assert_eq!(mistake("warmup(over 1s)"), "2:31 expected `=`, found `1s`");
    assert_eq!(mistake("warmup(over = 1s) burst 9"), "2:37 a burst belongs to a token bucket");

    let limiter = limiter("memory", &ManualClock::new(), WARMUP);
    assert!(limiter.set_limits("9/s using warmup(over = 9s)").is_ok());
    assert!(
        limiter.set_limits("9/s using other").unwrap_err().to_string().contains("unknown algorithm `other`")
    );
    assert!(Limiter::new(WARMUP).unwrap_err().to_string().contains("`.algorithm(..)`"));
    let other =
        Limiter::builder(WARMUP).algorithm("warmup", |_: &Arguments<'_>| Ok(Unlucky::default())).build();
    assert!(other.unwrap_err().to_string().contains("already means another algorithm"));
}

#[test]
fn the_macro_names_one() {
    #[throttle("100/day using warmup(over = 50d)", algorithm = Warmup::new, reject)]
    fn call() -> Result<(), Denied> {
        Ok(())
    }
    assert_eq!(drain(call).0, 2);
}
