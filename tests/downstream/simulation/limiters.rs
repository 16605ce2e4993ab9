//! Real limiters as the simulation's gate, with the count left alone, adapted, or moved by plain AIMD.

use std::time::{Duration, UNIX_EPOCH};

use throttlex::{Algorithm, Limit, Limiter, ManualClock, MemoryStore, Permit};

use super::run::{Gate, run};
use super::service::Ended;
use super::{Figure, Load, Micros, Profile, SECOND, Scenario, Second};

/// What moves the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Adaptive,
    Static,
    /// Adds 1 for each good call that found the limit at least half used, and multiplies by 0.9 for each
    /// that failed or missed the target.
    Aimd,
}

/// A limit and the service behind it.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub control: Control,
    pub algorithm: Algorithm,
    /// Requests a second.
    pub capacity: u64,
    /// How many requests make one simulated call, which costs that much.
    pub batch: u64,
    /// The written count, as a multiple of the one that suits the service.
    pub start: f64,
    pub profile: Profile,
    /// Whether the limit is told the profile's target.
    pub aims: bool,
    pub seed: u64,
}

struct Fleet {
    setup: Setup,
    limit: Limit,
    clock: ManualClock,
    now: Micros,
    /// Each process's limiter, and its count under AIMD.
    processes: Vec<(Limiter, u64)>,
}

impl Setup {
    pub fn new(algorithm: Algorithm, capacity: u64) -> Self {
        let (control, profile) = (Control::Adaptive, Profile::USUAL);
        Self { control, algorithm, capacity, batch: 1, start: 1.0, profile, aims: true, seed: 1 }
    }

    pub fn load(&self, scenario: Scenario) -> Load {
        scenario.load((self.capacity / self.batch) as f64, self.profile, self.seed)
    }

    pub fn run(&self, load: &Load) -> Vec<Second> {
        run(load, &mut Fleet::new(*self, load.processes))
    }

    /// Runs a scenario through real limiters.
    pub fn play(self, scenario: Scenario) -> Vec<Second> {
        self.run(&self.load(scenario))
    }

    /// The figures of a scenario. Where calls are so few that chance has a say, each is the median of
    /// several seeds.
    pub fn figures(self, scenario: Scenario, play: fn(Self, Scenario) -> Vec<Second>) -> Vec<Figure> {
        let seeds = if self.capacity / self.batch < 100 { 9 } else { 1 };
        let run = |seed| scenario.figures(&play(Self { seed, ..self }, scenario), self.profile);
        let runs: Vec<Vec<Figure>> = (self.seed..self.seed + seeds).map(run).collect();
        let median = |index: usize| {
            let mut figures: Vec<Figure> = runs.iter().map(|run| run[index]).collect();
            figures.sort_by(|left, right| left.value.total_cmp(&right.value));
            figures[figures.len() / 2]
        };
        (0..runs[0].len()).map(median).collect()
    }

    /// A rate suits the service at its capacity, and concurrency at one and a half times its workers. The
    /// bounds are a tenth and ten times the written count.
    pub fn limit(&self) -> Limit {
        let rate = self.capacity as f64 * self.start;
        let limit = match self.algorithm {
            Algorithm::Concurrent => {
                Limit::concurrent((1.5 * rate * self.profile.work as f64 / SECOND as f64).ceil() as u64)
            }
            algorithm => Limit::new(algorithm, rate as u64, Some(Duration::from_secs(1).into())),
        };
        let target = self.aims.then(|| Duration::from_micros(self.profile.target));
        limit.cost(self.batch).adaptive(limit.count.div_ceil(10), limit.count * 10, target)
    }
}

impl Fleet {
    fn new(setup: Setup, processes: usize) -> Self {
        let (clock, mut limit) = (ManualClock::at(UNIX_EPOCH), setup.limit());
        let store = MemoryStore::new().clock(clock.clone());
        let written = limit;
        limit.adaptive.take_if(|_| setup.control != Control::Adaptive);
        let builder = || Limiter::builder(limit).name("fleet").store(store.clone()).clock(clock.clone());
        let processes = (0..processes).map(|_| (builder().build().unwrap(), limit.count)).collect();
        Self { setup, limit: written, clock, now: 0, processes }
    }

    fn tick(&mut self, now: Micros) {
        self.clock.advance(Duration::from_micros(now - self.now));
        self.now = now;
    }

    fn aimd(&mut self, process: usize, bad: bool, remaining: u64) {
        let ((limiter, count), mut limit) = (&mut self.processes[process], self.limit);
        let bounds = limit.adaptive.take().unwrap();
        let moved = if bad { *count * 9 / 10 } else { *count + u64::from(2 * remaining <= *count) };
        limit.count = moved.clamp(bounds.low, bounds.high);
        if std::mem::replace(count, limit.count) != limit.count {
            limiter.set_limits(limit).unwrap();
        }
    }
}

impl Gate for Fleet {
    type Ticket = (usize, Permit);

    fn admit(&mut self, process: usize, now: Micros) -> Option<Self::Ticket> {
        self.tick(now);
        Some((process, self.processes[process].0.acquire(()).blocking().ok()?))
    }

    fn finish(
        &mut self,
        Ended { ticket: (process, permit), latency, failed }: Ended<Self::Ticket>,
        now: Micros,
    ) {
        self.tick(now);
        if self.setup.control == Control::Aimd {
            self.aimd(process, failed || latency > self.setup.profile.target, permit.remaining());
        }
        if failed { permit.fail() } else { permit.succeed() }
    }

    fn count(&mut self, now: Micros) -> f64 {
        self.tick(now);
        let counts =
            self.processes.iter().map(|(limiter, count)| limiter.health(()).count().unwrap_or(*count));
        counts.sum::<u64>() as f64 / self.processes.len() as f64
    }
}
