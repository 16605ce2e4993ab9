//! Makes a failing timeline as short as it can.
//!
//! Steps depend on the limits drawn before them, which proptest's own shrinking handles by drawing anew,
//! and its value trees cannot cross threads. So timelines are shrunk as plain values.

use std::time::{Duration, Instant};

use super::harness::Harness;
use super::player::{Mismatch, play};
use super::timeline::{Step, Timeline};
use crate::amendment::Action;
use crate::request::{Charge, Few, Mode, Part};

const TIME_LIMIT: Duration = Duration::from_secs(15);
/// Ends the search sooner where a timeline fails only because it is long.
const MAX_STEPS: usize = 10_000;

struct Shrinker<'a> {
    harness: &'a Harness,
    best: (Timeline, Mismatch),
    began: Instant,
    steps_played: usize,
}

pub(super) async fn shrink(
    harness: &Harness,
    mut timeline: Timeline,
    mismatch: Mismatch,
) -> (Timeline, Mismatch) {
    timeline.steps.truncate(mismatch.steps);
    let mut shrinker =
        Shrinker { harness, best: (timeline, mismatch), began: Instant::now(), steps_played: 0 };
    while shrinker.remove_steps().await | shrinker.simplify_steps().await {}
    shrinker.best
}

impl Shrinker<'_> {
    async fn remove_steps(&mut self) -> bool {
        let (before, mut run) = (self.len(), self.len());
        while run > 0 {
            let mut end = self.len();
            while end >= run {
                end -= if self.replace(end - run, end, None).await { run } else { run.div_ceil(2) };
            }
            run /= 2;
        }
        self.len() < before
    }

    async fn simplify_steps(&mut self) -> bool {
        let mut shrunk = false;
        for index in 0..self.len() {
            for step in simpler(&self.best.0.steps[index]) {
                if self.replace(index, index + 1, Some(step)).await {
                    shrunk = true;
                    break;
                }
            }
        }
        shrunk
    }

    /// Keeps the change if the timeline still fails.
    async fn replace(&mut self, start: usize, end: usize, step: Option<Step>) -> bool {
        if self.began.elapsed() > TIME_LIMIT || self.steps_played > MAX_STEPS {
            return false;
        }
        let mut timeline = self.best.0.clone();
        timeline.steps.splice(start..end, step);
        self.steps_played += timeline.steps.len();
        let Err(mismatch) = play(self.harness, &timeline).await else { return false };
        self.best = (timeline, mismatch);
        true
    }

    fn len(&self) -> usize {
        self.best.0.steps.len()
    }
}

fn simpler(step: &Step) -> Vec<Step> {
    match step {
        Step::Decide(mode, parts) => {
            let plain = matches!(mode, Mode::Hold { .. }).then(|| Step::Decide(Mode::Check, parts.clone()));
            smaller(parts, simpler_parts).map(|parts| Step::Decide(*mode, parts)).chain(plain).collect()
        }
        Step::Amend(scope, key, Action::Add { ticket, charges }) => smaller(charges, simpler_charges)
            .map(|charges| Step::Amend(*scope, *key, Action::Add { ticket: *ticket, charges }))
            .collect(),
        Step::Abandon { polls, parts } => {
            let smaller = smaller(parts, simpler_parts).map(|parts| Step::Abandon { polls: *polls, parts });
            [Step::Decide(Mode::Check, parts.clone())].into_iter().chain(smaller).collect()
        }
        Step::Crowd { threads, parts } if parts.len() > 1 => {
            let halves = parts.chunks(parts.len().div_ceil(2));
            halves.map(|half| Step::Crowd { threads: *threads, parts: half.into() }).collect()
        }
        Step::Race { callers, threads, step } => {
            let race = |callers, step| Step::Race { callers, threads: *threads, step: Box::new(step) };
            let fewer =
                [2, callers / 2, callers.saturating_sub(1)].into_iter().filter(|n| (2..*callers).contains(n));
            let fewer = fewer.map(|callers| race(callers, (**step).clone()));
            let smaller = simpler(step).into_iter().map(|step| race(*callers, step));
            let on_one_task =
                threads.then(|| Step::Race { callers: *callers, threads: false, step: step.clone() });
            [(**step).clone()].into_iter().chain(on_one_task).chain(fewer).chain(smaller).collect()
        }
        _ => Vec::new(),
    }
}

fn simpler_parts(part: &Part) -> Vec<Part> {
    let unbanning = part.ban.map(|_| Part { ban: None, ..part.clone() });
    let smaller = smaller(&part.charges, simpler_charges).map(|charges| Part { charges, ..part.clone() });
    unbanning.into_iter().chain(smaller).collect()
}

fn simpler_charges(charge: &Charge) -> Vec<Charge> {
    let exact = (charge.up_to > 0).then_some(Charge { up_to: 0, ..*charge });
    exact.into_iter().chain((charge.cost > 1).then_some(Charge { cost: 1, ..*charge })).collect()
}

/// The list without one of its items, or with one made simpler. Never an empty list.
fn smaller<T: Clone>(items: &[T], simpler: fn(&T) -> Vec<T>) -> impl Iterator<Item = Few<T>> {
    let with = move |index: usize, item: Option<T>| {
        items[..index].iter().cloned().chain(item).chain(items[index + 1..].iter().cloned()).collect()
    };
    let without = (0..items.len()).filter(|_| items.len() > 1).map(move |index| with(index, None));
    without.chain(
        (0..items.len()).flat_map(move |index| {
            simpler(&items[index]).into_iter().map(move |item| with(index, Some(item)))
        }),
    )
}
