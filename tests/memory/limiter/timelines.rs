//! One key, one list of limits, and the right decision at each step.

use std::time::Duration;

use crate::{limiter, micros};

/// `Pass(remaining, reset_after)` or `Deny(remaining, retry_after, reset_after)`, in microseconds.
#[derive(Debug, PartialEq)]
enum Answer {
    Pass(u64, u64),
    Deny(u64, Option<u64>, u64),
}
use Answer::{Deny, Pass};

/// Each step is the microseconds since 2026-01-01T00:00:00Z, a cost, and the answer of `peek`, `check` and
/// `acquire` alike.
#[track_caller]
fn run(limits: &str, steps: &[(u64, u64, Answer)]) {
    let (limiter, clock) = limiter(limits);
    let start = clock.time();
    for (at, cost, expected) in steps {
        clock.set(start + Duration::from_micros(*at));
        let answers = [
            limiter.peek("checked").cost(*cost).blocking(),
            limiter.check("checked").cost(*cost).blocking(),
            limiter.acquire("acquired").cost(*cost).blocking().map(|permit| (*permit).clone()),
        ];
        for answer in answers {
            let answer = match answer {
                Ok(allowed) => Pass(allowed.remaining(), micros(allowed.reset_after())),
                Err(denied) => {
                    Deny(denied.remaining(), denied.retry_after().map(micros), micros(denied.reset_after()))
                }
            };
            assert_eq!(answer, *expected, "a cost of {cost} at {at} us");
        }
    }
}

#[test]
fn a_bucket_holds_no_extra_unit_after_idling() {
    let steps = [
        (0, 1, Pass(4, 200_000)),
        (0, 1, Pass(3, 400_000)),
        (0, 1, Pass(2, 600_000)),
        (0, 1, Pass(1, 800_000)),
        (0, 1, Pass(0, 1_000_000)),
        (0, 1, Deny(0, Some(200_000), 1_000_000)),
        (2_000_000, 1, Pass(4, 200_000)),
        (2_000_000, 1, Pass(3, 400_000)),
        (2_000_000, 1, Pass(2, 600_000)),
        (2_000_000, 1, Pass(1, 800_000)),
        (2_000_000, 1, Pass(0, 1_000_000)),
        (2_000_000, 1, Deny(0, Some(200_000), 1_000_000)),
    ];
    run("5/s bucket", &steps);
}

#[test]
fn a_long_idle_does_not_overflow() {
    let steps = [
        (0, 1, Pass(999_999, 1)),
        (43_200_000_000, 1, Pass(999_999, 1)),
        (315_360_000_000_000, 1, Pass(999_999, 1)),
    ];
    run("1M/s bucket", &steps);
}

#[test]
fn a_high_rate_is_not_cut_to_zero() {
    let steps = [(0, 1, Pass(0, 500)), (499, 1, Deny(0, Some(1), 1)), (500, 1, Pass(0, 500))];
    run("2000/s burst 1", &steps);
}

#[test]
fn a_rate_that_is_no_whole_number_of_nanoseconds_stays_exact() {
    let steps = [
        (0, 600_000_000, Pass(0, 1_000_000)),
        (500_000, 300_000_001, Deny(300_000_000, Some(1), 500_000)),
        (500_000, 300_000_000, Pass(0, 1_000_000)),
        (500_000, 1, Deny(0, Some(1), 1_000_000)),
    ];
    run("600M/s bucket", &steps);
}

#[test]
fn thirds_do_not_drift() {
    let steps = [
        (0, 3, Pass(0, 1_000_000)),
        (333_333, 1, Deny(0, Some(1), 666_667)),
        (333_334, 1, Pass(0, 1_000_000)),
        (666_666, 1, Deny(0, Some(1), 666_668)),
        (666_667, 1, Pass(0, 1_000_000)),
        (1_000_000, 1, Pass(0, 1_000_000)),
        (1_000_000, 1, Deny(0, Some(333_334), 1_000_000)),
    ];
    run("3/s bucket", &steps);
}

