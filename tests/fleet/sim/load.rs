//! Steady demand on one key from a fleet.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Fate, World, ms};

/// Requests that arrive at random, whether or not earlier ones have been answered.
#[derive(Clone, Copy, Debug)]
pub struct Load<'a> {
    pub terms: &'a str,
    pub processes: usize,
    pub per_second: u64,
    /// The share that goes to the first process, before the rest is spread over all.
    pub hot_share: f64,
    pub round_trip: Duration,
}

/// What happened while a [`Load`] was measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub asked: u64,
    pub admitted: u64,
    pub store_calls: u64,
}

impl Load<'_> {
    /// Measures for `seconds`, after two in which a bucket's first burst is used up.
    pub fn run(&self, seconds: u64) -> Tally {
        let (world, mut random) = (World::new(), StdRng::seed_from_u64(1));
        let fleet: Vec<_> = (0..self.processes).map(|_| world.process(self.terms)).collect();
        fleet.iter().for_each(|(_, wire)| wire.set(Fate::after(self.round_trip)));
        let calls = || fleet.iter().map(|(_, wire)| wire.calls()).sum::<u64>();
        let mut phase = |seconds: u64| {
            let (admitted, before, mut asked) = (Arc::new(AtomicU64::new(0)), calls(), 0);
            let (clock, mut due) = (world.clock(), 0.0);
            world.run(async {
                let mut passed = Duration::ZERO;
                while due < seconds as f64 {
                    let gap = Duration::from_micros((due * 1e6) as u64) - passed;
                    clock.sleep(gap).await;
                    passed += gap;
                    let hot = random.random_bool(self.hot_share);
                    let limiter = fleet[if hot { 0 } else { random.random_range(0..fleet.len()) }].0.clone();
                    let admitted = admitted.clone();
                    let mut request = async move {
                        admitted.fetch_add(limiter.check("key").await.is_ok().into(), Relaxed);
                    }
                    .boxed();
                    if request.as_mut().now_or_never().is_none() {
                        world.spawn(request).detach();
                    }
                    asked += 1;
                    due -= (1.0 - random.random::<f64>()).ln() / self.per_second as f64;
                }
            });
            (asked, admitted, calls() - before)
        };
        phase(2);
        let (asked, admitted, store_calls) = phase(seconds);
        world.pass(self.round_trip + ms(1));
        Tally { asked, admitted: admitted.load(Relaxed), store_calls }
    }
}
