//! One limit for everybody, beside governor's direct limiter.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::executor::block_on;
use governor::RateLimiter;
use governor::middleware::StateInformationMiddleware;
use throttlex::{Denied, Limiter, throttle};
use throttlex_benches::{median, nanos_each, row, table};

use crate::contestant::{Bucket, admitted};

const CALLS: usize = 200_000;
const ADMITTING: Bucket = Bucket { count: 100, period: Duration::from_secs(1), burst: 1_000_000_000 };

pub fn run() {
    table("No key, a token bucket", &["Work", "ns a check", "governor, direct", "Time over governor's"]);
    for (outcome, bucket, expected) in [("admitted", ADMITTING, CALLS), ("denied", Bucket::DENYING, 0)] {
        let limiter = Limiter::new(bucket.limit()).unwrap();
        let direct = RateLimiter::direct(bucket.quota()).with_middleware::<StateInformationMiddleware>();
        let peer = || admitted(direct.check().ok().map(|state| state.remaining_burst_capacity().into()));
        let blocking = || admitted(limiter.check(()).blocking().ok().map(|allowed| allowed.remaining()));
        let awaited = async || admitted(limiter.check(()).await.ok().map(|allowed| allowed.remaining()));
        assert_eq!((peer() + peer(), blocking() + blocking()), (2, 2));
        compare(&format!("`.await`, {outcome}"), expected, || repeat_async(&awaited), || repeat(peer));
        compare(&format!("`.blocking()`, {outcome}"), expected, || repeat(blocking), || repeat(peer));
    }
    let direct = RateLimiter::direct(ADMITTING.quota());
    let peer = || usize::from(direct.check().is_ok());
    let waiting = async || black_box(waits().await);
    compare("`#[throttle]`", CALLS, || repeat_async(&waiting), || repeat(peer));
    let rejecting = async || rejects().await.unwrap_or(0);
    compare("`#[throttle(.., reject)]`", CALLS, || repeat_async(&rejecting), || repeat(peer));
    let ready = async || {
        direct.until_ready().await;
        1
    };
    compare(
        "`#[throttle]`, beside governor's `until_ready`",
        CALLS,
        || repeat_async(&waiting),
        || repeat_async(&ready),
    );
    let (clock, cell) = (quanta::Clock::new(), AtomicU64::new(0));
    let floor = || {
        let (now, seen) = (black_box(clock.raw()), cell.load(Ordering::Acquire));
        usize::from(cell.compare_exchange(seen, now, Ordering::Release, Ordering::Relaxed).is_ok())
    };
    compare("The floor: a clock read and one compare-and-swap", CALLS, || repeat(floor), || repeat(peer));
}

#[throttle("100/s burst 1G")]
async fn waits() -> usize {
    1
}

#[throttle("100/s burst 1G", reject)]
async fn rejects() -> Result<usize, Denied> {
    Ok(1)
}

fn compare(work: &str, expected: usize, ours: impl Fn() -> usize, peer: impl Fn() -> usize) {
    let time = |run: &dyn Fn() -> usize| nanos_each(CALLS, || assert_eq!(run(), expected));
    let (mut ours, mut peer): (Vec<f64>, Vec<f64>) = (0..31).map(|_| (time(&ours), time(&peer))).unzip();
    let ratio = median(&mut ours.iter().zip(&peer).map(|(ours, peer)| ours / peer).collect::<Vec<_>>());
    row(&[
        work.to_owned(),
        format!("{:.1}", median(&mut ours)),
        format!("{:.1}", median(&mut peer)),
        format!("{ratio:.2}"),
    ]);
}

#[inline(never)]
fn repeat(check: impl Fn() -> usize) -> usize {
    (0..CALLS).map(|_| check()).sum()
}

#[inline(never)]
fn repeat_async(check: &impl AsyncFn() -> usize) -> usize {
    block_on(async {
        let mut count = 0;
        for _ in 0..CALLS {
            count += check().await;
        }
        count
    })
}
