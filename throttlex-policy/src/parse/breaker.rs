//! Circuit breakers: `50% of 20, slow 2s, open 30s, probes 3`.

use throttlex_core::{BreakerError, BreakerSettings};

use super::duration::positive_duration;
use super::number::whole;
use super::token::{Parsed, Spanned, among, blank, expected, require, spaces, word, word_in};
use crate::fault::Fault;

const OPTIONS: [&str; 3] = ["slow", "open", "probes"];

pub(super) fn breaker(input: &str) -> Parsed<'_, BreakerSettings> {
    let narrow = |number: Spanned<'_, u64>| u32::try_from(number.value).unwrap_or(u32::MAX);
    let (rest, percent) = whole(input, "the share of failures")?;
    let Some(rest) = spaces(rest).strip_prefix('%') else { return incomplete(rest, "`%`") };
    let Some(rest) = word_in(spaces(rest), &["of"]) else { return incomplete(rest, "`of`") };
    let (mut rest, window) = whole(spaces(rest), "the number of outcomes")?;

    let mut settings = BreakerSettings::new(narrow(percent), narrow(window));
    let (mut seen, mut probes_at) = (Vec::new(), window.at);
    while let Some(next) =
        spaces(rest).strip_prefix(',').map(blank).or_else(|| word(spaces(rest)).ok().map(|_| spaces(rest)))
    {
        let (value, found) = require(next, "`slow`, `open` or `probes`", word)?;
        let Some(option) = among(&OPTIONS, found) else {
            return Fault::unknown("word", found, OPTIONS)
                .or_help("a breaker takes `slow`, `open` and `probes`")
                .stop();
        };
        if seen.contains(&option) {
            return Fault::new(found, format!("the breaker has `{option}` twice")).stop();
        }
        seen.push(option);
        if option == "probes" {
            let (after, probes) = whole(spaces(value), "the number of probes")?;
            (rest, probes_at, settings.probes) = (after, probes.at, narrow(probes));
        } else {
            let (after, length) = positive_duration(spaces(value), &format!("`{option}` time"))?;
            (rest, settings) =
                (after, if option == "slow" { settings.slow(length) } else { settings.open(length) });
        }
    }
    let Err(cause) = settings.validate() else { return Ok((rest, settings)) };
    let at = match cause {
        BreakerError::Percent => percent.at,
        BreakerError::Window => window.at,
        _ => probes_at,
    };
    Fault::new(at, cause.to_string()).stop()
}

fn incomplete<'a>(rest: &'a str, what: &str) -> Parsed<'a, BreakerSettings> {
    expected(rest, what).help("a breaker starts like `breaker 50% of 20`").stop()
}
