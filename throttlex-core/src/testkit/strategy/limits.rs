//! Limits and costs.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use crate::limit::{Algorithm, Limit, Period};
use crate::quota::{MAX_COUNT, MAX_PERIOD, Quota};
use crate::time::{DAY, MILLISECOND, Micros, SECOND};

const ALGORITHMS: &[Algorithm] =
    &[Algorithm::Sliding, Algorithm::Fixed, Algorithm::Bucket, Algorithm::Leaky, Algorithm::Concurrent];

/// An everyday limit of any algorithm, small enough that a few requests reach it.
pub fn quota() -> impl Strategy<Value = Quota> {
    let periods = prop_oneof![
        6 => select(vec![SECOND, SECOND, 1_500 * MILLISECOND, 60 * SECOND, 3_600 * SECOND]),
        2 => select(vec![MILLISECOND, DAY, 7 * DAY, 14 * DAY, 30 * DAY]),
        2 => MILLISECOND..20 * SECOND,
    ];
    quotas(prop_oneof![4 => 1..=6_u64, 1 => 7..=200_u64].boxed(), periods)
}

/// A limit at or near the stated bounds, or where floating point and 64 bits give out.
pub fn extreme_quota() -> impl Strategy<Value = Quota> {
    let counts = prop_oneof![
        select(vec![0, 1, 1_000, 1_001, (1 << 24) + 1, (1 << 32) + 1, MAX_COUNT - 1, MAX_COUNT]),
        (0..40_u32).prop_flat_map(|shift| 1_u64..=MAX_COUNT >> shift),
    ];
    let periods = prop_oneof![
        select(vec![MILLISECOND, MILLISECOND + 1, SECOND, 364 * DAY, MAX_PERIOD - 1, MAX_PERIOD]),
        (0..30_u32).prop_flat_map(|shift| MILLISECOND..=MAX_PERIOD >> shift),
    ];
    quotas(counts.boxed(), periods)
}

/// `quota` with another count or burst, which counts in the same state.
pub fn changed(quota: Quota) -> impl Strategy<Value = Quota> {
    let near = |number: u64| prop_oneof![6 => 1..=(2 * number + 2).min(MAX_COUNT), 1 => Just(0), 1 => Just(1), 2 => Just(number)];
    (near(quota.count()), near(quota.capacity())).prop_map(move |(count, burst)| {
        let limit = quota.limit();
        Limit { count, burst: limit.burst.and(Some(burst)), ..limit }.quota().unwrap_or(quota)
    })
}

/// A cost for `quota`: mostly one that can fit, sometimes 0, all of it, or too much.
pub fn cost(quota: Quota) -> impl Strategy<Value = u64> {
    let capacity = quota.capacity();
    prop_oneof![
        16 => Just(1),
        12 => 1..=capacity.div_ceil(2).max(1),
        4 => 1..=capacity.max(1),
        3 => Just(capacity),
        2 => Just(0),
        1 => select(vec![capacity + 1, MAX_COUNT + 1]),
    ]
}

fn quotas(
    counts: BoxedStrategy<u64>,
    periods: impl Strategy<Value = Micros>,
) -> impl Strategy<Value = Quota> {
    let drawn = (select(ALGORITHMS), counts.clone(), periods, proptest::option::of(counts), 0..6);
    drawn.prop_filter_map("past the bounds", |(algorithm, count, period, burst, die)| {
        let period = match algorithm {
            Algorithm::Concurrent => None,
            Algorithm::Fixed if die == 0 => Some(Period::Month),
            _ => Some(Duration::from_micros(period).into()),
        };
        let burst = burst.filter(|_| algorithm == Algorithm::Bucket);
        Limit { burst, ..Limit::new(algorithm, count, period) }.quota().ok()
    })
}
