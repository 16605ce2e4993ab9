//! Real processes that lease from one Redis. They share a virtual time, so the machine's speed does not matter.

use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::FutureExt;
use throttlex::redis::RedisStore;
use throttlex::{Limiter, ManualClock, Reason};
use throttlex_test_support::Redis;

/// Makes the test play one of its own processes.
const URL: &str = "THROTTLEX_FLEET_URL";
const LIMIT: u64 = 1_000;
const WINDOW: Duration = Duration::from_secs(1);
const WINDOWS: usize = 8;

#[test]
fn four_processes_with_leases_never_exceed_a_fixed_limit() {
    if let Ok(url) = std::env::var(URL) {
        return spend(&url);
    }
    let redis = Redis::start();
    let mut children = [(); 4].map(|()| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["four_processes_with_leases", "--nocapture"]).env(URL, redis.url());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        (BufReader::new(child.stdout.take().unwrap()).lines(), child)
    });
    let mut from_slices = 0;
    for window in 0..WINDOWS {
        // One process goes first and stops early, so that it takes an unspent slice into the next window.
        children.rotate_left(1);
        let (first, others) = children.split_at_mut(1);
        let mut admitted = 0;
        for (racers, most) in [(first, LIMIT / 5), (others, 2 * LIMIT)] {
            racers.iter().for_each(|(_, child)| writeln!(child.stdin.as_ref().unwrap(), "{most}").unwrap());
            for (lines, _) in racers {
                let line = lines.map(Result::unwrap).find(|line| line.starts_with("admitted ")).unwrap();
                let counts: Vec<u64> = line.split(' ').skip(1).map(|count| count.parse().unwrap()).collect();
                (admitted, from_slices) = (admitted + counts[0], from_slices + counts[1]);
            }
        }
        assert!((LIMIT / 2..=LIMIT).contains(&admitted), "{admitted} in window {window}");
    }
    assert!(from_slices > LIMIT, "{from_slices}");
    children.iter_mut().for_each(|(_, child)| assert!(child.wait().unwrap().success()));
}

/// Each line of input is the most to check in the next window. Prints how many were admitted, and how many of those
/// with no I/O.
fn spend(url: &str) {
    let clock = ManualClock::new();
    let store = RedisStore::builder(url).clock(clock.clone()).lazy().unwrap();
    // A lease longer than the window, so that only the window's end stops a slice.
    let limiter = Limiter::builder(format!("{LIMIT}/s fixed; lease 5s; on failure deny")).name("fleet");
    let limiter = limiter.store(store).store_timeout(60 * WINDOW).clock(clock.clone()).build().unwrap();
    let start = clock.time();
    for (window, line) in (0..).zip(stdin().lines()) {
        clock.set(start + window * WINDOW);
        let (mut admitted, mut from_slices) = (0, 0);
        for _ in 0..line.unwrap().parse().unwrap() {
            clock.advance(Duration::from_micros(100));
            let mut check = limiter.check("key");
            let at_once = (&mut check).now_or_never();
            let from_slice = u64::from(at_once.is_some());
            if let Err(denied) = at_once.unwrap_or_else(|| check.blocking()) {
                assert_eq!(denied.reason(), Reason::Limited);
                break;
            }
            (admitted, from_slices) = (admitted + 1, from_slices + from_slice);
        }
        println!("\nadmitted {admitted} {from_slices}");
    }
}
