//! What vendors' response headers say about their limits. A value that cannot be read is left out.

use std::time::{Duration, UNIX_EPOCH};

use http::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};
use throttlex_core::time::{CENTURY, MILLISECOND, SECOND, micros};
use throttlex_core::{Few, Micros};
use throttlex_policy::Limits;

use crate::limiter::Figure;

/// The headers of what is left and of its reset, for whatever a request costs.
const GENERIC: [[&str; 2]; 3] = [
    ["x-ratelimit-remaining", "x-ratelimit-reset"],
    ["x-rate-limit-remaining", "x-rate-limit-reset"],
    ["ratelimit-remaining", "ratelimit-reset"],
];
/// Anthropic rounds tokens to the nearest thousand, so up to this many more may be left.
const ROUNDING: u64 = 499;
/// A reset of at least this many seconds, which is 31 years, is a time since the Unix epoch.
const EPOCH_FROM: u64 = 1_000_000_000;

/// The lowest remaining quota that the headers give for each cost in `limits`. Headers that count requests apply
/// to the request's own cost only if `counts_requests`.
pub(super) fn figures(
    headers: &HeaderMap,
    limits: &Limits,
    counts_requests: bool,
    now: Micros,
) -> Few<Figure<'static>> {
    let mut figures = Few::new();
    // A cache's copy says what was left when it was stored.
    if text(headers, "age").is_some_and(|age| age != "0") {
        return figures;
    }
    let pair = |[remaining, reset]: [&str; 2]| {
        let remaining = number(text(headers, remaining)?, 1)?;
        match text(headers, reset).and_then(|reset| reset_after(reset, sent(headers, now))) {
            Some(Err(Past)) => None,
            reset => Some((remaining, reset.and_then(Result::ok))),
        }
    };
    let by_unit = |unit: &str| {
        let unit = unit.replace('_', "-");
        let openai = ["remaining", "reset"].map(|part| format!("x-ratelimit-{part}-{unit}"));
        let anthropic = ["remaining", "reset"].map(|part| format!("anthropic-ratelimit-{unit}-{part}"));
        let [openai, anthropic] = [openai, anthropic].map(|names| pair(names.each_ref().map(String::as_str)));
        let is_rounded = |left: u64| unit.ends_with("tokens") && left.is_multiple_of(1_000);
        let unrounded = |(left, reset)| (left + if is_rounded(left) { ROUNDING } else { 0 }, reset);
        openai.into_iter().chain(anthropic.map(unrounded))
    };
    let mut add = |cost_name, quotas: &mut dyn Iterator<Item = (u64, Option<Micros>)>| {
        let least = quotas.min_by_key(|(remaining, reset)| (*remaining, std::cmp::Reverse(*reset)));
        if figures.iter().all(|figure: &Figure<'_>| figure.cost_name != cost_name) {
            figures.extend(least.map(|(remaining, reset)| Figure { cost_name, remaining, reset }));
        }
    };
    let requests = by_unit("requests").filter(|_| counts_requests);
    add(None, &mut draft(headers).into_iter().chain(GENERIC.into_iter().filter_map(pair)).chain(requests));
    for name in limits.iter().filter_map(|limit| limit.cost_name()) {
        add(Some(name.as_str()), &mut by_unit(name.as_str()));
    }
    figures
}

/// `Retry-After`, or the finer `retry-after-ms` that some vendors send with it.
pub(super) fn retry_after(headers: &HeaderMap, now: Micros) -> Option<Duration> {
    let pause = text(headers, "retry-after-ms").and_then(|text| number(text, MILLISECOND)).or_else(|| {
        let text = text(headers, "retry-after")?;
        number(text, SECOND).or_else(|| http_date(text)?.checked_sub(sent(headers, now)))
    });
    pause.map(Duration::from_micros)
}

/// Whether headers or trailers hold gRPC's `RESOURCE_EXHAUSTED`.
pub(super) fn is_exhausted(fields: &HeaderMap) -> bool {
    text(fields, "grpc-status") == Some("8")
}

/// The pause that a gRPC error asks for. A negative one forbids a retry of that call, and says nothing of others.
pub(super) fn pushback(fields: &HeaderMap) -> Option<Duration> {
    text(fields, "grpc-status").filter(|status| *status != "0")?;
    number(text(fields, "grpc-retry-pushback-ms")?, MILLISECOND).map(Duration::from_micros)
}

/// The quotas in `RateLimit`: a list of policies since draft 8, and one dictionary in draft 7.
fn draft(headers: &HeaderMap) -> Vec<(u64, Option<Micros>)> {
    let whole = |item: &BareItem| u64::try_from(i64::from(item.as_integer()?)).ok();
    let quota = |remaining: Option<&BareItem>, reset: Option<&BareItem>| {
        Some((
            whole(remaining?)?,
            reset.and_then(whole).map(|reset| reset.saturating_mul(SECOND).min(CENTURY)),
        ))
    };
    let lists = |name| {
        let lines =
            headers.get_all(name).into_iter().filter_map(|line| Parser::new(line).parse::<List>().ok());
        lines.flatten().filter_map(|entry| if let ListEntry::Item(item) = entry { Some(item) } else { None })
    };
    let is_in_other_unit = |policy: &Item| {
        policy.params.get("qu").and_then(BareItem::as_string).is_some_and(|unit| unit.as_str() != "requests")
    };
    let others: Vec<Item> = lists("ratelimit-policy").filter(is_in_other_unit).collect();
    let listed = lists("ratelimit")
        .filter(|item| others.iter().all(|other| other.bare_item != item.bare_item))
        .filter_map(|item| quota(item.params.get("r"), item.params.get("t")));
    let single = headers.get("ratelimit").and_then(|line| {
        let members: Dictionary = Parser::new(line).parse().ok()?;
        let member =
            |name| if let ListEntry::Item(item) = members.get(name)? { Some(&item.bare_item) } else { None };
        quota(member("remaining"), member("reset"))
    });
    listed.chain(single).collect()
}

/// A reset that was over before its response was sent.
struct Past;

/// Reads seconds from now, seconds or milliseconds since the epoch, a duration such as `6m0s`, or a time in RFC 3339.
fn reset_after(text: &str, sent: Micros) -> Option<Result<Micros, Past>> {
    let at = match number(text, 1) {
        Some(..EPOCH_FROM) => return number(text, SECOND).map(Ok),
        Some(time) => number(text, if time / 1_000 < EPOCH_FROM { SECOND } else { MILLISECOND })?,
        None => match text.parse::<SignedDuration>() {
            Ok(duration) => return Some(Ok(micros(duration.try_into().ok()?).min(CENTURY))),
            Err(_) => text.parse::<Timestamp>().ok()?.as_microsecond().try_into().ok()?,
        },
    };
    Some(if at + SECOND < sent { Err(Past) } else { Ok(at.saturating_sub(sent).min(CENTURY)) })
}

/// When the response was sent. Times count from its own `Date`, as the upstream's clock may be off.
fn sent(headers: &HeaderMap, now: Micros) -> Micros {
    text(headers, "date").and_then(http_date).unwrap_or(now)
}

fn http_date(text: &str) -> Option<Micros> {
    httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok().map(micros)
}

/// A decimal number times `unit`, rounded down, and small enough to add times to.
fn number(text: &str, unit: u64) -> Option<u64> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let value = text.parse::<f64>().ok().filter(|_| is_plain)? * unit as f64;
    Some(((if unit > 1 { value.round() } else { value }) as u64).min(u64::MAX / 4))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}
