//! Limits and lists of them.

use std::str::FromStr;

use throttlex_core::{
    Adaptive, Algorithm, Anchor, Cost, Limit, LimitError, Name, Plugin, Quota, Setting, Zone,
};

use super::block::statement_word;
use super::combinator::*;
use super::duration::positive_duration;
use super::literal::string;
use super::number::{digits, whole};
use super::plugin::plugin_call;
use super::rate::{NOUNS, Rate, rate};
use super::token::{
    between, comma, expected, keyword, meaning, name, skip_spaces, spaced, spaces, spellings, word, word_in,
};
use crate::fault::{Fault, quoted};

#[derive(Clone, Copy)]
enum Word {
    /// With the words that may follow it, as `window` follows `sliding`.
    Algorithm(Algorithm, &'static [&'static str]),
    Using,
    Burst,
    Cost,
    Adaptive,
    Zone,
    Anchor,
}

const WORDS: &[(&[&str], Word)] = &[
    (&["sliding", "moving", "rolling"], Word::Algorithm(Algorithm::Sliding, &["window", "log"])),
    (&["fixed"], Word::Algorithm(Algorithm::Fixed, &["window"])),
    (&["bucket", "gcra"], Word::Algorithm(Algorithm::Bucket, &[])),
    (&["token"], Word::Algorithm(Algorithm::Bucket, &["bucket"])),
    (&["leaky"], Word::Algorithm(Algorithm::Leaky, &["bucket"])),
    (&["concurrent"], Word::Algorithm(Algorithm::Concurrent, NOUNS)),
    (&["using"], Word::Using),
    (&["burst"], Word::Burst),
    (&["cost"], Word::Cost),
    (&["adaptive"], Word::Adaptive),
    (&["in"], Word::Zone),
    (&["from"], Word::Anchor),
];

/// A valid limit and its place in the text.
pub(super) struct ParsedLimit<'a> {
    pub(super) at: &'a str,
    pub(super) limit: Limit,
    pub(super) quota: Quota,
    /// The attributes that it reads, as written: its cost, its zone and its anchor.
    pub(super) attributes: [Option<&'a str>; 3],
    /// What follows `using`.
    pub(super) plugin_call: Option<&'a str>,
    /// Whether it is spelled as in nginx's `limit_req`, where it would admit something else.
    pub(super) looks_like_nginx: bool,
}

/// What follows a limit's rate.
#[derive(Default)]
struct LimitOptions<'a> {
    algorithm: Option<Spanned<'a, Algorithm>>,
    plugin: Option<Spanned<'a, Plugin>>,
    burst: Option<Spanned<'a, u64>>,
    cost: Option<Spanned<'a, (Cost, Option<&'a str>)>>,
    default_cost: Option<Spanned<'a, u64>>,
    adaptive: Option<Spanned<'a, Adaptive>>,
    zone: Option<Spanned<'a, (Setting<Zone>, Option<&'a str>)>>,
    anchor: Option<Spanned<'a, (Setting<Anchor>, Option<&'a str>)>>,
}

/// Limits with commas between them, or none for `unlimited`.
pub(super) fn list(input: &str) -> Parsed<'_, Vec<ParsedLimit<'_>>> {
    let unlimited = (keyword("unlimited"), not((spaces, char(',')))).map(|_| Vec::new());
    let no_count = reject(word, |next, found| match statement_word(found) {
        Some(_) if next.len() < input.len() => {
            expected(next, "a limit after the comma").help("statements are separated by `;` or a line end")
        }
        _ => Fault::unknown("limit", found, ["unlimited"])
            .or_help("a limit starts with its count, as in `10/min`"),
    });
    let entry = preceded((reject(keyword("unlimited"), |_, at| unlimited_among_limits(at)), no_count), limit);
    let no_comma = reject((spaces, digits), |rest, _| expected(rest, "`,` between limits"));
    alt((unlimited, terminated(separated_list1(comma, entry), no_comma))).parse(input)
}

pub(super) fn unlimited_among_limits(at: &str) -> Fault<'_> {
    Fault::new(at, "`unlimited` cannot stand with other limits").help("remove it, or the limits")
}

/// Whether `word` can follow a limit's rate, as `fixed` and `burst` can.
pub(super) fn is_option(word: &str) -> bool {
    meaning(WORDS, word).is_some()
}

