//! Random histories in which waiters of mixed cost and priority are polled, parked, resumed and dropped.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use throttlex::{Clock, Limiter, ManualClock};

/// Every limit is 10 in 100 ms. Times are in microseconds.
const COUNT: u64 = 10;
const PERIOD: u64 = 100_000;
/// The guide's bound for the first in line, and what it allows for a waiter that is not polled.
const TURN: u64 = 2 * PERIOD;
const PASSING: u64 = 20_000;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

struct Waiter {
    call: BoxFuture<'static, ()>,
    woken: Arc<Woken>,
    cost: u64,
    rank: (Reverse<i32>, u64),
    parked: bool,
    /// It must be admitted by then, unless it is parked. Each turn of a waiter ahead puts that off.
    bound: u64,
}

struct World {
    clock: ManualClock,
    limiter: Limiter,
    random: StdRng,
    waiters: Vec<Waiter>,
    /// The time and cost of each admission.
    admissions: Vec<(u64, u64)>,
    arrivals: u64,
}

impl World {
    fn act(&mut self) {
        let (cost, chosen) = (self.random.random_range(1..=COUNT), self.random.random_range(0..12));
        match self.random.random_range(0..10) {
            0..2 if self.waiters.len() < 12 => {
                let (limiter, priority) = (self.limiter.clone(), self.random.random_range(-1..=1));
                let call = async move {
                    drop(limiter.check(()).cost(cost).priority(priority).wait().await.unwrap())
                };
                self.arrivals += 1;
                let (rank, woken) = ((Reverse(priority), self.arrivals), Arc::new(Woken(true.into())));
                self.waiters.push(Waiter { call: call.boxed(), woken, cost, rank, parked: true, bound: 0 });
                self.resume(self.waiters.len() - 1);
            }
            2 if chosen < self.waiters.len() => self.waiters[chosen].parked = true,
            3 if self.waiters.get(chosen).is_some_and(|waiter| waiter.parked) => self.resume(chosen),
            4 if chosen < self.waiters.len() && cost < 4 => drop(self.waiters.remove(chosen)),
            _ if self.limiter.check(()).blocking().is_ok() => self.admissions.push((self.clock.now(), 1)),
            _ => {}
        }
    }

    fn resume(&mut self, index: usize) {
        let rank = self.waiters[index].rank;
        let ahead = self.waiters.iter().filter(|other| other.rank < rank).count() as u64;
        self.waiters
            .iter_mut()
            .filter(|other| other.rank > rank)
            .for_each(|other| other.bound += TURN + PASSING);
        let waiter = &mut self.waiters[index];
        (waiter.parked, waiter.bound) = (false, self.clock.now() + (ahead + 1) * (TURN + PASSING));
    }

    /// Polls, in any order, those that have been woken and are not parked.
    fn settle(&mut self) {
        self.waiters.shuffle(&mut self.random);
        let is_runnable = |waiter: &Waiter| !waiter.parked && waiter.woken.0.swap(false, SeqCst);
        while let Some(index) = self.waiters.iter().position(is_runnable) {
            let Waiter { call, woken, cost, .. } = &mut self.waiters[index];
            if call.poll_unpin(&mut Context::from_waker(&woken.clone().into())) == Poll::Ready(()) {
                self.admissions.push((self.clock.now(), *cost));
                self.waiters.remove(index);
            }
        }
    }

    /// Lets time pass. What comes next goes ahead of the waiters that are due at its end.
    fn pass(&mut self, mut time: Duration) {
        while !time.is_zero() {
            self.settle();
            let now = self.clock.now();
            assert!(self.waiters.iter().all(|waiter| waiter.parked || now <= waiter.bound), "one is overdue");
            let step = self.clock.next_wake().unwrap_or(time).min(time);
            self.clock.advance(step);
            time -= step;
        }
    }
}

/// Whether the admissions from the first to the last of `span` are within the limit.
fn is_within(algorithm: &str, span: &[(u64, u64)]) -> bool {
    let ((start, _), (end, last)) = (span[0], span[span.len() - 1]);
    let (total, drained) = (span.iter().map(|(_, cost)| cost).sum::<u64>(), (end - start) * COUNT / PERIOD);
    match algorithm {
        "sliding" => total <= COUNT || end - start >= PERIOD,
        "fixed" => total <= COUNT || start / PERIOD != end / PERIOD,
        "bucket" => total <= COUNT + drained,
        _ => total <= last + drained,
    }
}

#[test]
fn the_limit_holds_and_every_waiter_that_is_polled_is_served_within_the_bound() {
    for (seed, algorithm) in (0..200).zip(["sliding", "fixed", "bucket", "leaky"].into_iter().cycle()) {
        println!("seed {seed}, {algorithm}");
        let clock = ManualClock::new();
        let limiter = Limiter::builder(format!("10/100ms {algorithm}")).clock(clock.clone()).build().unwrap();
        let random = StdRng::seed_from_u64(seed);
        let mut world = World { clock, limiter, random, waiters: vec![], admissions: vec![], arrivals: 0 };
        for _ in 0..400 {
            world.act();
            let pause = world.random.random_range(0..=1 + seed % 20);
            world.pass(Duration::from_millis(pause));
        }
        // Then only plain checks come, as fast as the limit admits them.
        for _ in 0..2_000 {
            if world.waiters.iter().all(|waiter| waiter.parked) {
                break;
            }
            world.admissions.extend(world.limiter.check(()).blocking().map(|_| (world.clock.now(), 1)));
            world.pass(Duration::from_millis(5));
        }
        assert!(world.waiters.iter().all(|waiter| waiter.parked));
        for last in 0..world.admissions.len() {
            let mut spans = (last.saturating_sub(30)..last).map(|first| &world.admissions[first..=last]);
            assert_eq!(spans.find(|span| !is_within(algorithm, span)), None);
        }
    }
}
