//! What an entry holds, in full.

use crate::algorithm::Usage;
use crate::ban::Bans;
use crate::limit::Algorithm;
use crate::name::Name;
use crate::quota::Quota;
use crate::request::Charge;
use crate::table::RuleId;
use crate::tally::Tally;
use crate::time::Micros;
use crate::troughs::Troughs;

/// A key's usage of one limit, or its bans. All that a check of a log reads is in its first two cache lines.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Unpacked {
    /// Until then it may count more than the key has used.
    pub(super) approximate_until: Micros,
    /// Until then it is kept even if it is empty, as a sketch still has what the key had before a reset.
    pub(super) kept_until: Micros,
    pub(super) body: Body,
    pub(super) rule: RuleId,
    pub(super) troughs: Troughs,
}

#[derive(Clone)]
pub(super) enum Body {
    Tally(Tally),
    Bans(Bans),
}

/// Which of a key's entries is meant.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Limit(Quota, Option<Name>),
    Bans,
}

impl Kind {
    #[inline(always)]
    pub(super) fn of(charge: &Charge) -> Self {
        Self::Limit(charge.quota, charge.cost_name)
    }

    /// Whether the two count in the same state.
    #[inline(always)]
    pub(super) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Limit(one, name), Self::Limit(other, other_name)) => {
                one.same_shape(other) && name == other_name
            }
            (one, other) => matches!((one, other), (Self::Bans, Self::Bans)),
        }
    }
}

impl Unpacked {
    #[inline]
    pub(super) fn new(rule: RuleId, body: Body) -> Self {
        Self { rule, approximate_until: 0, body, kept_until: 0, troughs: Troughs::default() }
    }

    #[inline]
    pub(super) fn empty(rule: RuleId, kind: Kind) -> Self {
        match kind {
            Kind::Limit(quota, cost_name) => Self::new(rule, Body::Tally(Tally::new(quota, cost_name))),
            Kind::Bans => Self::new(rule, Body::Bans(Bans::default())),
        }
    }

    #[inline(always)]
    pub(super) fn kind(&self) -> Kind {
        match &self.body {
            Body::Tally(tally) => Kind::Limit(tally.quota, tally.cost_name),
            Body::Bans(_) => Kind::Bans,
        }
    }

    /// Whether an answer at `now` may count more than the key has used. Once all has run out, it is exact again.
    #[inline(always)]
    pub(super) fn is_approximate(&mut self, now: Micros) -> bool {
        if now >= self.approximate_until {
            return false;
        }
        if self.is_empty(now) {
            self.approximate_until = 0;
        }
        now < self.approximate_until
    }

    /// Whether it is the same as no entry.
    pub(super) fn has_expired(&self, now: Micros) -> bool {
        self.kept_until <= now && self.is_empty(now)
    }

    /// As in [`Entry`](crate::table::Entry::eviction_priority). Bans go last.
    pub(super) fn eviction_priority(&self, now: Micros) -> Option<u64> {
        let Body::Tally(Tally { quota, usage, .. }) = &self.body else { return Some(u64::MAX) };
        eviction_priority(quota, usage.used_at(quota, now))
    }

    /// What it has allocated.
    pub(super) fn heap_bytes(&self) -> usize {
        let Body::Tally(tally) = &self.body else { return 0 };
        heap_block(tally.usage.heap_bytes() + self.troughs.heap_bytes())
    }

    pub(super) fn can_shrink(&self) -> bool {
        matches!(&self.body, Body::Tally(Tally { usage: Usage::Log(log), .. }) if log.can_shrink())
    }

    pub(super) fn shrink(&mut self) {
        if let Body::Tally(Tally { usage: Usage::Log(log), quota, .. }) = &mut self.body {
            self.approximate_until = self.approximate_until.max(log.shrink(quota).unwrap_or(0));
        }
    }

    #[inline(never)]
    fn is_empty(&self, now: Micros) -> bool {
        match &self.body {
            Body::Tally(tally) => tally.is_spent(now),
            Body::Bans(bans) => bans.left(now) == 0,
        }
    }
}

/// The part of its limit that is `used`, so that a sketch gets the least. Slots and a plug-in's state, which no sketch
/// could stand in for, never go.
#[inline]
pub(super) fn eviction_priority(quota: &Quota, used: u64) -> Option<u64> {
    let part = (used as f64 / quota.capacity().max(1) as f64 * 65_536.0) as u64;
    (used == 0 || !matches!(quota.algorithm(), Algorithm::Concurrent | Algorithm::Custom))
        .then_some(part.min(u64::MAX - 1))
}

/// What an allocation of `bytes` takes, with what an allocator adds, so that the budget holds in real memory.
#[inline(always)]
fn heap_block(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes + 16 }
}