fn limit(input: &str) -> Parsed<'_, ParsedLimit<'_>> {
    let mut options = LimitOptions::default();
    let (rest, rate) = terminated(rate, many0_count((spaces, |input| options.read(input)))).parse(input)?;
    if let Some(adaptive) = options.adaptive.filter(|_| rate.stretched) {
        return Fault::new(adaptive.at, "an adaptive limit needs a whole count")
            .help("use a longer period")
            .stop();
    }
    let implied = if options.burst.is_some() { Algorithm::Bucket } else { Algorithm::Sliding };
    let algorithm = options.algorithm.map_or(implied, |algorithm| algorithm.value);
    let mut limit = Limit::new(algorithm, rate.count.value, rate.period.map(|period| period.value));
    let (cost, cost_name) = options.cost.map(|cost| cost.value).unwrap_or_default();
    limit.cost = cost;
    limit.plugin = options.plugin.map(|plugin| plugin.value);
    let plugin_call = options.plugin.map(|plugin| plugin.at);
    limit.burst = options.burst.map(|burst| burst.value);
    limit.adaptive = options.adaptive.map(|adaptive| adaptive.value);
    limit.default_cost = options.default_cost.map(|cost| cost.value);
    let (zone, anchor) = (options.zone.map(|zone| zone.value), options.anchor.map(|anchor| anchor.value));
    (limit.zone, limit.anchor) = (zone.map(|zone| zone.0), anchor.map(|anchor| anchor.0));
    let attributes = [cost_name, zone.and_then(|zone| zone.1), anchor.and_then(|anchor| anchor.1)];
    let at = between(input, rest);
    let looks_like_nginx = match options.burst {
        Some(burst) => rate.as_in_nginx || burst.at.contains('='),
        // With a count of 1, a sliding window spaces requests evenly too.
        None => rate.as_in_nginx && options.algorithm.is_none() && limit.count > 1,
    };
    match limit.quota() {
        Ok(quota) => Ok((rest, ParsedLimit { at, limit, quota, attributes, plugin_call, looks_like_nginx })),
        Err(cause) => options.blame(cause, &rate, at).stop(),
    }
}

impl<'a> LimitOptions<'a> {
    fn read(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let (rest, found) = word(input)?;
        // nginx writes `burst=20`.
        let (value, _) = spaced(opt(one_of("=:"))).parse(rest)?;
        match meaning(WORDS, found) {
            Some(Word::Algorithm(algorithm, tails)) => {
                let joint = recognize(one_of("_-")).or(recognize(spaces));
                let (rest, tail) = opt((joint, word_in(tails))).parse(rest)?;
                if tail.is_none() && found.eq_ignore_ascii_case("token") {
                    return unknown_word(found).help("write `token bucket`, or `cost token`").stop();
                }
                fill(&mut self.algorithm, "algorithm", input, (rest, algorithm))
            }
            Some(Word::Using) => {
                let (rest, call) = plugin_call(value)?;
                self.plugin = Some(Spanned { at: between(value, rest), value: call.plugin });
                fill(&mut self.algorithm, "algorithm", input, (rest, Algorithm::Custom))
            }
            Some(Word::Burst) => {
                let (rest, burst) = whole("the burst").parse(value)?;
                fill(&mut self.burst, "burst", input, (rest, burst.value))
            }
            Some(Word::Cost) => {
                let (rest, ()) = fill(&mut self.cost, "cost", input, cost(value)?)?;
                let default = preceded(spaced(word_in(&["or"])), whole("the default cost"));
                let (after, Some(default)) = opt(default).parse(rest)? else { return Ok((rest, ())) };
                fill(&mut self.default_cost, "default cost", skip_spaces(rest), (after, default.value))
            }
            Some(Word::Zone) => fill(&mut self.zone, "time zone", input, setting(value, ZONE_HELP)?),
            Some(Word::Anchor) => fill(&mut self.anchor, "anchor", input, setting(value, ANCHOR_HELP)?),
            Some(Word::Adaptive) => fill(&mut self.adaptive, "adaptive range", input, adaptive(value)?),
            None => unknown_word(found).stop(),
        }
    }

