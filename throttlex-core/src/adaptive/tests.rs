//! What holds whatever a controller is told. How well it steers is for the simulation in `tests/downstream`.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Controller;
use crate::time::{CENTURY, DAY, MILLISECOND, Micros, SECOND};
use crate::{Limit, MAX_COUNT, Period};

#[derive(Clone, Copy, Debug)]
enum Step {
    Admit,
    Deny(Option<Micros>),
    Record { held: Micros, failed: bool },
    Wait(Micros),
    SetClock(Micros),
}

fn limits() -> impl Strategy<Value = Limit> {
    let counts = prop::array::uniform3(prop_oneof![1..30u64, 1..100_000u64, 1..=MAX_COUNT, Just(MAX_COUNT)]);
    let period = prop::sample::select(vec![MILLISECOND, SECOND, 60 * SECOND, 366 * DAY]);
    let target = prop::option::of(prop::sample::select(vec![1, 200 * MILLISECOND, Micros::MAX]));
    (counts, 0..6u8, period, target).prop_map(|(mut counts, kind, period, target)| {
        counts.sort_unstable();
        let ([low, count, high], period) = (counts, Duration::from_micros(period));
        let limit = match kind {
            0 => Limit::sliding(count, period),
            1 => Limit::fixed(count, Period::Month),
            2 => Limit::bucket(count, period),
            3 => Limit::bucket(count, period).burst(low.saturating_mul(50).min(MAX_COUNT)),
            4 => Limit::leaky(count, period),
            _ => Limit::concurrent(count),
        };
        limit.adaptive(low, high, target.map(Duration::from_micros))
    })
}

fn steps(time: impl Strategy<Value = Micros> + Clone, jumps: u32) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        10 => Just(Step::Admit),
        20 => prop::option::of(time.clone()).prop_map(Step::Deny),
        30 => (time.clone(), prop::bool::weighted(0.2)).prop_map(|(held, failed)| Step::Record { held, failed }),
        20 => time.clone().prop_map(Step::Wait),
        jumps => time.prop_map(Step::SetClock),
    ];
    prop::collection::vec(step, 0..300)
}

/// The time and the count after each step.
fn counts(limit: &Limit, steps: &[Step]) -> Vec<(Micros, u64)> {
    let (mut controller, mut now) = (Controller::new(limit, DAY).unwrap(), DAY);
    let count = |step: &Step| {
        match *step {
            Step::Admit => {
                controller.admitted(now);
                controller.charged(1, now);
            }
            Step::Deny(wait) => controller.denied(wait, now),
            Step::Record { held, failed } => controller.record(now.saturating_sub(held), failed, now),
            Step::Wait(time) => now = now.saturating_add(time),
            Step::SetClock(time) => now = time,
        }
        controller.pause(now);
        (now, controller.advance(now))
    };
    steps.iter().map(count).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn it_never_panics_or_leaves_its_bounds(
        limit in limits(),
        steps in steps(prop_oneof![20 => 0..SECOND, 2 => 0..CENTURY, 1 => any::<Micros>()], 2),
    ) {
        let bounds = limit.adaptive.map(|adaptive| adaptive.low..=adaptive.high).unwrap();
        prop_assert!(counts(&limit, &steps).iter().all(|(_, count)| bounds.contains(count)));
    }

    #[test]
    fn with_no_denial_it_never_rises(limit in limits(), mut steps in steps(0..SECOND, 0)) {
        steps.retain(|step| !matches!(step, Step::Deny(_)));
        let counts = counts(&limit, &steps);
        prop_assert!(counts.is_sorted_by(|earlier, later| earlier.1 >= later.1));
    }

    #[test]
    fn it_rises_by_at_most_a_tenth_in_5_s(mut limit in limits(), mut steps in steps(0..SECOND / 2, 0)) {
        limit.adaptive.iter_mut().for_each(|adaptive| adaptive.target = None);
        steps.retain(|step| !matches!(step, Step::Record { failed: true, .. }));
        let counts = counts(&limit, &steps);
        for (now, count) in &counts {
            let earlier = counts.iter().filter(|(then, _)| then + 4 * SECOND + SECOND / 2 < *now);
            let best = earlier.map(|(_, count)| *count).fold(limit.count, u64::max);
            prop_assert!(*count <= best + best / 10 + 1);
        }
    }
}

fn rate() -> Controller {
    Controller::new(&Limit::bucket(1_000, Duration::from_secs(1)).adaptive(10, 10_000, None), DAY).unwrap()
}

/// A call and a denial every millisecond from `start`. Gives the time at the end.
fn press(controller: &mut Controller, start: Micros, length: Micros, fails: impl Fn(u64) -> bool) -> Micros {
    for call in 0..length / MILLISECOND {
        let now = start + call * MILLISECOND;
        controller.admitted(now);
        controller.denied(None, now);
        controller.record(now, fails(call), now);
    }
    start + length
}

#[test]
fn only_a_valid_adaptive_limit_has_a_controller() {
    assert!(Controller::new(&Limit::concurrent(5), 0).is_none());
    assert!(Controller::new(&Limit::concurrent(5).adaptive(6, 7, None), 0).is_none());
}

#[test]
fn short_surges_do_not_add_up() {
    let mut controller = rate();
    for surge in 0..10 {
        press(&mut controller, DAY + surge * 15 * SECOND, 5 * SECOND, |_| false);
    }
    assert_eq!(controller.count(), 1_000);
}

#[test]
fn a_blip_costs_little_and_an_outage_much() {
    for (failing, counts) in [(50, 850..1_000), (5_000, 10..11)] {
        let mut controller = rate();
        let now = press(&mut controller, DAY, 3 * SECOND, |_| false);
        press(&mut controller, now, 5 * SECOND, |call| call < failing);
        assert!(counts.contains(&controller.count()), "{failing}: {}", controller.count());
    }
}

#[test]
fn uneven_latency_within_the_target_is_no_queue() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for limit in [Limit::bucket(20, Duration::from_secs(1)), Limit::concurrent(20)] {
        let limit = limit.adaptive(20, 40, Some(Duration::from_millis(300)));
        let mut controller = Controller::new(&limit, DAY).unwrap();
        for now in (DAY..DAY + 120 * SECOND).step_by(50_000) {
            controller.denied(None, now);
            controller.record(now - random.random_range(50..250) * MILLISECOND, false, now);
        }
        assert!(controller.count() >= 36, "{limit}: {}", controller.count());
    }
}

#[test]
fn a_large_sliding_window_is_paced_from_a_cut_until_demand_lets_up() {
    let limit = Limit::sliding(10_000, Duration::from_secs(11)).adaptive(10_000, 20_000, None);
    let mut controller = Controller::new(&limit, DAY).unwrap();
    controller.charged(10_000, DAY);
    assert_eq!(controller.pause(DAY), 0);

    // 1.1 times the even rate is one a millisecond, and a twentieth of the period is 550 ms.
    let now = press(&mut controller, DAY, 100 * MILLISECOND, |_| true);
    assert_eq!(controller.pause(now), 0);
    controller.charged(551, now);
    assert_eq!(controller.pause(now), MILLISECOND);
    controller.advance(now + 60 * SECOND);
    controller.charged(10_000, now + 60 * SECOND);
    assert_eq!(controller.pause(now + 60 * SECOND), 0);
}

#[test]
fn it_goes_on_after_the_clock_has_stepped_back() {
    let mut controller = rate();
    press(&mut controller, DAY, SECOND, |_| true);
    let before = controller.count();
    press(&mut controller, SECOND, SECOND, |_| true);
    assert!(controller.count() <= before / 2);
}
