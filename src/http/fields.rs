//! The header fields that tell a client where it stands.

use std::cell::RefCell;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use throttlex_core::time::{SECOND, micros};
use throttlex_core::{Algorithm, Limit, Micros, Period};

use super::framework::HeadersMut;
use crate::LimitStatus;

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");

/// What a structured field's string cannot hold as it is.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');
const LARGEST_INTEGER: u64 = 999_999_999_999_999;
/// How many lists of limits each thread keeps the text of.
const CACHED_LISTS: usize = 16;

/// Which header fields describe the limits. `Retry-After` is sent with a denial in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fields {
    /// `RateLimit` and `RateLimit-Policy` by draft-ietf-httpapi-ratelimit-headers-10, with an item for each
    /// limit that applied.
    #[default]
    Draft10,
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining` and `X-RateLimit-Reset` for the deciding limit. The
    /// reset is in seconds since the Unix epoch, as at GitHub.
    XRateLimit,
    /// Both of these.
    Both,
    /// Neither.
    None,
}

/// Limits to describe in a response.
#[derive(Clone, Copy)]
pub(super) struct LimitReport<'a> {
    pub(super) limits: &'a [LimitStatus],
    /// When the figures were taken. Only the `X-RateLimit` fields need it.
    pub(super) at: Micros,
    /// What the response's `Retry-After` says.
    pub(super) retry_after: Option<Duration>,
    /// Whether that is the wait for the deciding one of these limits.
    pub(super) denies: bool,
}

/// What a limit is called: its rule's name, with `:1`, `:2` and so on if the rule has several.
pub(super) struct PolicyName {
    rule: &'static str,
    position: Option<u64>,
}

/// A structured field's list, as it is written.
#[derive(Default)]
struct List(Vec<u8>);

/// Caches the text that depends only on the limits, as a thread's responses mostly have the same few lists.
#[derive(Default)]
struct FieldCache {
    lists: Vec<CachedList>,
    /// The next to be replaced, once there is no more room.
    oldest: usize,
    standing: List,
}

/// A list of limits, and its `RateLimit-Policy`.
struct CachedList {
    items: Vec<Item>,
    policy: HeaderValue,
}

struct Item {
    /// The status that it was written for.
    of: LimitStatus,
    refill: Refill,
    /// Its separator and name in the policy's text. They are the same in both fields.
    opening: Range<usize>,
}

/// How a limit's quota comes back.
#[derive(Clone, Copy)]
enum Refill {
    /// When other requests end, which nobody can foresee.
    Unknown,
    /// By the time that nothing is used.
    AtReset,
    /// One at a time, `count` in each `period`.
    Steady { capacity: u64, count: u64, period: Micros },
}

thread_local! {
    static WRITER: RefCell<FieldCache> = RefCell::default();
}

impl Fields {
    /// The time for a [`LimitReport`], which is read only if these fields need it.
    #[inline]
    pub(super) fn time(self, now: impl FnOnce() -> Micros) -> Micros {
        if self.has_x() { now() } else { 0 }
    }

    /// Adds to whatever another layer has written.
    #[inline]
    pub(super) fn write(self, report: LimitReport<'_>, headers: &mut impl HeadersMut) {
        if matches!(self, Self::Draft10 | Self::Both) && !report.limits.is_empty() {
            WRITER.with_borrow_mut(|writer| writer.write(report, headers));
        }
        if self.has_x() {
            write_x(report, headers);
        }
    }

    #[inline]
    fn has_x(self) -> bool {
        matches!(self, Self::XRateLimit | Self::Both)
    }
}

/// Takes the draft's fields out again.
pub(super) fn delete_draft(headers: &mut impl HeadersMut) {
    headers.delete(&RATELIMIT_POLICY);
    headers.delete(&RATELIMIT);
}

/// Adds the two lines after another layer's. A client matches items by name, so a name that is taken gets `#2`,
/// `#3` and so on.
#[cold]
fn add_renamed(mut lines: [HeaderValue; 2], headers: &mut impl HeadersMut) {
    // No string here holds a quote, so every second piece is a string. It is a name unless it follows a `=`.
    fn pieces(line: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
        let mut before: &[u8] = b"";
        line.split(|byte| *byte == b'"').enumerate().map(move |(index, piece)| {
            (piece, !std::mem::replace(&mut before, piece).ends_with(b"=") && index % 2 == 1)
        })
    }
    let is_taken =
        |name: &[u8]| headers.values(RATELIMIT.as_str()).flat_map(pieces).any(|piece| piece == (name, true));
    for line in &mut lines {
        let renamed = pieces(line.as_bytes()).map(|(piece, is_name)| {
            let numbered = (2..).map(|number: u32| [piece, format!("#{number}").as_bytes()].concat());
            [piece.to_vec()].into_iter().chain(numbered).find(|name| !is_name || !is_taken(name))
        });
        if let Ok(renamed) = HeaderValue::try_from(renamed.flatten().collect::<Vec<_>>().join(&b'"')) {
            *line = renamed;
        }
    }
    [RATELIMIT_POLICY, RATELIMIT].into_iter().zip(lines).for_each(|(name, line)| headers.add(name, line));
}

impl Refill {
    fn of(limit: &Limit) -> Self {
        match (limit.algorithm, limit.period) {
            (Algorithm::Concurrent, _) => Self::Unknown,
            (Algorithm::Bucket, Some(Period::Span(period))) => Self::Steady {
                capacity: limit.burst.unwrap_or(limit.count),
                count: limit.count.max(1),
                period: micros(period),
            },
            _ => Self::AtReset,
        }
    }

