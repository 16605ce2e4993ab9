//! Threads that race admit exactly the limit.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use throttlex::{Clock, Key, Limiter, PolicyLimiter, Request};

const THREADS: u64 = 4;

/// How many of the calls say yes.
fn race(calls: u64, call: impl Fn(u64, u64) -> bool + Sync) -> u64 {
    let (barrier, admitted) = (Barrier::new(THREADS as usize), AtomicU64::new(0));
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (barrier, admitted, call) = (&barrier, &admitted, &call);
            scope.spawn(move || {
                barrier.wait();
                admitted.fetch_add((0..calls).filter(|index| call(thread, *index)).count() as u64, SeqCst);
            });
        }
    });
    admitted.into_inner()
}

fn on_one_key(limits: &str, key: impl Key + Copy + Sync) -> u64 {
    let limiter = Limiter::new(limits).unwrap();
    race(10_000, |thread, index| match (thread, index % 16) {
        (0, 0) => limiter.peek(key).blocking().is_ok() && limiter.check(key).blocking().is_ok(),
        (1, 0) => limiter.check(key).cost(0).blocking().is_err(),
        _ => limiter.check(key).blocking().is_ok(),
    })
}

#[test]
fn on_one_key_and_on_none() {
    for limits in ["20000/366d sliding", "1/day burst 20000", "1/day burst 20000, 30000/366d"] {
        assert_eq!((on_one_key(limits, "key"), on_one_key(limits, ())), (20_000, 20_000), "{limits}");
    }
}

#[test]
fn on_overlapping_lists() {
    let policy = "rule a { per a; limit 1/day burst 500 }\nrule b { per b; limit 500/366d }".parse().unwrap();
    let limiter = PolicyLimiter::new(policy).unwrap();
    let used: [[AtomicU64; 8]; 2] = Default::default();
    let check = |a: u64, b: u64| {
        let admitted = limiter.check(&Request::new().with("a", a).with("b", b)).blocking().is_ok();
        used[0][a as usize].fetch_add(admitted.into(), SeqCst);
        used[1][b as usize].fetch_add(admitted.into(), SeqCst);
        admitted
    };
    // Each thread goes through all 64 pairs in an order of its own, often enough to exhaust every key.
    let admitted =
        race(64 * 125, |thread, index| check(index * (2 * thread + 1) % 8, (index / 8 + thread) % 8));
    assert_eq!(admitted, 4_000);
    assert!(used.iter().flatten().all(|used| used.load(SeqCst) == 500));
}

#[test]
fn permits_never_pass_a_concurrency_limit() {
    let (limiter, inside) = (Limiter::new("2 concurrent").unwrap(), AtomicU64::new(0));
    let admitted = race(2_000, |_, _| {
        let Ok(_permit) = limiter.acquire(()).blocking() else { return false };
        assert!(inside.fetch_add(1, SeqCst) < 2);
        inside.fetch_sub(1, SeqCst);
        true
    });
    assert!(admitted >= 2);
    assert_eq!(limiter.check(()).blocking().unwrap().remaining(), 2);
}

/// A second passes between any two readings.
#[derive(Default)]
struct Hurried(AtomicU64);

impl Clock for Hurried {
    fn now(&self) -> u64 {
        1_700_000_000_000_000 + self.0.fetch_add(1_000_000, SeqCst)
    }

    fn sleep_until(&self, _: u64) -> futures::future::BoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }
}

#[test]
fn a_list_is_charged_exactly_when_it_is_admitted_however_the_clock_moves_meanwhile() {
    for algorithm in ["fixed", "sliding", "bucket"] {
        let mut answers = Vec::new();
        for seconds in 1..12 {
            let second = format!("1/{seconds}s {algorithm}");
            let limiter = Limiter::builder(&second).clock(Hurried::default()).build().unwrap();
            limiter.check("key").blocking().unwrap();
            // The key has no entry for the first limit, so the clock is read again after the second has been judged.
            limiter.set_limits(format!("100/366d sliding, {second}")).unwrap();
            let admitted = limiter.check("key").blocking().is_ok();
            let used = smol::block_on(limiter.usage("key")).unwrap().limits()[0].used();
            assert_eq!(used, u64::from(admitted), "{second}");
            answers.push(admitted);
        }
        assert!(answers.contains(&true) && answers.contains(&false), "{algorithm}");
    }
}
