//! The start of a limit: its count and its period.

use std::time::Duration;

use throttlex_core::Period;

use super::combinator::*;
use super::duration::{is_unit, minute_or_month, period};
use super::limit::is_option;
use super::number::{Amount, digits, leading_count};
use super::token::{
    between, expected, meaning, skip_spaces, spaced, spaces, spellings, statement_end, word, word_in,
};
use crate::fault::{Fault, quoted};

/// Words that only say that requests are what is counted.
pub(super) const NOUNS: &[&str] =
    &["r", "req", "reqs", "request", "requests", "call", "calls", "hits", "times"];

/// Words that stand for a whole period, in seconds.
const RATES: &[(&[&str], u64)] =
    &[(&["rps", "qps"], 1), (&["rpm", "qpm"], 60), (&["rph"], 3_600), (&["rpd"], 86_400)];

pub(super) struct Rate<'a> {
    pub(super) count: Spanned<'a, u64>,
    /// `None` if the word `concurrent` follows.
    pub(super) period: Option<Spanned<'a, Period>>,
    /// Whether the count was written as 1/n, and the period made n times as long.
    pub(super) stretched: bool,
    /// Whether it was written as nginx writes a rate: `10r/s` or `10r/m`.
    pub(super) as_in_nginx: bool,
}

pub(super) fn rate(input: &str) -> Parsed<'_, Rate<'_>> {
    let negative = reject(recognize((char('-'), leading_count)), |_, at| {
        Fault::new(at, "the count is negative").help("for no limit write `unlimited`")
    });
    let (rest, count) =
        preceded(negative, leading_count.required("a limit such as `10/min`").spanned()).parse(input)?;
    let (rest, mut period) = divisor(count.at, rest)?;
    let Amount { numerator, denominator } = count.value;
    let stretched = denominator > 1;
    if stretched {
        let not_whole = Fault::new(count.at, format!("the count {} is not a whole number", quoted(count.at)));
        let Some(Spanned { value: Period::Span(span), .. }) = &mut period else { return not_whole.stop() };
        let micros = span.as_micros().saturating_mul(denominator);
        *span = Duration::from_micros(micros.try_into().unwrap_or(u64::MAX));
        if numerator != 1 {
            return not_whole.help(format!("write `{numerator}/{}`", Period::Span(*span))).stop();
        }
    }
    let as_in_nginx = matches!(&between(input, rest)[count.at.len()..], "r/s" | "r/m");
    Ok((
        rest,
        Rate { count: Spanned { at: count.at, value: numerator as u64 }, period, stretched, as_in_nginx },
    ))
}

/// What follows the count: `/min`, ` requests per minute`, ` rpm`, or nothing before ` concurrent`.
fn divisor<'a>(count: &'a str, input: &'a str) -> Parsed<'a, Option<Spanned<'a, Period>>> {
    // `//` starts a comment.
    let per = spaced(terminated(tag("/"), not(char('/'))).or(word_in(&["per"])));
    let abbreviation =
        word.map_opt(|word| meaning(RATES, word)).map(|seconds| Duration::from_secs(seconds).into());
    let divisor = alt((
        preceded(per, period.spanned()).map(Some),
        preceded(spaces, abbreviation.spanned()).map(Some),
        value(None, peek((spaces, word_in(&["concurrent"])))),
    ));
    preceded(opt((spaces, word_in(NOUNS))), divisor.or_fail(|rest| no_divisor(count, skip_spaces(rest))))
        .parse(input)
}

fn no_divisor<'a>(count: &'a str, next: &'a str) -> Fault<'a> {
    let write = |tail: &str| format!("write {}", quoted(&format!("{count}{tail}")));
    let no_period = || {
        let help = format!("{}, or {}", write("/min"), quoted(&format!("{count} concurrent")));
        Fault::new(count, "the limit has no period").help(help)
    };
    match (next.strip_prefix('-').and_then(|unit| word(unit).ok()), word(next)) {
        (Some((_, unit @ "M")), _) => minute_or_month(unit),
        (Some((_, unit)), _) | (_, Ok((_, unit))) if is_unit(unit) => {
            expected(next, "`/` or `per`").help(write(&format!("/{}", unit.to_lowercase())))
        }
        (_, Ok((_, found))) if is_option(found) => no_period(),
        (_, Ok((_, found))) if found.eq_ignore_ascii_case("tpm") => {
            Fault::unknown("word", found, []).help(write("/min cost tokens"))
        }
        (_, Ok((_, found))) if is_bandwidth(found) => {
            Fault::unknown("word", found, []).help("write bandwidth in bytes: 8 Mbit/s is `1MB/s`")
        }
        (_, Ok((_, found))) => {
            let known =
                ["per", "concurrent"].into_iter().chain(NOUNS.iter().copied()).chain(spellings(RATES));
            Fault::unknown("word", found, known).or_help(format!(
                "to count something other than requests, {}",
                write(&format!("/min cost {found}"))
            ))
        }
        _ if digits(next).is_ok() => {
            expected(next, "`/` or `per`").help("group digits with `_` or `,`, as in `10_000`")
        }
        _ if statement_end(next).is_ok() || next.starts_with(',') => no_period(),
        _ => expected(next, "`/` or `per`"),
    }
}

/// Such as `Mbps`, `MBps` and `kbit`.
fn is_bandwidth(word: &str) -> bool {
    let unit = word.to_ascii_lowercase();
    matches!(unit.trim_start_matches(['k', 'm', 'g', 'i']), "bps" | "bit" | "bits")
}
