//! Times and durations in traffic.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use throttlex::store::Micros;

use super::lines::SkipCause;
use super::presets::DefaultZone;
use crate::wording::excerpt;

pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;
/// From this year to [`END`], a number is a time in at most one unit.
const YEAR_2001: Micros = 978_307_200 * SECOND;
/// The year 2100. It keeps every time exact in Redis.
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
type DateTimeOffset = (DateTime, Option<Offset>);

/// The unit of a numeric time or duration, as units per second.
#[derive(Clone, Copy, PartialEq)]
pub struct TimeUnit(u32);

/// Reads times. It remembers the last, which most lines of a busy log repeat.
pub struct TimeParser {
    zone: DefaultZone,
    last: Option<(String, Micros)>,
    has_assumed_utc: bool,
    /// The least and the most of the numbers with no unit that were read as seconds before 2001.
    small_numbers: Option<(Micros, Micros)>,
}

impl TimeUnit {
    const SECONDS: Self = Self(1);
    const FINER: [Self; 3] = [Self(1_000), Self(1_000_000), Self(1_000_000_000)];

    pub fn named(name: &str) -> Option<Self> {
        let position =
            ["s", "ms", "us", "ns"].iter().position(|known| *known == name.replace(['µ', 'μ'], "u"))?;
        Some(Self(1_000_u32.pow(position as u32)))
    }
}

impl TimeParser {
    pub fn new(zone: DefaultZone) -> Self {
        Self { zone, last: None, has_assumed_utc: false, small_numbers: None }
    }

    /// A number since the epoch, or a date and a time of day. If `text` is only the time of day, `date` is the
    /// rest. What is finer than a microsecond is cut off.
    pub fn read(&mut self, text: &str, date: &str, unit: Option<TimeUnit>) -> Result<Micros, SkipCause> {
        let (mut text, mut zone) = (Cow::from(text), self.zone);
        if !date.is_empty() && matches!(text.as_bytes(), [_, b':', ..] | [_, _, b':', ..]) {
            // Such a pair of fields, as in a W3C log, has no place for an offset.
            (text, zone) = (
                format!("{date} {text}").into(),
                if zone == DefaultZone::Utc { zone } else { DefaultZone::Local },
            );
        }
        match &self.last {
            Some((last, time)) if *last == text => Ok(*time),
            _ if text.is_empty() => Err("it has no time".into()),
            _ => {
                let time = self.parse(text.trim(), unit, zone);
                let time = time.map_err(|why| format!("the time `{}` {why}", excerpt(&text)))?;
                let last = self.last.get_or_insert_default();
                last.0.replace_range(.., &text);
                last.1 = time;
                Ok(time)
            }
        }
    }

    /// What may have been misread in the field named `source`.
    pub fn caveats(&self, source: &str) -> Vec<String> {
        let is_serial_date = |time: Micros| (36_526..=60_000).contains(&(time / SECOND));
        let numbers = match self.small_numbers {
            Some((least, most)) if is_serial_date(least) && is_serial_date(most) => Some(
                "the times look like a spreadsheet's serial dates, which count days, but were read as seconds in \
                 1970: if they are dates, this result is wrong; write them as epoch seconds, (date - 25569) * 86400"
                    .into(),
            ),
            // As milliseconds, less would be a recording of under a tenth of a second.
            Some((least, most)) if most - least >= 100 * SECOND => Some(format!(
                "the times are too small to show their unit, and were read as seconds: name it, as in \
                 --field time={source}:ms (or :s, :us, :ns)"
            )),
            _ => None,
        };
        let zone = "the times have no offset, and were read as UTC: in another zone, fixed windows start at other \
                    times (--utc says that they are UTC)";
        numbers.into_iter().chain(self.has_assumed_utc.then(|| zone.into())).collect()
    }

