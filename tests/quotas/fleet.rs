//! Real processes, and Redis on its own clock.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use throttlex::redis::RedisStore;
use throttlex::{Event, Limiter, LimiterBuilder, Request};
use throttlex_test_support::Redis;

use crate::stores::LONG_TIMEOUT;

/// Makes the test play one of its own processes.
const URL: &str = "THROTTLEX_QUOTAS_URL";

fn builder(limits: &str, url: &str) -> LimiterBuilder {
    let store = block_on(RedisStore::connect(url)).unwrap();
    Limiter::builder(limits).name("quotas").store(store).store_timeout(LONG_TIMEOUT).nodes(1)
}

#[test]
fn racing_partial_grants_share_out_the_limit_and_warn_once() {
    if let Ok(url) = std::env::var(URL) {
        return race(&url);
    }
    let redis = Redis::start();
    let mut members = [(); 4].map(|()| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["racing_partial_grants", "--nocapture"]).env(URL, redis.url());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.find(|line| line.ends_with("ready")).unwrap();
        (child, lines)
    });
    members.iter().for_each(|(child, _)| writeln!(child.stdin.as_ref().unwrap()).unwrap());
    let mut totals = [0, 0];
    for (child, lines) in &mut members {
        let line = lines.find(|line| line.starts_with("granted ")).unwrap();
        totals
            .iter_mut()
            .zip(line.split(' ').skip(1))
            .for_each(|(total, it)| *total += it.parse::<u64>().unwrap());
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(totals, [1_000, 1]);
}

/// Prints what 25 calls were granted, and how many warnings there were.
fn race(url: &str) {
    let warnings = Arc::new(AtomicU64::new(0));
    let seen = warnings.clone();
    let hook =
        move |event: &Event<'_>| _ = seen.fetch_add(matches!(event, Event::Threshold { .. }).into(), SeqCst);
    let limiter = builder("1000/365d; warn 80%", url).on_event(hook).build().unwrap();
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let answers = block_on(join_all((0..25).map(|call| limiter.check("acme").cost_up_to(7 + 3 * call))));
    let granted: u64 = answers.iter().flatten().map(|allowed| allowed.granted()).sum();
    println!("granted {granted} {}", warnings.load(SeqCst));
}

#[test]
fn redis_picks_the_window_by_its_own_clock() {
    let redis = Redis::start();
    let limiter = builder("1/day fixed from signup", &redis.url()).build().unwrap();
    let signup = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 40 * 86_400 - 3_600;
    let request = Request::new().with("signup", signup);
    let allowed = limiter.check("acme").attributes(&request).blocking().unwrap();
    let left = Duration::from_secs(22 * 3_600)..=Duration::from_secs(23 * 3_600);
    assert!(left.contains(&allowed.reset_after()) && !allowed.degraded(), "{allowed:?}");
    assert!(left.contains(
        &limiter.check("acme").attributes(&request).blocking().unwrap_err().retry_after().unwrap()
    ));
}

#[test]
fn boundaries_that_miss_the_time_of_redis_are_sent_anew_and_charged_once() {
    let redis = Redis::start();
    let limiter = builder(r#"5/day, 5/s fixed from "2026-01-01T00:00:00.5Z""#, &redis.url()).build().unwrap();
    redis.freeze();
    let mut call = limiter.check("acme");
    assert!((&mut call).now_or_never().is_none());
    // Redis's own clock has to pass the last boundary that the call has brought.
    std::thread::sleep(Duration::from_millis(3_100));
    redis.thaw();
    let allowed = call.blocking().unwrap();
    assert_eq!(allowed.limits().iter().map(|limit| limit.remaining()).collect::<Vec<_>>(), [4, 4]);
    assert!(!allowed.degraded() && allowed.limits()[1].reset_after() <= Duration::from_secs(1));
}
