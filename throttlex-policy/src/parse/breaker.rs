//! Circuit breakers: `50% of 20, slow 2s, open 30s, probes 3`.

use throttlex_core::{BreakerError, BreakerSettings};

use super::combinator::*;
use super::duration::positive_duration;
use super::number::whole;
use super::token::{choose, comma, spaced, spaces, word, word_in};
use crate::fault::Fault;

pub(super) fn breaker(input: &str) -> Parsed<'_, BreakerSettings> {
    let narrow = |number: Spanned<'_, u64>| u32::try_from(number.value).unwrap_or(u32::MAX);
    let help = "a breaker starts like `breaker 50% of 20`";
    let percent_of = (
        spaced(char('%')).required_with_help("`%`", help),
        spaced(word_in(&["of"])).required_with_help("`of`", help),
    );
    let (rest, (percent, window)) =
        separated_pair(whole("the share of failures"), percent_of, whole("the number of outcomes"))
            .parse(input)?;

    let mut settings = BreakerSettings::new(narrow(percent), narrow(window));
    let (mut seen, mut probes_at) = (Vec::new(), window.at);
    let option = |input| {
        let (rest, found) = terminated(word.required("`slow`, `open` or `probes`"), spaces).parse(input)?;
        let options = ["slow", "open", "probes"].map(|option| (option, option));
        let option = choose(found, &options, "word", "a breaker takes `slow`, `open` and `probes`")
            .or_else(Fault::stop)?;
        if seen.contains(&option) {
            return Fault::new(found, format!("the breaker has `{option}` twice")).stop();
        }
        seen.push(option);
        match option {
            "slow" => positive_duration("`slow` time").map(|time| settings = settings.slow(time)).parse(rest),
            "open" => positive_duration("`open` time").map(|time| settings = settings.open(time)).parse(rest),
            _ => whole("the number of probes")
                .map(|probes| (probes_at, settings.probes) = (probes.at, narrow(probes)))
                .parse(rest),
        }
    };
    let (rest, _) = many0_count(preceded(comma.or(terminated(spaces, peek(word))), option)).parse(rest)?;

    let Err(cause) = settings.validate() else { return Ok((rest, settings)) };
    let at = match cause {
        BreakerError::Percent => percent.at,
        BreakerError::Window => window.at,
        _ => probes_at,
    };
    Fault::new(at, cause.to_string()).stop()
}