    /// `millionths` are of the number that was written.
    fn since_epoch(&mut self, millionths: u128, unit: Option<TimeUnit>) -> Result<Micros, &'static str> {
        let read = |unit: TimeUnit| {
            Micros::try_from(millionths / u128::from(unit.0)).ok().filter(|time| *time < END)
        };
        match (unit, read(unit.unwrap_or(TimeUnit::SECONDS))) {
            (Some(_), time) => time.ok_or("is past the year 2099 in that unit"),
            (None, Some(time)) => {
                if time < YEAR_2001 {
                    let (least, most) = self.small_numbers.unwrap_or((time, time));
                    self.small_numbers = Some((least.min(time), most.max(time)));
                }
                Ok(time)
            }
            (None, None) => (TimeUnit::FINER.into_iter().find_map(read).filter(|time| *time >= YEAR_2001))
                .ok_or("is in no unit from 2001 to 2099: name its unit, as in --field time=FIELD:ms"),
        }
    }

    fn parse(
        &mut self,
        text: &str,
        unit: Option<TimeUnit>,
        zone: DefaultZone,
    ) -> Result<Micros, &'static str> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            let digits = whole.bytes().chain(fraction.bytes().chain([b'0'; 6]).take(6));
            let millionths =
                digits.fold(0, |sum: u128, digit| (sum * 10 + u128::from(digit - b'0')).min(1 << 100));
            return self.since_epoch(millionths, unit);
        }
        let logged =
            matches!(text.as_bytes(), [_, _, b'/', ..]).then(|| Timestamp::strptime(ACCESS_LOG, text));
        let time = match logged {
            Some(Ok(time)) => Some(time),
            _ => {
                let (time, offset) = dated(text)?;
                self.has_assumed_utc |= offset.is_none() && zone == DefaultZone::Local;
                let offset = offset.or((zone != DefaultZone::Unknown).then_some(Offset::UTC));
                offset.ok_or("has no offset: add one, or pass --utc")?.to_timestamp(time).ok()
            }
        };
        let time = time.and_then(|time| Micros::try_from(time.as_microsecond()).ok());
        time.filter(|time| *time < END).ok_or("is outside the years 1970 to 2099")
    }
}

/// A number of `unit` or else of seconds, to the nearest microsecond, or a duration that has its own unit.
pub fn duration(text: &str, unit: Option<TimeUnit>) -> Result<Micros, SkipCause> {
    let with_unit = || Some(throttlex::policy::parse_duration(text).ok()?.as_micros() as Micros);
    let duration = match text
        .trim()
        .parse::<f64>()
        .map(|count| count / f64::from(unit.unwrap_or(TimeUnit::SECONDS).0))
    {
        Ok(seconds) => (0.0..=LONGEST).contains(&seconds).then(|| (seconds * 1e6).round() as Micros),
        Err(_) => with_unit(),
    };
    duration.ok_or_else(|| {
        format!(
            "the duration `{}` is not a number, such as 0.25, from 0 to 100 years (--field duration=FIELD:ms names a \
             unit other than seconds)",
            excerpt(text)
        )
    })
}

fn dated(text: &str) -> Result<DateTimeOffset, &'static str> {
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

fn rfc_3339(text: &str) -> Option<DateTimeOffset> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    // A zone's name alone, as in `[Europe/Berlin]`, gives no offset, and `--utc` would give a wrong one.
    let is_only_named = offset.is_none() && pieces.time_zone_annotation().is_some();
    (!is_only_named).then_some((pieces.date().to_datetime(pieces.time()?), offset))
}

/// A date by `pattern`, a time of day on the 24-hour clock, and perhaps an offset.
fn with_date(pattern: &str, text: &str) -> Option<DateTimeOffset> {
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

    fn read(zone: DefaultZone, text: &str) -> Result<Micros, SkipCause> {
        TimeParser::new(zone).read(text, "", None)
    }

    #[test]
    fn times_are_read_exactly() {
        for (text, micros) in [
            ("1767225600", 0),
            ("1767225600.000001", 1),
            ("1767225600.1", 100_000),
            ("1767225600001.5", 1_500),
            ("1767225600000002", 2),
            ("1767225600000003999", 3),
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
            assert_eq!(read(DefaultZone::Unknown, text), Ok(1_767_225_600 * SECOND + micros), "{text}");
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
            assert_eq!(read(DefaultZone::Utc, text), Ok(1_767_344_700 * SECOND), "{text}");
            assert!(read(DefaultZone::Unknown, text).unwrap_err().contains("--utc"), "{text}");
        }
    }

    #[test]
    fn a_time_that_would_be_a_guess_is_refused() {
        for (text, cause) in [
            ("17672256000", "name its unit"),
            ("17672256000000", "name its unit"),
            ("9999999999999999999999999999999999999999999", "name its unit"),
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
            assert!(read(DefaultZone::Unknown, text).unwrap_err().contains(cause), "{text}");
        }
        assert_eq!(read(DefaultZone::Utc, "1970-01-01 00:01:00"), Ok(60 * SECOND));
    }

    #[test]
    fn durations_are_seconds_unless_they_say_otherwise() {
        let good = ["2", "0.30000000000000004", "1e-05", "86400.000001", "250ms"]
            .map(|text| duration(text, None).unwrap());
        assert_eq!(good, [2 * SECOND, 300_000, 10, 86_400_000_001, 250_000]);
        assert!(["-1", "NaN", "inf", "1,5", "1e30", "soon"].iter().all(|text| duration(text, None).is_err()));
    }
}
