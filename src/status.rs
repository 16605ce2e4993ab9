//! Where a key stands under each limit of a decision.

use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;
use throttlex_core::{Charge, Cost, Fit, Limit, Name, Outcome, Quota, Standing};

/// Where a key stands under one limit, right after a decision.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)] // Side by side, `remaining` and `reset` would be copied as one, which stalls behind the writes of the two.
pub struct LimitStatus {
    remaining: u64,
    quota: Quota,
    /// Microseconds, below the two flags. Packed, so that a `Denied` is small enough to be an error.
    reset: u64,
    /// `None` marks an unused place in [`Statuses`].
    rule: Option<Name>,
    cost_name: Option<Name>,
}

/// The statuses of one decision, up to two of them inline.
///
/// Unlike a small vector it is read without a pointer, so the compiler need not copy a decision to read it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Statuses {
    inline: [LimitStatus; 2],
    /// All of them, if there are more than two. One word keeps `Denied` small.
    spilled: Option<Box<SmallVec<[LimitStatus; 4]>>>,
}

impl LimitStatus {
    const DECIDING: u64 = 1 << 63;
    const EXCEEDED: u64 = 1 << 62;
    const BLANK: Self = Self { quota: Quota::BLANK, remaining: 0, reset: 0, rule: None, cost_name: None };

    /// The rule that has the limit.
    pub fn rule(&self) -> &'static str {
        self.rule.map_or("", Name::as_str)
    }

    /// The limit as it was enforced: with its adapted count, and whole even in an outage.
    /// A numeric `cost` is left out.
    pub fn limit(&self) -> Limit {
        let mut limit = self.quota.limit();
        limit.cost = self.cost_name.map_or(limit.cost, Cost::Named);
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
    pub(crate) fn new(rule: Name, charge: &Charge, outcome: &Outcome) -> Self {
        let Standing { remaining, reset_after } = outcome.standing;
        Self {
            quota: charge.quota,
            remaining,
            reset: reset_after & (Self::EXCEEDED - 1)
                | if outcome.fit == Fit::Now { 0 } else { Self::EXCEEDED },
            rule: Some(rule),
            cost_name: charge.cost_name,
        }
    }

    /// Gives the name of its rule.
    #[inline(always)]
    pub(crate) fn mark_deciding(&mut self) -> Option<Name> {
        self.reset |= Self::DECIDING;
        self.rule
    }

    /// A key that is banned has nothing left.
    #[inline(always)]
    pub(crate) fn mark_banned(&mut self) {
        self.remaining = 0;
    }

    /// Whether the two are of one rule and limit.
    #[cfg(feature = "http")]
    #[inline(always)]
    pub(crate) fn has_limit_of(&self, other: &Self) -> bool {
        (self.rule, self.quota, self.cost_name) == (other.rule, other.quota, other.cost_name)
    }

    /// Makes it what it would have been had `actual` been charged in place of `taken`.
    #[cfg(feature = "http")]
    pub(crate) fn recharge(&mut self, taken: u64, actual: u64) {
        use throttlex_core::Algorithm::{Bucket, Leaky, Sliding};
        let (quota, reset) = (self.quota, self.reset & (Self::EXCEEDED - 1));
        let drains = |cost| u128::from(cost) * u128::from(quota.period()) / u128::from(quota.count().max(1));
        self.remaining = (self.remaining + taken).saturating_sub(actual).min(quota.capacity());
        let after = match quota.algorithm() {
            Bucket | Leaky => (u128::from(reset) + drains(actual)).saturating_sub(drains(taken)),
            _ if self.remaining == quota.capacity() => 0,
            Sliding if actual > taken => quota.period().into(),
            _ => reset.into(),
        };
        if quota.algorithm() == Leaky {
            self.remaining = if after == 0 { quota.capacity() } else { 0 };
        }
        self.reset = self.reset - reset + after.min((Self::EXCEEDED - 1).into()) as u64;
    }

    pub(crate) fn quota(&self) -> &Quota {
        &self.quota
    }
}

impl Statuses {
    pub(crate) const NONE: Self = Self { inline: [LimitStatus::BLANK; 2], spilled: None };

    /// Makes places for `len` statuses where there were none. The caller fills them all.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, len: usize) -> &mut [LimitStatus] {
        match self.inline.get_mut(..len) {
            Some(inline) => inline,
            None => spill(&mut self.spilled, len),
        }
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &[LimitStatus] {
        let inline = self.inline.iter().filter(|status| status.rule.is_some()).count();
        self.spilled.as_deref().map_or(&self.inline[..inline], |all| all)
    }

    #[inline(always)]
    pub(crate) fn least_remaining(&self) -> Option<u64> {
        let [first, second] = &self.inline;
        match &self.spilled {
            Some(all) => all.iter().map(LimitStatus::remaining).min(),
            None if second.rule.is_none() => first.rule.map(|_| first.remaining),
            None => Some(first.remaining.min(second.remaining)),
        }
    }

    #[inline]
    pub(crate) fn deciding_reset(&self) -> Duration {
        self.as_slice()
            .iter()
            .find(|status| status.is_deciding())
            .map_or(Duration::ZERO, LimitStatus::reset_after)
    }
}

#[inline(never)]
fn spill(spilled: &mut Option<Box<SmallVec<[LimitStatus; 4]>>>, len: usize) -> &mut [LimitStatus] {
    spilled.insert(match len {
        ..=4 => Box::new(SmallVec::from_buf_and_len([LimitStatus::BLANK; 4], len)),
        _ => Box::new(SmallVec::from_elem(LimitStatus::BLANK, len)),
    })
}

impl fmt::Debug for LimitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitStatus")
            .field("rule", &self.rule())
            .field("limit", &format_args!("{}", self.limit()))
            .field("remaining", &self.remaining)
            .field("reset_after", &self.reset_after())
            .field("exceeded", &self.exceeded())
            .finish()
    }
}
