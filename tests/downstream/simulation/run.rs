//! Random demand, through a limit, into a service.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::service::{Ended, Profile, Service};
use super::{Micros, SECOND};

/// How often in a second the limit is read.
const READINGS: u64 = 10;

/// Whatever stands between callers and the service.
pub trait Gate {
    type Ticket;

    fn admit(&mut self, process: usize, now: Micros) -> Option<Self::Ticket>;
    fn finish(&mut self, ended: Ended<Self::Ticket>, now: Micros);
    /// The count, or the mean of the processes' counts.
    fn count(&mut self, now: Micros) -> f64;
}

/// A stretch of time with one demand and one capacity, both in calls a second.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub seconds: usize,
    pub demand: f64,
    pub capacity: f64,
}

/// All that decides a run but its gate.
#[derive(Clone, Debug)]
pub struct Load {
    pub stages: Vec<Stage>,
    pub profile: Profile,
    /// The share of calls that fail whatever the load.
    pub faults: f64,
    pub processes: usize,
    pub seed: u64,
}

/// What happened in one second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Second {
    pub capacity: f64,
    pub admitted: u64,
    pub ended: u64,
    /// The calls that succeeded within the target.
    pub good: u64,
    /// Summed over the calls that ended. A refusal counts as a timeout.
    pub latency: Micros,
    pub counts: Vec<f64>,
}

impl Second {
    pub fn mean_latency(&self) -> Micros {
        self.latency / self.ended.max(1)
    }
}

pub fn run<G: Gate>(load: &Load, gate: &mut G) -> Vec<Second> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(!load.seed);
    let mut service = Service::new(load.profile, load.faults, load.seed);
    let mut seconds = Vec::new();
    for stage in load.stages.iter().flat_map(|stage| std::iter::repeat_n(stage, stage.seconds)) {
        let start = seconds.len() as Micros * SECOND;
        let mut second = Second { capacity: stage.capacity, ..Second::default() };
        service.set_capacity(stage.capacity, start);
        let gap = |uniform: f64| -(1.0 - uniform).ln() * SECOND as f64 / stage.demand;
        let mut arrival = start as f64 + gap(random.random());
        for reading in (1..=READINGS).map(|reading| start + reading * SECOND / READINGS) {
            loop {
                let event = service.next_event();
                let now = event.min(arrival as Micros);
                if now >= reading {
                    break;
                }
                let ended = if now == event {
                    service.step(now)
                } else {
                    arrival += gap(random.random());
                    let process = if load.processes > 1 { random.random_range(..load.processes) } else { 0 };
                    let ticket = gate.admit(process, now);
                    second.admitted += u64::from(ticket.is_some());
                    ticket.and_then(|ticket| service.call(ticket, now))
                };
                if let Some(ended) = ended {
                    second.ended += 1;
                    second.good += u64::from(!ended.failed && ended.latency <= load.profile.target);
                    second.latency += if ended.latency == 0 { load.profile.timeout } else { ended.latency };
                    gate.finish(ended, now);
                }
            }
            second.counts.push(gate.count(reading));
        }
        seconds.push(second);
    }
    seconds
}