#[test]
fn refill_is_not_rounded_up() {
    let steps = [
        (0, 6, Pass(0, 60_000_000)),
        (5_100_000, 1, Deny(0, Some(4_900_000), 54_900_000)),
        (9_999_999, 1, Deny(0, Some(1), 50_000_001)),
        (10_000_000, 1, Pass(0, 60_000_000)),
    ];
    run("6/min bucket", &steps);
}

#[test]
fn count_times_period_passes_53_bits() {
    let steps = [
        (0, 999_999_999_999_989, Pass(0, 31_536_000_000_000)),
        (1_000_000, 31_709_792, Deny(31_709_791, Some(1), 31_535_999_000_000)),
        (1_000_000, 31_709_791, Pass(0, 31_536_000_000_000)),
        (8_640_000_000_000, 273_972_571_029_933, Deny(273_972_571_029_932, Some(1), 22_896_001_000_000)),
        (8_640_000_000_000, 1, Pass(273_972_571_029_931, 22_896_001_000_001)),
    ];
    run("999999999999989/365d bucket", &steps);
}

#[test]
fn a_count_of_zero_admits_nothing() {
    let steps = [(0, 1, Deny(0, None, 0)), (5_000_000, 1, Deny(0, None, 0))];
    run("0/s", &steps);
}

#[test]
fn a_cost_above_capacity_is_never_admitted_and_burns_nothing() {
    let steps =
        [(0, 5, Pass(5, 60_000_000)), (0, 100, Deny(5, None, 60_000_000)), (0, 5, Pass(0, 60_000_000))];
    run("10/min", &steps);
}

#[test]
fn a_denial_burns_nothing() {
    let steps = [
        (0, 8, Pass(2, 60_000_000)),
        (1_000_000, 5, Deny(2, Some(59_000_000), 59_000_000)),
        (2_000_000, 2, Pass(0, 58_000_000)),
        (3_000_000, 1, Deny(0, Some(57_000_000), 57_000_000)),
        (60_000_000, 10, Pass(0, 60_000_000)),
    ];
    run("10/min fixed", &steps);
}

#[test]
fn a_sliding_limit_of_one_admits_one() {
    let steps = [
        (0, 1, Pass(0, 10_000_000)),
        (9_999_999, 1, Deny(0, Some(1), 1)),
        (10_000_000, 1, Pass(0, 10_000_000)),
    ];
    run("1/10s", &steps);
}

#[test]
fn a_sliding_window_frees_each_admission_in_turn() {
    let steps = [
        (0, 1, Pass(2, 10_000_000)),
        (4_000_000, 1, Pass(1, 10_000_000)),
        (8_000_000, 1, Pass(0, 10_000_000)),
        (9_000_000, 1, Deny(0, Some(1_000_000), 9_000_000)),
        (9_000_000, 2, Deny(0, Some(5_000_000), 9_000_000)),
        (10_000_000, 1, Pass(0, 10_000_000)),
        (10_000_000, 1, Deny(0, Some(4_000_000), 10_000_000)),
        (18_000_000, 2, Pass(0, 10_000_000)),
    ];
    run("3/10s", &steps);
}

#[test]
fn hammering_a_sliding_window_does_not_prolong_the_wait() {
    let steps = [
        (0, 1, Pass(1, 1_000_000)),
        (0, 1, Pass(0, 1_000_000)),
        (500_000, 1, Deny(0, Some(500_000), 500_000)),
        (900_000, 1, Deny(0, Some(100_000), 100_000)),
        (990_000, 1, Deny(0, Some(10_000), 10_000)),
        (1_000_000, 2, Pass(0, 1_000_000)),
    ];
    run("2/s", &steps);
}

#[test]
fn a_window_shorter_than_a_second_works() {
    let steps = [
        (100_000, 1, Pass(1, 150_000)),
        (200_000, 1, Pass(0, 50_000)),
        (249_999, 1, Deny(0, Some(1), 1)),
        (250_000, 1, Pass(1, 250_000)),
    ];
    run("2/250ms fixed", &steps);
}

