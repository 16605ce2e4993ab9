//! Times and durations in traffic.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use throttlex::store::Micros;

use super::lines::Cause;
use crate::wording::excerpt;

pub const SECOND: Micros = 1_000_000;
/// The year 2100. It keeps every time exact in Redis, and tells milliseconds from seconds.
const END: Micros = 4_102_444_800 * SECOND;
/// The longest duration, in seconds: 100 years.
const LONGEST: f64 = 36_525.0 * 86_400.0;
const ACCESS_LOG: &str = "%d/%b/%Y:%H:%M:%S%.f %z";
/// The ways to write a date that have only one reading, each up to the time of day.
const DATES: [&str; 8] = [
    "%Y-%m-%d ",
    "%Y/%m/%d ",
    "%d.%m.%Y ",
    "%d %b %Y ",
    "%a, %d %b %Y ",
    "%b %d, %Y ",
    "%b %d, %Y @ ",
    "%d/%b/%Y:",
];

/// A date and time as written, with its offset if it has one.
type Written = (DateTime, Option<Offset>);

/// Reads times. It remembers the last, which most lines of a busy log repeat.
pub struct Times {
    utc: bool,
    last: Option<(String, Micros)>,
}

impl Times {
    /// With `utc`, a time needs no offset.
    pub fn new(utc: bool) -> Self {
        Self { utc, last: None }
    }

    /// Epoch seconds, or a date and a time of day. What is finer than a microsecond is cut off.
    pub fn read(&mut self, text: &str) -> Result<Micros, Cause> {
        match &self.last {
            Some((last, time)) if last == text => Ok(*time),
            _ if text.is_empty() => Err("it has no time".into()),
            _ => {
                let time =
                    self.parse(text.trim()).map_err(|why| format!("the time `{}` {why}", excerpt(text)))?;
                self.last = Some((text.to_owned(), time));
                Ok(time)
            }
        }
    }

    fn parse(&self, text: &str) -> Result<Micros, &'static str> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            let digits = whole.bytes().chain(fraction.bytes().chain([b'0'; 6]).take(6));
            let time =
                digits.fold(0, |time: Micros, digit| (time * 10 + Micros::from(digit - b'0')).min(END));
            return (time < END)
                .then_some(time)
                .ok_or("is past the year 2099: write seconds, not milliseconds");
        }
        let logged =
            matches!(text.as_bytes(), [_, _, b'/', ..]).then(|| Timestamp::strptime(ACCESS_LOG, text));
        let time = match logged {
            Some(Ok(time)) => Some(time),
            _ => {
                let (time, offset) = dated(text)?;
                let offset = offset.or(self.utc.then_some(Offset::UTC));
                offset.ok_or("has no offset: add one, or pass --utc")?.to_timestamp(time).ok()
            }
        };
        let time = time.and_then(|time| Micros::try_from(time.as_microsecond()).ok());
        time.filter(|time| *time < END).ok_or("is outside the years 1970 to 2099")
    }
}

/// Seconds, to the nearest microsecond, or a duration with a unit.
pub fn duration(text: &str) -> Result<Micros, Cause> {
    let with_unit = || Some(throttlex::policy::parse_duration(text).ok()?.as_micros() as Micros);
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => (0.0..=LONGEST).contains(&seconds).then(|| (seconds * 1e6).round() as Micros),
        Err(_) => with_unit(),
    };
    duration.ok_or_else(|| {
        format!(
            "the duration `{}` is not a number of seconds, such as 0.25, from 0 to 100 years",
            excerpt(text)
        )
    })
}

fn dated(text: &str) -> Result<Written, &'static str> {
    if let Some(written) = rfc_3339(text) {
        return Ok(written);
    }
    if let [b'0'..=b'9', b'/', b'0'..=b'9', ..] | [b'0'..=b'9', b'0'..=b'9', b'/', b'0'..=b'9', ..] =
        text.as_bytes()
    {
        return Err("could have the day or the month first: write the year first (2026-01-31 09:00:00)");
    }
    let written = DATES.iter().find_map(|pattern| with_date(pattern, text));
    written.ok_or("is neither epoch seconds (1767225600.25) nor a date and time (2026-01-01T00:00:00Z)")
}

fn rfc_3339(text: &str) -> Option<Written> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    // A zone's name alone, as in `[Europe/Berlin]`, gives no offset, and `--utc` would give a wrong one.
    let is_only_named = offset.is_none() && pieces.time_zone_annotation().is_some();
    (!is_only_named).then_some((pieces.date().to_datetime(pieces.time()?), offset))
}

