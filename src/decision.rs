//! The answers to a request.

use std::fmt;
use std::time::Duration;

use throttlex_core::time::Written;
use throttlex_core::{Few, Limit, Micros, Name, Quota, Reason, Standing};

/// A request was admitted.
#[derive(Clone, PartialEq, Eq)]
pub struct Allowed(Decision);

/// A request was denied, and charged nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Denied(Decision);

/// Where a key stands under one limit, right after a decision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LimitStatus {
    quota: Quota,
    remaining: u64,
    /// Microseconds, below the two flags. Packed, so that a `Denied` is small enough to be an error.
    reset: u64,
    rule: Name,
    cost_name: Option<Name>,
}

/// What both answers hold. It borrows nothing and counts no references, and up to two limits lie inline.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Decision {
    pub(crate) limits: Few<LimitStatus>,
    /// 0 where no wait is known to help.
    pub(crate) retry_after: Micros,
    pub(crate) rule: Option<Name>,
    /// `None` on an admission.
    pub(crate) reason: Option<Reason>,
    pub(crate) degraded: bool,
}

macro_rules! standing {
    ($answer:ty) => {
        impl $answer {
            /// The largest cost that would pass right after this decision: the least over all limits.
            /// `u64::MAX` if nothing limits the request.
            #[inline]
            pub fn remaining(&self) -> u64 {
                self.0.remaining()
            }

            /// The time until nothing is used of the [deciding limit](LimitStatus::is_deciding).
            #[inline]
            pub fn reset_after(&self) -> Duration {
                let deciding = self.0.limits.iter().find(|limit| limit.is_deciding());
                deciding.map_or(Duration::ZERO, LimitStatus::reset_after)
            }

            /// The rule that decided. A [`Limiter`](crate::Limiter)'s one rule has the limiter's name, or
            /// `default`. `None` if no rule applied.
            pub fn rule(&self) -> Option<&'static str> {
                self.0.rule.map(Name::as_str)
            }

            /// Whether a store had failed, so that `on failure` decided in its place.
            pub fn degraded(&self) -> bool {
                self.0.degraded
            }

            /// Every limit that applied, in the order written. Shadow rules are left out.
            pub fn limits(&self) -> &[LimitStatus] {
                &self.0.limits
            }
        }
    };
}
standing!(Allowed);
standing!(Denied);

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
}

impl LimitStatus {
    const DECIDING: u64 = 1 << 63;
    const EXCEEDED: u64 = 1 << 62;

    /// The rule that has the limit.
    pub fn rule(&self) -> &'static str {
        self.rule.as_str()
    }

    /// The limit as it was enforced: with its adapted count, or as this process's share in an outage.
    pub fn limit(&self) -> Limit {
        let mut limit = self.quota.limit();
        limit.cost = self.cost_name.map_or(limit.cost, throttlex_core::Cost::Named);
        limit
    }

    /// The largest cost that it would pass.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// The time until nothing of it is used. Zero if nothing is, and for a concurrency limit.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.reset & (Self::EXCEEDED - 1))
    }

    /// Whether the request did not fit it.
    pub fn exceeded(&self) -> bool {
        self.reset & Self::EXCEEDED != 0
    }

    /// Whether the answer's `rule` and `reset_after` are this limit's. On an admission that is the limit
    /// with the least remaining, and on a denial the one that gives the reason. Ties go to the first.
    #[inline]
    pub fn is_deciding(&self) -> bool {
        self.reset & Self::DECIDING != 0
    }

    #[inline(always)]
    pub(crate) fn new(rule: Name, quota: Quota, cost_name: Option<Name>, left: Standing, fits: bool) -> Self {
        let reset = left.reset_after & (Self::EXCEEDED - 1) | if fits { 0 } else { Self::EXCEEDED };
        Self { quota, remaining: left.remaining, reset, rule, cost_name }
    }

    #[inline(always)]
    pub(crate) fn deciding(self) -> Self {
        Self { reset: self.reset | Self::DECIDING, ..self }
    }
}

impl Decision {
    /// The decision of a single rate limit, which admits if there is no `wait`.
    #[inline(always)]
    pub(crate) fn lone(rule: Name, quota: Quota, standing: Standing, wait: Micros, degraded: bool) -> Self {
        let mut limits = Few::new();
        limits.push(LimitStatus::new(rule, quota, None, standing, wait == 0).deciding());
        let reason = (wait > 0).then_some(Reason::Limited);
        Self { limits, retry_after: wait, rule: Some(rule), reason, degraded }
    }

    /// A denial that no limit had a say in.
    pub(crate) fn refusal(reason: Reason) -> Self {
        Self { reason: Some(reason), ..Self::default() }
    }

    /// This denial as another request for the same rule and key may see it, `elapsed` later. The other
    /// rules' limits are somebody else's business.
    pub(crate) fn passed_on(&self, elapsed: Micros) -> Self {
        let own = self.limits.iter().filter(|limit| Some(limit.rule) == self.rule);
        let aged = own.map(|limit| LimitStatus {
            reset: limit.reset - elapsed.min(limit.reset & (LimitStatus::EXCEEDED - 1)),
            ..*limit
        });
        Self { limits: aged.collect(), retry_after: self.retry_after.saturating_sub(elapsed), ..*self }
    }

    #[inline(always)]
    pub(crate) fn into_result(self) -> Result<Allowed, Denied> {
        if self.reason.is_none() { Ok(Allowed(self)) } else { Err(Denied(self)) }
    }

    #[inline(always)]
    fn remaining(&self) -> u64 {
        match &*self.limits {
            [only] => only.remaining,
            [] if self.reason.is_none() => u64::MAX,
            limits => limits.iter().map(LimitStatus::remaining).min().unwrap_or(0),
        }
    }

    fn debug(&self, fields: &mut fmt::DebugStruct<'_, '_>) -> fmt::Result {
        fields.field("rule", &self.rule).field("remaining", &self.remaining());
        fields.field("degraded", &self.degraded).field("limits", &self.limits).finish()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.reason() {
            Reason::Never => "the cost is more than the limit can ever hold",
            Reason::Banned => "banned",
            Reason::Busy => "too many calls at once",
            Reason::BreakerOpen => "the circuit breaker is open",
            Reason::StoreUnavailable => "the rate limit store is unavailable",
            Reason::QueueFull => "too many callers are waiting",
            Reason::Forbidden => "forbidden by policy",
            Reason::Invalid => "the request lacks a valid cost, or names an unknown rule",
            _ => "rate limit exceeded",
        })?;
        let cause = self.limits().iter().find(|limit| limit.is_deciding() && limit.exceeded());
        match (self.rule(), cause) {
            (Some(rule), Some(cause)) => write!(f, " (rule {rule}: {})", cause.limit())?,
            (Some(rule), None) => write!(f, " (rule {rule})")?,
            (None, _) => {}
        }
        self.retry_after().map_or(Ok(()), |wait| write!(f, "; retry after {}", Written(wait)))
    }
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

impl fmt::Debug for LimitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitStatus")
            .field("rule", &self.rule)
            .field("limit", &format_args!("{}", self.limit()))
            .field("remaining", &self.remaining)
            .field("reset_after", &self.reset_after())
            .field("exceeded", &self.exceeded())
            .finish()
    }
}