#[test]
fn a_year_long_window_holds() {
    let steps = [
        (0, 5, Pass(0, 31_536_000_000_000)),
        (1_000_000, 1, Deny(0, Some(31_535_999_000_000), 31_535_999_000_000)),
        (2_160_000_000_000, 1, Deny(0, Some(29_376_000_000_000), 29_376_000_000_000)),
        (31_536_000_000_000, 1, Pass(4, 31_536_000_000_000)),
    ];
    run("5/365d", &steps);
}

#[test]
fn weeks_start_on_monday() {
    let steps = [
        (0, 1, Pass(0, 345_600_000_000)),
        (345_599_000_000, 1, Deny(0, Some(1_000_000), 1_000_000)),
        (345_600_000_000, 1, Pass(0, 604_800_000_000)),
    ];
    run("1/week fixed", &steps);
}

#[test]
fn months_follow_the_calendar() {
    let steps = [
        (0, 2, Pass(0, 2_678_400_000_000)),
        (2_592_000_000_000, 1, Deny(0, Some(86_400_000_000), 86_400_000_000)),
        (2_678_400_000_000, 2, Pass(0, 2_419_200_000_000)),
        (5_011_200_000_000, 1, Deny(0, Some(86_400_000_000), 86_400_000_000)),
        (5_097_600_000_000, 1, Pass(1, 2_678_400_000_000)),
    ];
    run("2/month fixed", &steps);
}

#[test]
fn a_leaky_bucket_spaces_requests_by_their_cost() {
    let steps = [
        (0, 1, Pass(0, 100_000)),
        (50_000, 1, Deny(0, Some(50_000), 50_000)),
        (100_000, 5, Pass(0, 500_000)),
        (500_000, 1, Deny(0, Some(100_000), 100_000)),
        (600_000, 1, Pass(0, 100_000)),
        (5_000_000, 11, Deny(10, None, 0)),
        (5_000_000, 1, Pass(0, 100_000)),
        (5_000_000, 1, Deny(0, Some(100_000), 100_000)),
    ];
    run("10/s leaky", &steps);
}

#[test]
fn one_limits_denial_does_not_burn_another() {
    let steps = [
        (0, 1, Pass(2, 1_000_000)),
        (0, 1, Pass(1, 1_000_000)),
        (0, 1, Pass(0, 1_000_000)),
        (0, 1, Deny(0, Some(1_000_000), 1_000_000)),
        (0, 1, Deny(0, Some(1_000_000), 1_000_000)),
        (0, 1, Deny(0, Some(1_000_000), 1_000_000)),
        (1_000_000, 1, Pass(1, 59_000_000)),
        (1_000_000, 1, Pass(0, 59_000_000)),
        (1_000_000, 1, Deny(0, Some(59_000_000), 59_000_000)),
    ];
    run("3/s fixed, 5/min fixed", &steps);
}

#[test]
fn the_longest_wait_is_the_one_reported() {
    let steps = [
        (0, 1, Pass(0, 1_000_000)),
        (500_000, 1, Deny(0, Some(500_000), 500_000)),
        (1_000_000, 1, Pass(0, 1_000_000)),
        (1_500_000, 1, Deny(0, Some(58_500_000), 59_500_000)),
        (60_000_000, 1, Pass(0, 1_000_000)),
    ];
    run("1/s, 2/min", &steps);
}

#[test]
fn remaining_is_the_least_over_all_limits() {
    let steps = [(0, 9, Pass(1, 1_000_000)), (0, 4, Deny(1, Some(60_000_000), 60_000_000))];
    run("10/s, 12/min", &steps);
}

#[test]
fn a_cost_of_zero_charges_nothing() {
    let steps = [
        (0, 0, Pass(2, 0)),
        (0, 2, Pass(0, 1_000_000)),
        (0, 0, Pass(0, 1_000_000)),
        (500_000, 1, Pass(0, 1_000_000)),
    ];
    run("2/s bucket", &steps);
}