    /// The seconds until more is available.
    #[inline]
    fn seconds(self, status: &LimitStatus) -> Option<u64> {
        let reset = seconds(status.reset_after());
        match self {
            Self::Unknown => None,
            Self::Steady { capacity, count, period } if reset > 1 => {
                // One more is there when all but this many have drained.
                let others = capacity.saturating_sub(status.remaining()).saturating_sub(1);
                let draining = (u128::from(others) * u128::from(period)).div_ceil(count.into());
                let more = status.reset_after().as_micros().saturating_sub(draining) as Micros;
                Some(more.div_ceil(SECOND).max(1))
            }
            _ => Some(reset),
        }
    }
}

/// Whole seconds, rounded up.
#[inline]
pub(super) fn seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

pub(super) fn policy_names(limits: &[LimitStatus]) -> impl Iterator<Item = (PolicyName, &LimitStatus)> {
    limits.chunk_by(|one, next| one.rule() == next.rule()).flat_map(|list| {
        list.iter().zip(1..).map(|(limit, position)| {
            (PolicyName { rule: limit.rule(), position: (list.len() > 1).then_some(position) }, limit)
        })
    })
}

/// These fields hold one limit, so of several decisions the tightest is shown.
fn write_x(report: LimitReport<'_>, headers: &mut impl HeadersMut) {
    let deciding = report.limits.iter().filter(|limit| limit.is_deciding());
    let Some(status) = deciding.min_by_key(|limit| limit.remaining()) else { return };
    let shown = headers.first(&X_REMAINING).and_then(|shown| str::from_utf8(shown).ok()?.parse::<u64>().ok());
    if shown.is_none_or(|shown| status.remaining() < shown) {
        let reset_after = report.retry_after.filter(|_| report.denies).unwrap_or(status.reset_after());
        let (limit, reset) = (status.limit(), seconds(Duration::from_micros(report.at) + reset_after));
        let capacity = limit.burst.unwrap_or(limit.count);
        for (name, value) in [(X_LIMIT, capacity), (X_REMAINING, status.remaining()), (X_RESET, reset)] {
            headers.delete(&name);
            headers.add(name, value.into());
        }
    }
}

impl FieldCache {
    #[inline]
    fn write(&mut self, report: LimitReport<'_>, headers: &mut impl HeadersMut) {
        let known = self.lists.iter().position(|list| list.is_of(report.limits));
        let position = known.unwrap_or_else(|| self.describe(report.limits));
        let (list, standing) = (&self.lists[position], &mut self.standing);
        let retry_after = report.retry_after.map(seconds);
        standing.0.clear();
        for (item, status) in list.items.iter().zip(report.limits) {
            standing.0.extend_from_slice(&list.policy.as_bytes()[item.opening.clone()]);
            standing.integer(b";r=", status.remaining());
            if let Some(more) = item.refill.seconds(status) {
                let wait = retry_after.filter(|_| report.denies && status.is_deciding());
                let more = wait.unwrap_or(more);
                // `Retry-After` must not be earlier than any `t`.
                if retry_after.is_none_or(|retry_after| more <= retry_after) {
                    standing.integer(b";t=", more);
                }
            }
        }
        match headers.add_first(RATELIMIT_POLICY, list.policy.clone()) {
            true => headers.add(RATELIMIT, standing.value()),
            false => add_renamed([list.policy.clone(), standing.value()], headers),
        }
    }

    /// Gives the position of the new list.
    #[cold]
    fn describe(&mut self, limits: &[LimitStatus]) -> usize {
        let (mut policy, mut items) = (List::default(), Vec::new());
        for (name, status) in policy_names(limits) {
            let (limit, start) = (status.limit(), policy.0.len());
            policy.text(if start == 0 { b"" } else { b", " }, name.rule, name.position);
            items.push(Item { of: *status, refill: Refill::of(&limit), opening: start..policy.0.len() });
            policy.integer(b";q=", limit.count);
            match limit.period {
                Some(Period::Span(span)) if span.subsec_nanos() == 0 => {
                    policy.integer(b";w=", span.as_secs())
                }
                Some(_) => {}
                None => policy.text(b";qu=", "concurrent-requests", None),
            }
            if let Some(unit) = limit.cost_name() {
                policy.text(b";throttlex-cost=", unit.as_str(), None);
            }
        }
        let (list, position) = (CachedList { items, policy: policy.value() }, self.oldest);
        match self.lists.get_mut(position) {
            Some(replaced) => *replaced = list,
            None => self.lists.push(list),
        }
        self.oldest = (position + 1) % CACHED_LISTS;
        position
    }
}

impl CachedList {
    #[inline]
    fn is_of(&self, limits: &[LimitStatus]) -> bool {
        self.items.len() == limits.len()
            && self.items.iter().zip(limits).all(|(item, status)| item.of.has_limit_of(status))
    }
}

impl List {
    #[inline]
    fn value(&self) -> HeaderValue {
        HeaderValue::from_bytes(&self.0).expect("`text` escapes all that is not visible ASCII")
    }

    fn text(&mut self, lead: &[u8], text: &str, position: Option<u64>) {
        self.0.extend_from_slice(lead);
        self.0.push(b'"');
        utf8_percent_encode(text, ESCAPED).for_each(|piece| self.0.extend_from_slice(piece.as_bytes()));
        position.into_iter().for_each(|position| self.integer(b":", position));
        self.0.push(b'"');
    }

    #[inline(always)]
    fn integer(&mut self, lead: &[u8], integer: u64) {
        self.0.extend_from_slice(lead);
        self.0.extend_from_slice(itoa::Buffer::new().format(integer.min(LARGEST_INTEGER)).as_bytes());
    }
}

impl fmt::Display for PolicyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        utf8_percent_encode(self.rule, ESCAPED).fmt(f)?;
        self.position.map_or(Ok(()), |position| write!(f, ":{position}"))
    }
}
