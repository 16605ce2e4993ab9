//! A fleet with random limits, demand and faults, all drawn from a seed.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use throttlex::store::Micros;
use throttlex::{Algorithm, BreakerSettings, Clock, Limiter};

use crate::sim::{Fate, Skew, Wire, World, ms};

/// Thousandths by which a clock may run fast or slow.
pub const DRIFT: i64 = 50;
/// Short enough that no process has dropped out of the heartbeat's count by the end.
const LONGEST: Micros = 2_000_000;

#[derive(Debug)]
pub struct Scenario {
    pub processes: usize,
    pub limits: Vec<Rate>,
    pub lease: Micros,
    pub skewed: bool,
    /// Whether the number of processes is left to the heartbeat.
    learns: bool,
    length: Micros,
    random: SmallRng,
}

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub algorithm: Algorithm,
    pub count: u64,
    pub burst: u64,
    pub period: Micros,
}

/// What came of a [`Scenario`].
#[derive(Debug, PartialEq)]
pub struct History {
    pub admissions: Vec<Admission>,
    /// For each process, what the store has charged it and not been asked to give back.
    pub balances: Vec<i64>,
    /// For each process, when it asked for slices.
    pub slices: Vec<Vec<Micros>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub process: usize,
    /// From the call to its answer, by the store's clock and by the process's own.
    pub during: Range<Micros>,
    pub locally: Range<Micros>,
    /// After any settlement.
    pub cost: u64,
    pub degraded: bool,
}

/// A time in which some processes have trouble with the store.
#[derive(Clone)]
struct Trouble {
    during: Range<Micros>,
    /// It hits the processes whose number is a multiple of this.
    every: usize,
    /// `None` is a store that stalls, and then applies all that it was sent.
    fate: Option<Fate>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let processes =
            if seed % 100 == 99 { 200 } else { 200_f64.powf(random.random::<f64>().powi(2)) as usize };
        let period = *[50_000, 200_000, 500_000].choose(&mut random).unwrap();
        let mut limits = vec![Rate::random(&mut random, period, 1)];
        if random.random_bool(0.2) {
            limits.push(Rate::random(&mut random, 2 * period, 2));
        }
        let lease = period * [0, 1, 1, 2, 2, 4, 4, 12].choose(&mut random).unwrap() / 8;
        let (skewed, learns) = (random.random_bool(0.5), random.random_bool(0.25));
        Self { processes, limits, lease, skewed, learns, length: (3 * period).min(LONGEST), random }
    }

    pub fn run(&mut self) -> History {
        let world = World::new();
        let begins = world.now() + if self.learns { 6_000_000 } else { 0 };
        let troubles: Vec<_> = (0..self.random.random_range(0..4)).map(|_| self.trouble(begins)).collect();
        let fleet: Vec<_> =
            (0..self.processes).map(|index| self.process(&world, index, begins, &troubles)).collect();
        let (admissions, mut tasks) = (Arc::new(Mutex::new(Vec::new())), Vec::new());
        let hot_share = *[0.0, 0.5, 0.9].choose(&mut self.random).unwrap();
        let mut demand = (self.limits[0].count as f64 * self.random.random_range(3.0..8.0)) as i64;
        while demand > 0 {
            let hot = self.random.random_bool(hot_share);
            let index = if hot { 0 } else { self.random.random_range(0..self.processes) };
            let costs: Vec<u64> = (0..self.random.random_range(1..50))
                .map(|_| *[1, 1, 1, 2, 2, 3, 5].choose(&mut self.random).unwrap())
                .collect();
            demand -= costs.iter().sum::<u64>() as i64;
            let burst = Burst {
                process: fleet[index].clone(),
                at: begins + self.random.random_range(0..self.length),
                gap: Duration::from_micros(self.random.random_range(0..self.length / 600)),
                settles: self.random.random_bool(0.1),
                shuts_down: self.random.random_bool(0.02),
                costs,
            };
            tasks.push(world.spawn(burst.run(world.clock(), admissions.clone())));
        }
        world.run(join_all(tasks));
        // Lets the last slices go back.
        world.pass(Duration::from_micros(2 * self.lease) + ms(100));
        let balances = fleet.iter().map(|process| process.wire.balance()).collect();
        let slices = fleet.iter().map(|process| process.wire.slices()).collect();
        History { admissions: std::mem::take(&mut admissions.lock().unwrap()), balances, slices }
    }

    fn trouble(&mut self, begins: Micros) -> Trouble {
        let from = begins + self.random.random_range(0..self.length);
        let fates = [
            None,
            Some(Fate::refused()),
            Some(Fate::SWALLOWED),
            Some(Fate::reply_lost()),
            Some(Fate::REPLY_SWALLOWED),
        ];
        Trouble {
            during: from..from + self.random.random_range(0..self.length / 2),
            every: self.random.random_range(1..4),
            fate: fates.choose(&mut self.random).unwrap().clone(),
        }
    }

    fn process(&mut self, world: &World, index: usize, begins: Micros, troubles: &[Trouble]) -> Process {
        let mut random = SmallRng::seed_from_u64(self.random.random());
        let skew = Skew {
            offset: random.random_range(-3_600_000_000..3_600_000_000),
            drift: *[-DRIFT, 0, DRIFT].choose(&mut random).unwrap(),
        };
        let clock = world.skewed_clock(if self.skewed { skew } else { Skew::default() });
        let crashes =
            if random.random_bool(0.1) { begins + random.random_range(0..self.length) } else { Micros::MAX };
        let latency = self.length / [3_000, 1_000, 300, 60].choose(&mut random).unwrap();
        let loss = *[0.0, 0.0, 0.01, 0.1].choose(&mut random).unwrap();
        let (wire, troubles) = (world.wire(), troubles.to_vec());
        wire.weather(move |call| {
            let [there, back] = [(); 2].map(|()| Duration::from_micros(random.random_range(1..latency)));
            let hits =
                |trouble: &&Trouble| trouble.during.contains(&call.at) && index.is_multiple_of(trouble.every);
            match troubles.iter().find(hits) {
                _ if call.at >= crashes => Fate::SWALLOWED,
                Some(Trouble { fate: Some(fate), .. }) => fate.clone().taking(there, back),
                Some(stall) => Fate::ANSWERED.taking(Duration::from_micros(stall.during.end - call.at), back),
                None if call.at >= begins && random.random_bool(loss) => {
                    Fate::reply_lost().taking(there, back)
                }
                None => Fate::ANSWERED.taking(there, back),
            }
        });
        let limits: Vec<_> = self.limits.iter().map(Rate::text).collect();
        let mut builder = world
            .builder(&limits.join(", "), &wire)
            .clock(clock.clone())
            .memory_budget(256 << 10)
            .store_timeout(Duration::from_micros(self.length / 20))
            .store_breaker(BreakerSettings::new(50, 6).open(Duration::from_micros(self.length / 10)));
        if self.lease > 0 {
            builder = builder.lease(Duration::from_micros(self.lease));
        }
        if !self.learns {
            builder = builder.nodes(self.processes as u64);
        }
        Process { index, limiter: builder.build().unwrap(), wire, clock: Arc::new(clock), crashes }
    }
}

