//! Policies in force: `PolicyLimiter`, reloading and watching.

mod allocation;
mod configuration;
mod counting;
mod documents;
mod examples;
mod reload;
mod showcase;
mod watch;

use std::time::{Duration, UNIX_EPOCH};

use throttlex::{ManualClock, Policy, PolicyLimiter, Reason, Request};

fn policy(text: &str) -> Policy {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

/// Stopped at 2026-01-01T00:00:00Z.
fn clock() -> ManualClock {
    ManualClock::at(UNIX_EPOCH + Duration::from_secs(1_767_225_600))
}

fn limiter(text: &str) -> (PolicyLimiter, ManualClock) {
    let clock = clock();
    (PolicyLimiter::builder(policy(text)).clock(clock.clone()).build().unwrap(), clock)
}

fn request<'a>(attributes: &[(&'a str, &'a str)]) -> Request<'a> {
    attributes.iter().fold(Request::new(), |request, (name, value)| request.with(*name, *value))
}

/// Repeats a request until it is denied: how many passed, and which rule then denied it and why.
fn exhaust(limiter: &PolicyLimiter, request: &Request<'_>) -> (u64, &'static str, Reason) {
    (0..100_000)
        .find_map(|passed| {
            let denied = limiter.check(request).blocking().err()?;
            Some((passed, denied.rule().unwrap_or_default(), denied.reason()))
        })
        .expect("nothing limits the request")
}
