//! Lengths of time: `min`, `30 seconds`, `1h30m`, `month`.

use std::time::Duration;

use throttlex_core::Period;
use throttlex_core::time::{CENTURY, DAY, MILLISECOND, Micros, SECOND};

use super::combinator::*;
use super::limit::is_option;
use super::number::{Amount, decimal, digits, misplaced_comma};
use super::token::{between, meaning, skip_spaces, spaces, spellings};
use crate::fault::{Fault, quoted};

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Span(Micros),
    Month,
    Year,
}

const UNITS: &[(&[&str], Unit)] = &[
    (&["second", "seconds", "sec", "secs", "s"], Unit::Span(SECOND)),
    (&["minute", "minutes", "min", "mins", "m"], Unit::Span(60 * SECOND)),
    (&["hour", "hours", "hr", "hrs", "h"], Unit::Span(3_600 * SECOND)),
    (&["day", "days", "d"], Unit::Span(DAY)),
    (&["week", "weeks", "wk", "w"], Unit::Span(7 * DAY)),
    (&["millisecond", "milliseconds", "msec", "ms"], Unit::Span(MILLISECOND)),
    (&["microsecond", "microseconds", "us", "µs", "μs"], Unit::Span(1)),
    (&["month", "months", "mo"], Unit::Month),
    (&["year", "years", "yr", "y"], Unit::Year),
];

/// What follows the `/` of a rate, where a unit alone means one of it.
pub(super) fn period(input: &str) -> Parsed<'_, Period> {
    let unit_alone = letters.try_map(|word| part(word, Amount::ONE, unit(word)?));
    unit_alone.or(|input| parts(input, "period")).required("a period such as `min` or `30s`").parse(input)
}

/// A length of time up to 100 years, perhaps zero.
pub(super) fn duration(input: &str) -> Parsed<'_, Duration> {
    let (rest, Spanned { at, value: length }) =
        (|input| parts(input, "duration")).required("a duration such as `30s`").spanned().parse(input)?;
    match length {
        Period::Month => Fault::new(at, "months differ in length").help("write `30d`").stop(),
        Period::Year => Fault::new(at, "years differ in length").help("write `365d`").stop(),
        Period::Span(span) if span > Duration::from_micros(CENTURY) => {
            Fault::new(at, "the duration is above the bound of 100 years").stop()
        }
        Period::Span(span) => Ok((rest, span)),
    }
}

/// A duration that makes no sense as zero. `what` is what the message calls it.
pub(super) fn positive_duration<'a>(what: &str) -> impl Parse<'a, Duration> {
    duration.spanned().try_map(move |Spanned { at, value }| match value {
        Duration::ZERO => Err(Fault::new(at, format!("the {what} is zero"))),
        length => Ok(length),
    })
}

pub(super) fn is_unit(word: &str) -> bool {
    meaning(UNITS, word).is_some()
}

/// Numbers with units, from the largest unit down.
fn parts<'a>(input: &'a str, what: &str) -> Parsed<'a, Period> {
    let (mut next, mut total, mut larger) = (input, Duration::ZERO, Micros::MAX);
    loop {
        let (rest, Spanned { at, value: (amount, unit) }) =
            (|input| amount_of_unit(input, what)).spanned().parse(next)?;
        match (part(at, amount, unit).or_else(Fault::stop)?, unit) {
            (Period::Span(span), Unit::Span(size)) if size < larger => (total, larger) = (total + span, size),
            (whole @ (Period::Month | Period::Year), _) if larger == Micros::MAX => return Ok((rest, whole)),
            _ => return Fault::new(at, "units go from the largest to the smallest, as in `1h30m`").stop(),
        }
        next = skip_spaces(rest);
        // After a space, a number belongs to this duration only if a unit follows it.
        let goes_on = decimal(rest).is_ok()
            || (decimal, spaces, letters).parse(next).is_ok_and(|(_, (_, (), word))| is_unit(word));
        if !goes_on {
            return Ok((rest, total.into()));
        }
    }
}

/// `30s` or `1.5 hours`.
fn amount_of_unit<'a>(input: &'a str, what: &str) -> Parsed<'a, (Amount, Unit)> {
    let (after, amount) = decimal(input)?;
    let (rest, word) = preceded(spaces, letters).or_fail(|_| no_unit(input, after, what)).parse(after)?;
    match unit(word) {
        Ok(unit) => Ok((rest, (amount, unit))),
        // As in `100/60 fixed`.
        Err(_) if after.starts_with(char::is_whitespace) && is_option(word) => {
            no_unit(input, after, what).stop()
        }
        Err(fault) => fault.stop(),
    }
}

fn part(at: &str, amount: Amount, unit: Unit) -> Result<Period, Fault<'_>> {
    let in_days = |kind, days| {
        let days = amount.times(days);
        let help = format!("write `{}d`", days.numerator / days.denominator);
        Err(Fault::new(at, format!("{kind} differ in length")).help(help))
    };
    match unit {
        Unit::Month if amount.whole() == Some(1) => Ok(Period::Month),
        Unit::Month => in_days("months", 30),
        Unit::Year if amount.whole() == Some(1) => Ok(Period::Year),
        Unit::Year => in_days("years", 365),
        Unit::Span(size) => match amount.times(size).whole() {
            Some(micros) => Ok(Duration::from_micros(micros).into()),
            None => Err(Fault::new(at, format!("{} is not a whole number of microseconds", quoted(at)))),
        },
    }
}

fn unit(word: &str) -> Result<Unit, Fault<'_>> {
    match meaning(UNITS, word) {
        _ if word == "M" => Err(minute_or_month(word)),
        Some(unit) => Ok(unit),
        None => Err(Fault::unknown("unit", word, spellings(UNITS))
            .or_help("the units are `ms`, `s`, `min`, `hour`, `day`, `week`, `month` and `year`")),
    }
}

pub(super) fn minute_or_month(at: &str) -> Fault<'_> {
    Fault::new(at, "`M` could mean minute or month").help("write `min` or `month`, as in `100/min`")
}

fn no_unit<'a>(number: &'a str, rest: &'a str, what: &str) -> Fault<'a> {
    if let Ok((after, _)) = (char(','), digits).parse(rest)
        && letters(skip_spaces(after)).is_ok()
    {
        return misplaced_comma(between(number, after), after);
    }
    let at = between(number, rest);
    Fault::new(at, format!("the {what} has no unit"))
        .help(format!("for seconds write {}", quoted(&format!("{at}s"))))
}

fn letters(input: &str) -> Parsed<'_, &str> {
    take_while1(char::is_alphabetic)(input)
}