/// A date by `pattern`, a time of day on the 24-hour clock, and perhaps an offset.
fn with_date(pattern: &str, text: &str) -> Option<Written> {
    let (date, rest) = prefix(pattern, text)?;
    let (clock, rest) = prefix("%H:%M:%S%.f", rest).or_else(|| prefix("%H:%M", rest))?;
    let offset = match rest.trim_start() {
        "" => None,
        "Z" | "UTC" | "GMT" | "+0000 UTC" => Some(Offset::UTC),
        zone => Some(strtime::parse("%z", zone).or_else(|_| strtime::parse("%:z", zone)).ok()?.offset()?),
    };
    Some((date.to_date().ok()?.to_datetime(clock.to_time().ok()?), offset))
}

/// What `pattern` reads at the start of `text`, and the rest.
fn prefix<'a>(pattern: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (read, length) = BrokenDownTime::parse_prefix(pattern, text).ok()?;
    Some((read, text.get(length..)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_exactly() {
        for (text, micros) in [
            ("1767225600", 0),
            ("1767225600.000001", 1),
            ("1767225600.1", 100_000),
            ("1767225600.9999999", 999_999),
            ("2026-01-01T00:00:00.000001Z", 1),
            ("2026-01-01t05:30:00.123456789+05:30", 123_456),
            ("2025-12-31 19:00:01-0500", SECOND),
            ("01/Jan/2026:01:00:02 +0100", 2 * SECOND),
            ("2026-01-01 00:00:00.25 UTC", 250_000),
            ("2026-01-01 00:00:00.25 +0000 UTC", 250_000),
            ("2026-01-01 01:00:03 +0100", 3 * SECOND),
            ("2025/12/31 19:00:04 -05:00", 4 * SECOND),
            ("Thu, 01 Jan 2026 00:00:05 GMT", 5 * SECOND),
        ] {
            assert_eq!(Times::new(false).read(text), Ok(1_767_225_600 * SECOND + micros), "{text}");
        }
    }

    #[test]
    fn a_date_with_one_reading_needs_only_its_offset() {
        for text in [
            "2026-01-02 09:05:00",
            "2026-01-02 9:05",
            "2026/1/2 9:05:00",
            "02.01.2026 09:05",
            "2 Jan 2026 09:05:00",
            "Jan 2, 2026 09:05:00",
            "Jan 2, 2026 @ 09:05:00.000",
            "02/Jan/2026:09:05:00",
        ] {
            assert_eq!(Times::new(true).read(text), Ok(1_767_344_700 * SECOND), "{text}");
            assert!(Times::new(false).read(text).unwrap_err().contains("--utc"), "{text}");
        }
    }

    #[test]
    fn a_time_that_would_be_a_guess_is_refused() {
        for (text, cause) in [
            ("1767225600000", "not milliseconds"),
            ("99999999999999999999999999", "past the year 2099"),
            ("2026-01-01 00:00:00", "--utc"),
            ("1969-12-31T23:59:59Z", "outside the years"),
            ("01/02/2026 10:00", "the day or the month first"),
            ("1/2/26 10:00 UTC", "the day or the month first"),
            ("01.02.26 10:00 UTC", "outside the years"),
            ("2026/01/02 10:00 PM", "neither"),
            ("2026/01/02 10:00:61 UTC", "neither"),
            ("2026-01-02 10:00:00 CST", "neither"),
            ("2026-01-02T10:00:00[Europe/Berlin]", "neither"),
            ("Mon, 01 Jan 2026 00:00:05 GMT", "neither"),
            ("2026-02-30T00:00:00Z", "neither"),
            ("2026-01-01", "neither"),
            ("1.76723E+09", "neither"),
            ("1767225600,5", "neither"),
            ("-5", "neither"),
            (".", "neither"),
        ] {
            assert!(Times::new(false).read(text).unwrap_err().contains(cause), "{text}");
        }
        assert_eq!(Times::new(true).read("1970-01-01 00:01:00"), Ok(60 * SECOND));
    }

    #[test]
    fn durations_are_seconds_unless_they_say_otherwise() {
        let good = ["2", "0.30000000000000004", "1e-05", "86400.000001", "250ms"]
            .map(|text| duration(text).unwrap());
        assert_eq!(good, [2 * SECOND, 300_000, 10, 86_400_000_001, 250_000]);
        assert!(["-1", "NaN", "inf", "1,5", "1e30", "soon"].iter().all(|text| duration(text).is_err()));
    }
}
