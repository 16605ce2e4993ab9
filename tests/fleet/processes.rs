//! Real processes that lease from one Redis.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use throttlex::redis::RedisStore;
use throttlex::{Limiter, Reason};
use throttlex_test_support::Redis;

/// Makes the test play one of its own processes.
const URL: &str = "THROTTLEX_FLEET_URL";
const LIMIT: u64 = 1_000;
const WINDOW_MS: u128 = 200;

#[test]
fn four_processes_with_leases_never_exceed_a_fixed_limit() {
    if let Ok(url) = std::env::var(URL) {
        return spend(&url);
    }
    let redis = Redis::start();
    let children = [(); 4].map(|()| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["four_processes_with_leases", "--nocapture"]).env(URL, redis.url());
        command.stdout(Stdio::piped()).spawn().unwrap()
    });
    let (mut windows, mut from_slices) = (BTreeMap::<u64, u64>::new(), 0);
    for output in children.map(|child| child.wait_with_output().unwrap()) {
        assert!(output.status.success());
        for line in
            String::from_utf8(output.stdout).unwrap().lines().filter_map(|line| line.strip_prefix("window "))
        {
            let numbers: Vec<u64> = line.split(' ').map(|number| number.parse().unwrap()).collect();
            *windows.entry(numbers[0]).or_default() += numbers[1];
            from_slices += numbers[2];
        }
    }
    println!("{:?}, {from_slices} from slices", windows.values());
    assert!((LIMIT / 2..=LIMIT).contains(windows.values().max().unwrap()), "{windows:?}");
    assert!(from_slices > LIMIT);
}

/// Checks until it has been limited in eight windows. Prints what it was admitted in each, and how much of
/// that with no I/O. Redis runs on this machine, so its windows are those of the system's time.
fn spend(url: &str) {
    // A lease longer than the window, so that only the window's end stops a slice.
    let limiter = Limiter::builder(format!("{LIMIT}/{WINDOW_MS}ms fixed; lease 1s; on failure deny"));
    let limiter = limiter.name("fleet").store(RedisStore::lazy(url).unwrap()).build().unwrap();
    let window = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() / WINDOW_MS;
    let (mut admitted, mut limited) = (BTreeMap::<u128, [u64; 2]>::new(), BTreeSet::new());
    let first = window();
    while limited.len() < 8 {
        let (began, mut check) = (window(), limiter.check("key"));
        assert!(began - first < 600, "the limit is never reached");
        let at_once = (&mut check).now_or_never();
        let from_slice = u64::from(at_once.is_some());
        match at_once.unwrap_or_else(|| check.blocking()) {
            Ok(_) if window() == began => {
                let [all, leased] = admitted.entry(began).or_default();
                (*all, *leased) = (*all + 1, *leased + from_slice);
                // Now and then it leaves a slice unspent until the next window.
                if rand::random_ratio(1, 1_000) {
                    std::thread::sleep(std::time::Duration::from_millis(WINDOW_MS as u64));
                }
            }
            Err(denied) if denied.reason() == Reason::Limited => {
                limited.insert(began);
                std::thread::sleep(denied.retry_after().unwrap());
            }
            _ => {}
        }
    }
    admitted.iter().for_each(|(window, [all, leased])| println!("\nwindow {window} {all} {leased}"));
}