impl Rate {
    fn random(random: &mut SmallRng, period: Micros, scale: u64) -> Self {
        let algorithm = *[Algorithm::Sliding, Algorithm::Fixed, Algorithm::Bucket].choose(random).unwrap();
        let count = scale * random.random_range(60..250);
        let burst =
            if algorithm == Algorithm::Bucket { random.random_range(count / 2..2 * count) } else { count };
        Self { algorithm, count, burst, period }
    }

    fn text(&self) -> String {
        let Self { algorithm, count, burst, period } = *self;
        let kind =
            if algorithm == Algorithm::Bucket { format!("burst {burst}") } else { algorithm.to_string() };
        format!("{count}/{}ms {kind}", period / 1_000)
    }
}

#[derive(Clone)]
struct Process {
    index: usize,
    limiter: Limiter,
    wire: Wire,
    clock: Arc<dyn Clock>,
    crashes: Micros,
}

/// Requests that one caller makes in a row.
struct Burst {
    process: Process,
    at: Micros,
    gap: Duration,
    costs: Vec<u64>,
    /// Whether it asks for too much, and then settles.
    settles: bool,
    shuts_down: bool,
}

impl Burst {
    async fn run(self, time: impl Clock, admissions: Arc<Mutex<Vec<Admission>>>) {
        let Process { index, limiter, clock, crashes, .. } = &self.process;
        time.sleep_until(self.at).await;
        for &cost in self.costs.iter().take_while(|_| time.now() < *crashes) {
            let (began, began_locally) = (time.now(), clock.now());
            let admit = |degraded| {
                let (during, locally) = (began..time.now(), began_locally..clock.now());
                admissions.lock().unwrap().push(Admission {
                    process: *index,
                    during,
                    locally,
                    cost,
                    degraded,
                });
            };
            if !self.settles {
                limiter.check("key").cost(cost).await.iter().for_each(|allowed| admit(allowed.degraded()));
            } else if let Ok(permit) = limiter.acquire("key").cost(cost + 2).await {
                admit(permit.degraded());
                permit.settle(cost).await;
            }
            time.sleep_until(time.now() + self.gap.as_micros() as Micros).await;
        }
        if self.shuts_down {
            limiter.shutdown().await;
        }
    }
}
