//! A service with workers and a queue, and callers who give up on it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{Micros, SECOND};

/// The queue holds this long a backlog. Past that, calls are refused at once.
const BACKLOG: f64 = 3.0;

/// How a service behaves, whatever its capacity.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// The mean time that a worker spends on a call.
    pub work: Micros,
    /// The standard deviation of the logarithm of that time.
    pub noise: f64,
    /// The latency that callers aim at.
    pub target: Micros,
    /// When callers give up. The service does the work all the same.
    pub timeout: Micros,
}

impl Profile {
    pub const USUAL: Self = Self { work: 100_000, noise: 0.25, target: 500_000, timeout: 2 * SECOND };
}

/// A call that has ended for its caller.
pub struct Ended<T> {
    pub ticket: T,
    pub latency: Micros,
    pub failed: bool,
}

pub struct Service<T> {
    profile: Profile,
    workers: usize,
    /// The mean time for a call, which is the profile's unless that would take a fraction of a worker.
    work: f64,
    /// The share of calls that fail whatever the load.
    faults: f64,
    random: Xoshiro256PlusPlus,
    /// When each call was made and its ticket, until it ends. The first has the number `first`.
    calls: VecDeque<(Micros, Option<T>)>,
    first: usize,
    queue: VecDeque<usize>,
    /// When each busy worker is done, and with which call.
    busy: BinaryHeap<Reverse<(Micros, usize)>>,
}

impl<T> Service<T> {
    pub fn new(profile: Profile, faults: f64, seed: u64) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (calls, queue, busy) = Default::default();
        Self { profile, workers: 0, work: 0.0, faults, random, calls, first: 0, queue, busy }
    }

    /// Sets the calls a second that it can serve, by adding or taking away workers.
    pub fn set_capacity(&mut self, capacity: f64, now: Micros) {
        self.workers = (capacity * self.profile.work as f64 / SECOND as f64).ceil() as usize;
        self.work = self.workers as f64 * SECOND as f64 / capacity;
        self.dispatch(now);
    }

    /// Takes a call, or refuses it.
    pub fn call(&mut self, ticket: T, now: Micros) -> Option<Ended<T>> {
        if self.queue.len() as f64 * self.work > BACKLOG * (self.workers as u64 * SECOND) as f64 {
            return Some(Ended { ticket, latency: 0, failed: true });
        }
        self.queue.push_back(self.first + self.calls.len());
        self.calls.push_back((now, Some(ticket)));
        self.dispatch(now);
        None
    }

    /// When a worker is next done or a caller next gives up.
    pub fn next_event(&self) -> Micros {
        let done = self.busy.peek().map_or(Micros::MAX, |Reverse((done, _))| *done);
        self.calls.front().map_or(done, |(made, _)| done.min(made + self.profile.timeout))
    }

    /// Runs the event that is due at `now`.
    pub fn step(&mut self, now: Micros) -> Option<Ended<T>> {
        let (number, failed) = match self.busy.peek() {
            Some(&Reverse((done, number))) if done <= now => {
                self.busy.pop();
                self.dispatch(now);
                (number, self.faults > 0.0 && self.random.random_bool(self.faults))
            }
            _ => (self.first, true),
        };
        let (made, ticket) = &mut self.calls[number.checked_sub(self.first)?];
        let ended = ticket.take().map(|ticket| Ended { ticket, latency: now - *made, failed });
        while self.calls.front().is_some_and(|(_, ticket)| ticket.is_none()) {
            self.calls.pop_front();
            self.first += 1;
        }
        ended
    }

    fn dispatch(&mut self, now: Micros) {
        while self.busy.len() < self.workers
            && let Some(number) = self.queue.pop_front()
        {
            let [radius, angle]: [f64; 2] = [self.random.random(), self.random.random()];
            let normal = (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * angle).cos();
            let noise = self.profile.noise;
            let work = self.work * (noise * normal - noise * noise / 2.0).exp();
            self.busy.push(Reverse((now + work as Micros, number)));
        }
    }
}
