//! Trouble reaches the `log` facade with no hook, at a bounded rate and with no keys.

use std::sync::{Mutex, Once};
use std::time::Duration;

use log::{LevelFilter, Log, Metadata, Record};
use throttlex::testkit::{Fault, Faulty};
use throttlex::{Limiter, ManualClock, MemoryStore, PolicyLimiter, Request};

#[path = "../support/src/wait.rs"]
mod wait;

use wait::wait_until;

const SECRET: &str = "hunter2";

struct Lines(Mutex<Vec<String>>);

static LINES: Lines = Lines(Mutex::new(Vec::new()));

impl Log for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "throttlex"
    }

    fn log(&self, record: &Record<'_>) {
        self.0.lock().unwrap().push(format!("{} {}", record.level(), record.args()));
    }

    fn flush(&self) {}
}

/// What has been logged of one limiter.
fn lines(limiter: &str) -> Vec<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| log::set_logger(&LINES).map(|()| log::set_max_level(LevelFilter::Info)).unwrap());
    let lines = LINES.0.lock().unwrap().clone();
    assert!(lines.iter().all(|line| !line.contains(SECRET)), "{lines:?}");
    lines.into_iter().filter(|line| line.contains(limiter)).collect()
}

#[test]
fn a_store_that_fails_and_recovers_is_logged_once() {
    lines("");
    let store = Faulty::new(MemoryStore::new());
    let limiter = Limiter::builder("9/h; nodes 1").name("flaky").store(store.clone()).build().unwrap();
    store.always(Fault::Error);
    (0..100).for_each(|_| drop(limiter.check(SECRET).blocking()));
    store.heal();
    wait_until("the store is back", || lines("flaky").len() >= 3);
    let lines = lines("flaky");
    assert!(
        lines[0].starts_with(r#"WARN limiter "flaky": a call to the store "default" failed: "#),
        "{lines:?}"
    );
    assert_eq!(
        lines[1..],
        [
            r#"WARN limiter "flaky": node 0 of the store "default" is cut off, and `on failure` decides"#,
            r#"INFO limiter "flaky": node 0 of the store "default" answers again"#,
        ]
    );
}

#[test]
fn what_every_request_can_cause_is_logged_once_in_ten_seconds() {
    lines("");
    let (clock, policy) = (ManualClock::new(), "rule api { per user; limit 9/h }");
    for round in 1..=2 {
        for _ in 0..2 {
            let builder =
                PolicyLimiter::builder(policy.parse().unwrap()).name("crowded").clock(clock.clone());
            let limiter = builder.memory_budget(64 << 10).build().unwrap();
            for user in 0..5_000 {
                drop(
                    limiter
                        .check(&Request::new().with("user", format!("{SECRET}{user}").as_str()))
                        .blocking(),
                );
                drop(limiter.check(&Request::new()).blocking());
            }
        }
        let expected = [
            r#"WARN limiter "crowded": requests that lack "user" are counted by address, or share one key, under the rule "api""#,
            r#"WARN limiter "crowded" is at its memory budget, and is evicting keys"#,
        ];
        assert_eq!(lines("crowded"), expected.repeat(round));
        clock.advance(Duration::from_secs(10));
    }
}

#[test]
fn a_failed_reload_is_an_error() {
    lines("");
    let limiter =
        PolicyLimiter::builder("rule a { limit 9/h }".parse().unwrap()).name("stale").build().unwrap();
    limiter.reload("rule a { limit 9/h; store other }".parse().unwrap()).unwrap_err();
    let lines = lines("stale");
    assert!(
        lines.len() == 1 && lines[0].starts_with(r#"ERROR limiter "stale" has kept its old policy: "#),
        "{lines:?}"
    );
}