    /// Points at the part of the limit that `cause` is about.
    fn blame(&self, cause: LimitError, rate: &Rate<'a>, limit: &'a str) -> Fault<'a> {
        use LimitError::*;
        let (period, burst) = (rate.period.map(|period| period.at), self.burst.map(|burst| burst.at));
        let adaptive = self.adaptive.map(|adaptive| adaptive.at);
        let (zone, default_cost) = (self.zone.map(|zone| zone.at), self.default_cost.map(|cost| cost.at));
        let (at, help) = match cause {
            CountTooLarge if rate.count.value > throttlex_core::MAX_COUNT => {
                (Some(rate.count.at), Some("for no limit write `unlimited`"))
            }
            CountTooLarge => (adaptive, None),
            AdaptiveBounds => {
                (adaptive, Some("write the count, then `adaptive LOW..HIGH`, as in `100/s adaptive 20..500`"))
            }
            CostTooLarge => (default_cost.or(self.cost.map(|cost| cost.at)), None),
            DefaultNotNamed => (default_cost, Some("write a name before it, as in `cost items or 1`")),
            CalendarNotFixed => (zone.or(self.anchor.map(|anchor| anchor.at)), Some("add the word `fixed`")),
            ZonesAreOff => (zone, None),
            YearNotFixed => (period, Some("write `year fixed`, or `365d`")),
            PeriodOnConcurrent => (period, Some("write the count alone, as in `8 concurrent`")),
            MonthNotFixed => (period, Some("write `month fixed`, or `30d`")),
            PeriodTooLong if rate.stretched => (None, None),
            ZeroPeriod | PeriodTooShort | PeriodTooLong | CalendarTooShort => (period, None),
            BurstNotBucket => (burst, Some("remove the burst, or make the algorithm `bucket`")),
            ZeroBurst => (burst, Some("to deny everything write `0/s`; for no burst write `leaky`")),
            NeverRefills => (None, Some("to deny everything write `0/s`")),
            BurstTooLarge | DrainsTooSlowly => (burst, None),
            _ => (None, None),
        };
        help.into_iter().fold(Fault::new(at.unwrap_or(limit), cause.to_string()), Fault::help)
    }
}

fn fill<'a, T>(
    slot: &mut Option<Spanned<'a, T>>,
    what: &str,
    input: &'a str,
    (rest, value): (&'a str, T),
) -> Parsed<'a, ()> {
    let at = between(input, rest);
    match slot.replace(Spanned { at, value }) {
        Some(first) => {
            Fault::new(at, format!("the limit already has its {what}, {}", quoted(first.at))).stop()
        }
        None => Ok((rest, ())),
    }
}

fn cost(input: &str) -> Parsed<'_, (Cost, Option<&str>)> {
    let named = name.map(|name| (Cost::Named(Name::new(name)), Some(name)));
    named.or(whole("the cost").map(|cost| (Cost::Fixed(cost.value), None))).parse(input)
}

const ZONE_HELP: &str = r#"write `in "Asia/Tokyo"`, `in "+08:00"`, or `in tz` for an attribute"#;
const ANCHOR_HELP: &str = r#"write `from "2026-01-31T09:30:00Z"`, or `from signup` for an attribute"#;

/// A zone or an anchor in quotes, or the name of the attribute that holds it.
fn setting<'a, T: FromStr<Err = LimitError>>(
    input: &'a str,
    help: &'static str,
) -> Parsed<'a, (Setting<T>, Option<&'a str>)> {
    let fixed = string.spanned().try_map(|Spanned { at, value }| match value.parse() {
        Ok(value) => Ok((Setting::Fixed(value), None)),
        Err(cause @ LimitError::ZonesAreOff) => Err(Fault::new(at, cause.to_string())),
        Err(cause) => Err(Fault::new(at, cause.to_string()).help(help)),
    });
    // `Asia/Tokyo` and `UTC` are zones without their quotes, and would be attributes that no request has.
    let attribute = verify(terminated(name, not(char('/'))), |name: &str| !matches!(name, "UTC" | "GMT"))
        .map(|name| (Setting::Named(Name::new(name)), Some(name)));
    fixed.or(attribute).required_with_help("text in quotes or an attribute", help).parse(input)
}

/// `20..500 target 200ms`.
fn adaptive(input: &str) -> Parsed<'_, Adaptive> {
    let dots = spaced(tag("..")).required_with_help("`..`", "write both bounds, as in `adaptive 20..500`");
    let target = opt(preceded(spaced(word_in(&["target"])), positive_duration("target")));
    (whole("the lowest count"), dots, whole("the highest count"), target)
        .map(|(low, _, high, target)| Adaptive { low: low.value, high: high.value, target })
        .parse(input)
}

fn unknown_word(found: &str) -> Fault<'_> {
    if let Some(statement) = statement_word(found) {
        return Fault::new(found, format!("`{statement}` starts a statement of its own"))
            .help("put `;` or a line end before it");
    }
    if found.eq_ignore_ascii_case("target") {
        return Fault::new(found, "a target belongs to an adaptive limit")
            .help("write `adaptive LOW..HIGH` right before it");
    }
    let fault = Fault::unknown("word", found, spellings(WORDS).chain(["target"]));
    if found.eq_ignore_ascii_case("nodelay") {
        return fault.help("leave it out: a request is delayed only if its caller waits. nginx's `burst=5 nodelay` is `burst 6` here");
    }
    fault.or_help(
        "a limit takes `sliding`, `fixed`, `bucket`, `leaky`, `using`, `burst`, `in`, `from`, `cost` and `adaptive`",
    )
}
