//! Adaptive limits reach every figure of the simulation, with one set of parameters.
//!
//! The figures come from the bare controller, which is quick enough in a debug build, and real limiters are
//! held to do exactly what it does. The benchmark `adaptive` takes every figure through real limiters.

use throttlex::Algorithm::{self, Bucket, Concurrent, Sliding};

use crate::bare;
use crate::simulation::{Control, Scenario, Setup, goodput};

const ALGORITHMS: [Algorithm; 3] = [Sliding, Bucket, Concurrent];

fn assert_meets(setup: Setup, scenario: Scenario) {
    for figure in setup.figures(scenario, bare::run) {
        assert!(figure.is_met(), "{}: {figure:?} with {setup:?}", scenario.title());
    }
}

fn assert_meets_all(capacity: u64, batch: u64) {
    for algorithm in ALGORITHMS {
        for scenario in Scenario::ALL.into_iter().filter(|scenario| scenario.applies_to(algorithm)) {
            assert_meets(Setup { batch, ..Setup::new(algorithm, capacity) }, scenario);
        }
    }
}

#[test]
fn at_20_a_second() {
    assert_meets_all(20, 1);
}

#[test]
fn at_500_a_second() {
    assert_meets_all(500, 1);
}

#[test]
fn at_20_000_a_second_in_batches() {
    assert_meets_all(20_000, 100);
}

#[test]
fn real_limiters_do_just_what_the_bare_controller_does() {
    for setup in ALGORITHMS.map(|algorithm| Setup::new(algorithm, 20)) {
        for scenario in [Scenario::Halves, Scenario::Doubles, Scenario::Fleet] {
            let (real, bare) = (setup.play(scenario), bare::run(setup, scenario));
            let difference = real.iter().zip(&bare).enumerate().find(|(_, (real, bare))| real != bare);
            assert_eq!(difference, None, "{scenario:?} with {setup:?}");
        }
    }
}

#[test]
fn from_a_count_that_is_far_off() {
    for algorithm in ALGORITHMS {
        for start in [0.5, 3.0] {
            let setup = Setup { start, ..Setup::new(algorithm, 100) };
            assert_meets(setup, Scenario::Steady);
        }
    }
}

#[test]
fn a_cut_gives_up_little_of_what_capacity_is_left() {
    for algorithm in ALGORITHMS {
        let good = goodput(&bare::run(Setup::new(algorithm, 100), Scenario::Halves)[100..130]);
        assert!(good >= 80.0, "{algorithm}: {good}");
    }
}

#[test]
fn with_no_target_timeouts_alone_find_the_capacity() {
    for algorithm in ALGORITHMS {
        let mut setup = Setup { aims: false, start: 3.0, ..Setup::new(algorithm, 100) };
        setup.profile.target = setup.profile.timeout;
        let good = goodput(&bare::run(setup, Scenario::Steady)[90..]);
        assert!(good >= 80.0, "{algorithm}: {good}");
    }
}

#[test]
fn the_figures_are_not_met_by_just_any_limit() {
    let misses = |control, scenario| {
        let setup = Setup { control, ..Setup::new(Bucket, 20) };
        Scenario::figures(scenario, &setup.play(scenario), setup.profile)
            .iter()
            .any(|figure| !figure.is_met())
    };
    assert!(misses(Control::Static, Scenario::Halves) && misses(Control::Static, Scenario::Doubles));
    assert!(misses(Control::Aimd, Scenario::Steady) && misses(Control::Aimd, Scenario::Surge));
}
