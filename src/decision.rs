//! The answers to a request.

use std::fmt;
use std::time::Duration;

use throttlex_core::time::{MILLISECOND, SECOND, Written};
use throttlex_core::{Limit, Micros, Name, Reason, Setting};

use crate::status::{LimitStatus, Statuses};

/// A request was admitted.
#[derive(Clone, PartialEq, Eq)]
pub struct Allowed(Decision);

/// A request was denied, and charged nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Denied(Decision);

/// What both answers hold. It borrows nothing and counts no references, and up to two limits lie inline.
///
/// Its small fields stay last. Were they first, a `Result` would keep its tag in them, and be copied byte by byte.
#[derive(Clone, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Decision {
    pub(crate) limits: Statuses,
    /// 0 where no wait is known to help. An admission has no wait, and keeps its own cost here.
    pub(crate) retry_after: Micros,
    pub(crate) rule: Option<Name>,
    /// `None` on an admission.
    pub(crate) reason: Option<Reason>,
    pub(crate) degraded: bool,
    /// The request's cost was no `u64`, so no rule was asked.
    pub(crate) bad_cost: bool,
    /// The key is refused for longer than its rule bans, so `block` has stopped it.
    pub(crate) is_blocked: bool,
}

/// What a caller asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Peek,
    Check,
    Acquire,
}

macro_rules! standing {
    ($answer:ty) => {
        impl $answer {
            /// The least that any limit has left right after this decision, in that limit's own unit.
            /// `u64::MAX` if nothing limits the request.
            #[inline]
            pub fn remaining(&self) -> u64 {
                self.0.remaining()
            }

            /// The time until nothing is used of the [deciding limit](LimitStatus::is_deciding).
            #[inline]
            pub fn reset_after(&self) -> Duration {
                self.0.limits.deciding_reset()
            }

            /// The rule that decided. A [`Limiter`](crate::Limiter)'s one rule has the limiter's name, or
            /// `default`. `None` if no rule applied.
            pub fn rule(&self) -> Option<&'static str> {
                self.0.rule.map(Name::as_str)
            }

            /// Whether the answer may not be exact: a store had failed, so that `on failure` decided in its place,
            /// or memory was at its budget, so that the key may have been counted too much.
            pub fn degraded(&self) -> bool {
                self.0.degraded
            }

            /// Every limit that applied, in the order written. Shadow rules are left out.
            #[inline]
            pub fn limits(&self) -> &[LimitStatus] {
                self.0.limits.as_slice()
            }
        }
    };
}
standing!(Allowed);
standing!(Denied);

impl Allowed {
    /// The request's own cost as it was charged. After [`cost_up_to`](crate::Call::cost_up_to), as much as fitted.
    #[inline]
    pub fn granted(&self) -> u64 {
        self.0.retry_after
    }
}

impl Denied {
    /// The shortest wait after which the same request passes if nothing else arrives, or `None` where no
    /// wait is known to help. Under a lease, an outage or adaptation it is advice.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        (self.0.retry_after > 0).then(|| Duration::from_micros(self.0.retry_after))
    }

    /// Why the request was denied.
    #[inline]
    pub fn reason(&self) -> Reason {
        self.0.reason.unwrap_or(Reason::Limited)
    }

    /// Whether the program has named a rule that does not exist, or given limits that a rule cannot take.
    #[cfg(any(feature = "http", feature = "metrics"))]
    pub(crate) fn is_programs_mistake(&self) -> bool {
        self.reason() == Reason::Invalid && self.0.rule.is_none() && !self.0.bad_cost
    }
}

impl Default for Decision {
    #[inline(always)]
    fn default() -> Self {
        Self {
            limits: Statuses::NONE,
            retry_after: 0,
            rule: None,
            reason: None,
            degraded: false,
            bad_cost: false,
            is_blocked: false,
        }
    }
}

impl Decision {
    /// A denial that no limit had a say in.
    #[cfg(any(feature = "macros", feature = "http"))]
    pub(crate) fn refusal(reason: Reason) -> Self {
        Self { reason: Some(reason), ..Self::default() }
    }

    /// Notes the request's own cost, if it is admitted.
    #[inline(always)]
    pub(crate) fn grant(&mut self, cost: u64) {
        self.retry_after = if self.reason.is_none() { cost } else { self.retry_after };
    }

    /// Tells a block from a ban, given the length of the deciding rule's `ban`.
    #[inline(always)]
    pub(crate) fn note_ban(&mut self, ban: impl FnOnce() -> Micros) {
        if self.reason == Some(Reason::Banned) {
            self.is_blocked = self.retry_after > ban();
        }
    }

    #[inline(always)]
    pub(crate) fn into_result(self) -> Result<Allowed, Denied> {
        if self.reason.is_none() { Ok(Allowed(self)) } else { Err(Denied(self)) }
    }

    #[inline(always)]
    fn remaining(&self) -> u64 {
        self.limits.least_remaining().unwrap_or(if self.reason.is_none() { u64::MAX } else { 0 })
    }

    fn debug(&self, fields: &mut fmt::DebugStruct<'_, '_>) -> fmt::Result {
        fields.field("rule", &self.rule).field("remaining", &self.remaining());
        fields.field("degraded", &self.degraded).field("limits", &self.limits.as_slice()).finish()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.limits().iter().find(|limit| limit.is_deciding() && limit.exceeded());
        let missing;
        f.write_str(match self.reason() {
            Reason::Never => "the cost is more than the limit can ever hold",
            Reason::Banned if self.0.is_blocked => "blocked",
            Reason::Banned => "banned",
            Reason::Busy => "too many calls at once",
            Reason::BreakerOpen => "the circuit breaker is open",
            Reason::StoreUnavailable => "the rate limit store is unavailable",
            Reason::QueueFull => "too many callers are waiting",
            Reason::Forbidden => "forbidden by policy",
            Reason::Invalid => match cause.and_then(|cause| what_is_missing(&cause.limit())) {
                Some(message) => {
                    missing = message;
                    &missing
                }
                None if self.0.bad_cost => "the cost is negative or wider than 64 bits",
                None if self.rule().is_some() => "a named cost is missing or not a whole number",
                None => "the request's own limits name an unknown rule or do not fit it",
            },
            _ => "rate limit exceeded",
        })?;
        match (self.rule(), cause) {
            (Some(rule), Some(cause)) => write!(f, " (rule {rule}: {})", cause.limit())?,
            (Some(rule), None) => write!(f, " (rule {rule})")?,
            (None, _) => {}
        }
        // Rounded up to what people read.
        let unit = if self.0.retry_after > SECOND { SECOND } else { MILLISECOND };
        match self.0.retry_after.next_multiple_of(unit) {
            0 => Ok(()),
            wait => write!(f, "; retry after {}", Written(Duration::from_micros(wait))),
        }
    }
}

/// Why a request is invalid under `limit`, which is as its status gives it.
fn what_is_missing(limit: &Limit) -> Option<String> {
    Some(match (limit.zone, limit.anchor) {
        (Some(Setting::Named(name)), _) => format!("the time zone `{name}` is missing or unknown"),
        (_, Some(Setting::Named(name))) => {
            format!("the anchor `{name}` is missing or not a time in RFC 3339 or epoch seconds")
        }
        _ => format!("the cost `{}` is missing or not a whole number", limit.cost_name()?),
    })
}

impl std::error::Error for Denied {}

impl fmt::Debug for Allowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.debug(&mut f.debug_struct("Allowed"))
    }
}

impl fmt::Debug for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Denied");
        self.0.debug(fields.field("reason", &self.reason()).field("retry_after", &self.retry_after()))
    }
}
