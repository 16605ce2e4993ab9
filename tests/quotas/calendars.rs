//! Windows in a zone and from an anchor.

use std::time::{Duration, SystemTime};

use futures::executor::block_on;
use jiff::civil::DateTime;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Span, Timestamp, ToSpan};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use throttlex::{Denied, Limiter, ManualClock, MemoryStore, Reason, Request, throttle};

use crate::stores::{on_every_store, time};

const HOUR: Duration = Duration::from_secs(3_600);
const TICK: Duration = Duration::from_micros(1);

#[test]
fn windows_end_when_the_calendar_on_the_wall_says() {
    #[rustfmt::skip]
    let cases: &[(&str, &[&str])] = &[
        (r#"day fixed in "Asia/Tokyo""#, &["2026-03-10T12:00Z", "2026-03-10T15:00Z", "2026-03-11T15:00Z"]),
        (r#"week fixed in "-03:30""#, &["2026-03-09T03:29Z", "2026-03-09T03:30Z", "2026-03-16T03:30Z"]),
        // Days of 23 and of 25 hours.
        (r#"day fixed in "America/New_York""#, &["2026-03-08T05:00Z", "2026-03-09T04:00Z"]),
        (r#"day fixed in "America/New_York""#, &["2026-11-01T04:00Z", "2026-11-02T05:00Z"]),
        // Midnight is skipped, and midnight comes twice.
        (r#"day fixed in "America/Havana""#, &["2024-03-09T05:00Z", "2024-03-10T05:00Z", "2024-03-11T04:00Z"]),
        (r#"day fixed in "America/Havana""#, &["2024-11-02T04:00Z", "2024-11-03T04:00Z", "2024-11-04T05:00Z"]),
        (r#"day fixed in "Australia/Lord_Howe""#, &["2026-04-04T13:00Z", "2026-04-05T13:30Z"]),
        // Samoa had no 30 December 2011.
        (r#"day fixed in "Pacific/Apia""#, &["2011-12-29T10:00Z", "2011-12-30T10:00Z", "2011-12-31T10:00Z"]),
        (r#"hour fixed in "Asia/Calcutta""#, &["2026-03-10T12:00Z", "2026-03-10T12:30Z", "2026-03-10T13:30Z"]),
        (r#"hour fixed in "America/New_York""#, &["2026-11-01T05:00Z", "2026-11-01T06:00Z", "2026-11-01T07:00Z"]),
        (r#"6h fixed in "America/New_York""#, &["2026-03-08T05:00Z", "2026-03-08T10:00Z", "2026-03-08T16:00Z"]),
        (
            r#"month fixed from "2026-01-31T09:30:00Z""#,
            &["2025-12-31T09:30Z", "2026-01-31T09:30Z", "2026-02-28T09:30Z", "2026-03-31T09:30Z", "2026-04-30T09:30Z"],
        ),
        (
            r#"month fixed from "2026-01-31T23:30:00-05:00" in "America/New_York""#,
            &["2026-02-01T04:30Z", "2026-03-01T04:30Z", "2026-04-01T03:30Z"],
        ),
        (r#"year fixed from "2024-02-29T00:00:00Z""#, &["2026-03-01T00:00Z", "2027-02-28T00:00Z", "2028-02-29T00:00Z"]),
        ("year fixed", &["2027-07-01T00:00Z", "2028-01-01T00:00Z", "2029-01-01T00:00Z"]),
    ];
    on_every_store(|fixture| {
        for (window, times) in cases {
            let limiter = fixture.limiter(format!("1/{window}"));
            for [start, end] in times.windows(2).map(|pair| [time(pair[0]), time(pair[1])]) {
                fixture.clock.set(start);
                let reset = limiter.check(()).blocking().unwrap().reset_after();
                assert_eq!(start + reset, end, "{window} in {times:?}");
                fixture.clock.set(end - TICK);
                assert_eq!(limiter.check(()).blocking().unwrap_err().retry_after(), Some(TICK));
            }
        }
    });
}

/// The first start after `now`. It counts whole periods from `first` by jiff's calendar, which the limiter does not use.
fn next_start(first: DateTime, period: Span, zone: &TimeZone, now: Timestamp) -> Timestamp {
    let start = |number: i64| zone.to_timestamp(first + period * number).unwrap();
    let (mut before, mut after) = (-7_000, 7_000);
    if period.get_years() == 0 && period.get_months() == 0 {
        (before, after) = (-40_000, 40_000);
    } else if period.get_years() > 0 {
        (before, after) = (-100, 100);
    }
    while before + 1 < after {
        let middle = (before + after) / 2;
        *if start(middle) > now { &mut after } else { &mut before } = middle;
    }
    start(after)
}

#[test]
fn random_zones_and_anchors_agree_with_a_model() {
    let zones = [
        "America/Havana",
        "America/Sao_Paulo",
        "America/Santiago",
        "Asia/Beirut",
        "Australia/Lord_Howe",
        "Pacific/Apia",
        "Asia/Kathmandu",
        "Europe/Dublin",
        "Africa/Casablanca",
        "America/St_Johns",
        "UTC",
    ];
    let periods =
        [("day", 1.day()), ("3d", 3.days()), ("week", 7.days()), ("month", 1.month()), ("year", 1.year())];
    on_every_store(|fixture| {
        let mut dice = StdRng::seed_from_u64(16);
        for _ in 0..250 {
            let (name, (written, period)) =
                (*zones.choose(&mut dice).unwrap(), *periods.choose(&mut dice).unwrap());
            let zone = TimeZoneDatabase::bundled().get(name).unwrap();
            // Both the anchor's time of day and the first request are near a change of the clocks.
            let mut now = Timestamp::from_second(dice.random_range(1_200_000_000..2_000_000_000)).unwrap();
            now = zone.following(now).next().map_or(now, |change| change.timestamp());
            let near = zone.to_datetime(now).time().wrapping_add((15 * dice.random_range(-6..6)).minutes());
            let month = jiff::civil::date(
                *[2020, 2023, 2040].choose(&mut dice).unwrap(),
                dice.random_range(1..=3),
                1,
            );
            let day = *[month.last_of_month(), month + 28.days(), month].choose(&mut dice).unwrap();
            let anchor = dice.random_bool(0.6).then(|| zone.to_timestamp(day.to_datetime(near)).unwrap());
            let epoch = jiff::civil::date(1970, 1, if written == "week" { 5 } else { 1 }).at(0, 0, 0, 0);
            let first = anchor.map_or(epoch, |anchor| zone.to_datetime(anchor));

            let limit =
                format!("3/{written} fixed in tz{}", if anchor.is_some() { " from signup" } else { "" });
            let (limiter, mut request) = (fixture.limiter(&limit), Request::new().with("tz", name));
            match dice.random() {
                true => request.set("signup", anchor.map(|anchor| anchor.as_second())),
                false => request.set("signup", anchor.map(|anchor| anchor.to_string())),
            }
            now -= SignedDuration::from_mins(dice.random_range(0..3_000));
            let (mut ends, mut used) = (now, 0);
            for _ in 0..10 {
                if now >= ends {
                    (ends, used) = (next_start(first, period, &zone, now), 0);
                }
                fixture.clock.set(now.into());
                let left = now.duration_until(ends).unsigned_abs();
                let answer = limiter.check(()).attributes(&request).blocking();
                let answer =
                    answer.map(|it| (it.remaining(), it.reset_after())).map_err(|it| it.retry_after());
                used += 1;
                let expected = if used <= 3 { Ok((3 - used, left)) } else { Err(Some(left)) };
                assert_eq!(answer, expected, "{limit} in {name} from {anchor:?} at {now}");
                now += *[Duration::ZERO, (left - TICK).min(HOUR), left - TICK, left, left + HOUR]
                    .choose(&mut dice)
                    .unwrap();
            }
        }
    });
}

#[test]
fn a_new_zone_or_anchor_frees_nothing() {
    on_every_store(|fixture| {
        let limiter = fixture.limiter("1/day fixed in tz");
        let check = |zone| limiter.check(()).attributes(&Request::new().with("tz", zone)).blocking();
        assert_eq!(check("America/New_York").unwrap().reset_after(), 16 * HOUR);
        fixture.clock.advance(4 * HOUR);
        assert_eq!(check("Asia/Tokyo").unwrap_err().retry_after(), Some(12 * HOUR));
        limiter.set_limits("1/day fixed").unwrap();
        assert_eq!(check("Asia/Tokyo").unwrap_err().retry_after(), Some(12 * HOUR));
        fixture.clock.advance(12 * HOUR);
        assert_eq!(check("Asia/Tokyo").unwrap().reset_after(), 20 * HOUR);
        limiter.set_limits(r#"1/day fixed from "2026-01-01T05:00:00Z""#).unwrap();
        fixture.clock.advance(2 * HOUR);
        assert_eq!(check("Asia/Tokyo").unwrap_err().retry_after(), Some(18 * HOUR));
    });
}

#[test]
fn a_window_keeps_its_end_through_refunds_and_a_clock_that_steps_back() {
    on_every_store(|fixture| {
        let limiter = fixture.limiter(r#"10/day fixed in "Asia/Tokyo""#);
        block_on(limiter.acquire(()).cost(10).blocking().unwrap().settle(4));
        let check =
            || limiter.check(()).cost(3).blocking().map(|it| it.remaining()).map_err(|it| it.retry_after());
        assert_eq!([check(), check()], [Ok(3), Ok(0)]);
        fixture.clock.set(time("2026-03-09T14:00:00Z"));
        assert_eq!(check(), Err(Some(25 * HOUR)));
        fixture.clock.set(time("2020-01-01T00:00:00Z"));
        assert_eq!(check(), Err(Some(25 * HOUR)));
    });
}

#[test]
fn a_bad_zone_or_anchor_is_invalid_and_charges_nothing() {
    on_every_store(|fixture| {
        let limiter = fixture.policy("rule plan { limit 5/min, 9/month fixed in tz from signup; ban 1h }");
        let good = || Request::new().with("tz", "asia/tokyo").with("signup", "2026-01-31 09:30:00.5+01:00");
        let zones = [None, Some("Mars/Olympus"), Some("../UTC"), Some("+8"), Some("")];
        let anchors =
            [None, Some("2026-01-31"), Some("2026-02-30T00:00:00Z"), Some("-1"), Some("1769851800000")];
        let zones = zones.map(|zone| (good().with("tz", zone), "the time zone `tz`"));
        for (request, cause) in
            zones.into_iter().chain(anchors.map(|it| (good().with("signup", it), "the anchor `signup`")))
        {
            let denied = limiter.check(&request).wait().blocking().unwrap_err();
            assert_eq!(denied.reason(), Reason::Invalid);
            assert!(denied.to_string().starts_with(cause), "{denied}");
        }
        assert_eq!(limiter.check(&good()).blocking().unwrap().remaining(), 4);
    });
    let denied = Limiter::new("1/day fixed in tz").unwrap().check(()).blocking().unwrap_err();
    assert!(denied.to_string().starts_with("the time zone `tz` is missing"), "{denied}");
}

#[test]
fn at_the_memory_budget_no_key_gets_more_than_its_quota() {
    let clock = ManualClock::at(time("2026-03-10T00:00:00Z"));
    let store = MemoryStore::with_budget(64 << 10);
    let limiter = Limiter::builder("2/day fixed from signup").name("small").store(store.clone());
    let limiter = limiter.clock(clock.clone()).build().unwrap();
    let mut admitted = std::collections::HashMap::<_, u32>::new();
    for _ in 0..24 {
        let now = clock.time().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
        for key in 0..2_000_u64 {
            let signup = key * 43;
            if limiter.check(key).attributes(&Request::new().with("signup", signup)).blocking().is_ok() {
                *admitted.entry((key, (now - signup) / 86_400)).or_default() += 1;
            }
        }
        clock.advance(3 * HOUR);
    }
    assert!(store.stats().evictions > 0);
    assert_eq!(admitted.values().max(), Some(&2));
    clock.advance(72 * HOUR);
    assert!(!limiter.check(7).attributes(&Request::new().with("signup", 0)).blocking().unwrap().degraded());
}

#[test]
fn the_macro_takes_a_zone_and_a_default_cost() {
    #[throttle(r#"1/year fixed in "Asia/Tokyo" cost items or 1"#, reject)]
    fn written() -> Result<(), Denied> {
        Ok(())
    }
    #[throttle("1/year fixed in tz", attrs(tz = zone), reject)]
    fn given(zone: &str) -> Result<(), Denied> {
        Ok(())
    }
    assert_eq!([written().is_ok(), written().is_ok()], [true, false]);
    let reasons =
        ["Nowhere", "Europe/Paris", "Europe/Paris"].map(|zone| given(zone).map_err(|denied| denied.reason()));
    assert_eq!(reasons, [Err(Reason::Invalid), Ok(()), Err(Reason::Limited)]);
}
