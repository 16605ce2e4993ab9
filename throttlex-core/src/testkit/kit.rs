//! The kit's settings, and its run.

use std::io::{self, Write};
use std::time::Duration;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::harness::Harness;
use super::player::play;
use super::property::Property;
use super::report::Failure;
use super::shrink::shrink;
use super::strategy;
use super::timeline::Timeline;
use super::wording;
use crate::clock::ManualClock;
use crate::store::Store;

/// Tests a store on every [`Property`], with the default settings.
///
/// `open` must give a store that decides, and expires its state, by the clock that it is handed. It is
/// called three times. If the stores that it gives share their state, as connections to one database do,
/// calls alternate and race between them; otherwise the first takes all calls, a swap that does not
/// compare goes unseen, and a pass comes with a warning on standard error.
///
/// The kit uses limiter names that start with `testkit-` and a random number, and changes no other state.
/// Its clock stays before 2026, so real state in the same back end never looks expired. Runs that share a
/// back end should take turns, as each has its own clock.
///
/// # Panics
///
/// With a report, if the store is wrong.
pub async fn check<S: Store, F: Future<Output = S>>(open: impl FnMut(ManualClock) -> F) {
    Kit::new().check(open).await;
}

/// The kit with settings of your own.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kit {
    properties: Vec<Property>,
    cases: u32,
    seed: u64,
    timeout: Duration,
}

impl Kit {
    /// Every property, 48 cases, and the seed in the variable `THROTTLEX_SEED` or else 0.
    ///
    /// # Panics
    ///
    /// If that variable is not a whole number.
    pub fn new() -> Self {
        let seed = seed_from_environment();
        Self { properties: Property::ALL.to_vec(), cases: 48, seed, timeout: Duration::from_secs(30) }
    }

    /// Sets how many timelines each property gets, at least 1. Those with long timelines get fewer.
    pub fn cases(self, cases: u32) -> Self {
        Self { cases: cases.max(1), ..self }
    }

    /// Sets the seed. The same seed gives a property the same timelines, whichever others run.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets how long one call may take in real time. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Tests this property and no other.
    pub fn only(self, property: Property) -> Self {
        Self { properties: vec![property], ..self }
    }

    /// Leaves a property out. A back end that expires state by its own clock cannot show
    /// [`Property::Reclaiming`].
    pub fn skip(mut self, property: Property) -> Self {
        self.properties.retain(|other| *other != property);
        self
    }

    /// As [`check`], with these settings.
    ///
    /// # Panics
    ///
    /// With a report, if the store is wrong.
    pub async fn check<S: Store, F: Future<Output = S>>(self, open: impl FnMut(ManualClock) -> F) {
        if let Err(failure) = self.run(open).await {
            panic!("{failure}");
        }
    }

    /// As [`check`](Self::check), but returns the first failure.
    pub async fn run<S: Store, F: Future<Output = S>>(
        self,
        open: impl FnMut(ManualClock) -> F,
    ) -> Result<(), Failure> {
        let harness = Harness::open(open, self.timeout).await;
        for &property in &self.properties {
            for case in 0..self.cases_of(property) {
                let played = test(&harness, self.generate(property, case)).await;
                played.map_err(|failure| Failure { origin: Some((property, self.seed)), ..failure })?;
            }
        }
        if self.properties.contains(&Property::Races) && !harness.is_shared() && !harness.is_in_process() {
            // Not `eprintln!`, whose output the harness hides when a test passes.
            let _ = writeln!(io::stderr(), "{}", wording::UNSHARED);
        }
        Ok(())
    }

    /// Plays one timeline, such as that of a [`Failure`] or one from the [strategies](strategy). If it
    /// fails, it is shrunk like any other.
    pub async fn play<S: Store, F: Future<Output = S>>(
        self,
        timeline: Timeline,
        open: impl FnMut(ManualClock) -> F,
    ) -> Result<(), Failure> {
        test(&Harness::open(open, self.timeout).await, timeline).await
    }

    fn cases_of(&self, property: Property) -> u32 {
        match property {
            Property::ManyKeys | Property::LargeValues => self.cases.div_ceil(48),
            Property::FullLogs | Property::LongLives | Property::ManyLimits => self.cases.div_ceil(24),
            Property::Sweeps => self.cases.div_ceil(12),
            Property::Reclaiming => self.cases.div_ceil(4),
            Property::Races => self.cases.div_ceil(2),
            _ => self.cases,
        }
    }

    fn generate(&self, property: Property, case: u32) -> Timeline {
        let seed = [self.seed, property as u64, case.into(), 0].map(u64::to_le_bytes);
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, seed.as_flattened());
        let mut runner = TestRunner::new_with_rng(Config::default(), rng);
        strategy::timeline(property).new_tree(&mut runner).expect("the strategies reject little").current()
    }
}

impl Default for Kit {
    fn default() -> Self {
        Self::new()
    }
}

async fn test(harness: &Harness, timeline: Timeline) -> Result<(), Failure> {
    let Err(mismatch) = play(harness, &timeline).await else { return Ok(()) };
    let (timeline, mismatch) = shrink(harness, timeline, mismatch).await;
    let hint = if harness.ignores_clock().await { wording::OTHER_CLOCK } else { "" };
    Err(Failure { origin: None, finding: mismatch.finding + hint, timeline, rows: mismatch.rows })
}

pub(super) fn seed_from_environment() -> u64 {
    std::env::var("THROTTLEX_SEED").ok().filter(|text| !text.trim().is_empty()).map_or(0, |text| {
        text.trim().parse().unwrap_or_else(|_| panic!("THROTTLEX_SEED is {text:?}, not a whole number"))
    })
}
