//! Times and durations in traffic.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use throttlex::store::Micros;

use super::lines::Cause;
use crate::wording::excerpt;

pub const SECOND: Micros = 1_000_000;
/// The year 2100. It keeps every time exact in Redis, and tells milliseconds from seconds.
const END: Micros = 4_102_444_800 * SECOND;
const LONGEST: f64 = 36_525.0 * 86_400.0;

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

    /// Epoch seconds, RFC 3339, or the time of an access log. What is finer than a microsecond is cut off.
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
        let time = match text.as_bytes() {
            [_, _, b'/', ..] => {
                strtime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text).and_then(|at| at.to_timestamp()).ok()
            }
            _ => self.rfc_3339(text)?,
        };
        let time =
            time.ok_or("is neither epoch seconds (1767225600.25) nor RFC 3339 (2026-01-01T00:00:00Z)")?;
        let time = Micros::try_from(time.as_microsecond()).ok().filter(|time| *time < END);
        time.ok_or("is outside the years 1970 to 2099")
    }

    fn rfc_3339(&self, text: &str) -> Result<Option<Timestamp>, &'static str> {
        let Ok(pieces) = Pieces::parse(text) else { return Ok(None) };
        let Some(clock): Option<civil::Time> = pieces.time() else { return Ok(None) };
        let offset = pieces.to_numeric_offset().or(self.utc.then_some(Offset::UTC));
        let offset = offset.ok_or("has no offset: add one, or pass --utc")?;
        Ok(offset.to_timestamp(DateTime::from_parts(pieces.date(), clock)).ok())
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
        ] {
            assert_eq!(Times::new(false).read(text), Ok(1_767_225_600 * SECOND + micros), "{text}");
        }
    }

    #[test]
    fn a_time_that_would_be_a_guess_is_refused() {
        for (text, cause) in [
            ("1767225600000", "not milliseconds"),
            ("99999999999999999999999999", "past the year 2099"),
            ("2026-01-01 00:00:00", "--utc"),
            ("1969-12-31T23:59:59Z", "outside the years"),
            ("01/02/2026 10:00", "neither"),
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
