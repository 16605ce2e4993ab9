//! The state of a limit of any algorithm.

use super::{Bucket, Fit, Log, Slots, Standing, Window};
use crate::limit::Algorithm;
use crate::quota::Quota;
use crate::time::Micros;

/// What one key has used of one limit.
#[derive(Clone, Debug)]
pub enum Usage {
    /// Of a sliding window.
    Log(Log),
    /// Of a fixed window.
    Window(Window),
    /// Of a token bucket or a leaky bucket.
    Bucket(Bucket),
    /// Of a concurrency limit.
    Slots(Slots),
}

impl Usage {
    /// Nothing used.
    #[inline]
    pub(crate) fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Sliding => Self::Log(Log::default()),
            Algorithm::Fixed => Self::Window(Window::default()),
            Algorithm::Bucket | Algorithm::Leaky => Self::Bucket(Bucket::default()),
            Algorithm::Concurrent => Self::Slots(Slots::default()),
        }
    }

    /// The time of the last change.
    #[inline(always)]
    pub fn at(&self) -> Micros {
        match self {
            Self::Log(Log { at, .. })
            | Self::Window(Window { at, .. })
            | Self::Bucket(Bucket { at, .. })
            | Self::Slots(Slots { at, .. }) => *at,
        }
    }

    /// What is in use at `now`, rounded up.
    pub fn used_at(&self, quota: &Quota, now: Micros) -> u64 {
        match self {
            Self::Log(log) => log.used_at(now),
            Self::Window(window) => window.used_at(quota, now),
            Self::Bucket(bucket) => bucket.used_at(quota, now).div_ceil(u128::from(quota.period())) as u64,
            Self::Slots(slots) => slots.used_at(now),
        }
    }

    /// Whether nothing is in use at `now`. Such state is the same as none.
    #[inline(always)]
    pub(crate) fn is_spent(&self, quota: &Quota, now: Micros) -> bool {
        match self {
            Self::Log(log) => log.used_at(now) == 0,
            Self::Window(window) => window.used_at(quota, now) == 0,
            Self::Bucket(bucket) => bucket.used_at(quota, now) == 0,
            Self::Slots(slots) => slots.used_at(now) == 0,
        }
    }

    /// Whether `cost` fits at `now`.
    #[inline(always)]
    pub(crate) fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        match self {
            _ if cost > quota.capacity() => Fit::Never,
            Self::Log(log) => log.fit(quota, now, cost),
            Self::Window(window) => window.fit(quota, now, cost),
            Self::Bucket(bucket) => bucket.fit(quota, now, cost),
            Self::Slots(slots) => slots.fit(quota, now, cost),
        }
    }

    /// What is left at `now`.
    #[inline(always)]
    pub(crate) fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        match self {
            Self::Log(log) => log.standing(quota, now),
            Self::Window(window) => window.standing(quota, now),
            Self::Bucket(bucket) => bucket.standing(quota, now),
            Self::Slots(slots) => slots.standing(quota, now),
        }
    }

    /// Charges `amount` to a rate limit, whether or not it fits. Slots are held with [`Slots::hold`].
    #[inline(always)]
    pub(crate) fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        match self {
            Self::Log(log) => log.add(quota, now, amount),
            Self::Window(window) => window.add(quota, now, amount),
            Self::Bucket(bucket) => {
                bucket.add(quota, now, amount);
                bucket.cap_debt(quota);
            }
            Self::Slots(_) => {}
        }
    }

    /// Gives back up to `amount` of the `charged` that was added to this very state at `since`.
    pub(crate) fn give_back(&mut self, quota: &Quota, now: Micros, since: Micros, charged: u64, amount: u64) {
        match self {
            Self::Log(log) => log.give_back(quota, now, since, amount),
            Self::Window(window) => window.used = window.used.saturating_sub(amount),
            Self::Bucket(bucket) => bucket.give_back(quota, now, since, charged, amount),
            Self::Slots(_) => {}
        }
    }

    /// Moves the state back to `now`, which is before [`at`](Self::at), and keeps what is used.
    pub(crate) fn rewind(&mut self, now: Micros) {
        match self {
            Self::Log(log) => log.rewind(now),
            Self::Window(Window { at, .. }) | Self::Bucket(Bucket { at, .. }) => *at = now,
            Self::Slots(slots) => slots.rewind(now),
        }
    }

    /// The time from `now` until it is spent. `Micros::MAX` while a slot is held for good.
    pub(crate) fn ttl(&self, quota: &Quota, now: Micros) -> Micros {
        match self {
            Self::Slots(slots) if slots.ends_at() == Micros::MAX => Micros::MAX,
            Self::Slots(slots) => slots.ends_at().saturating_sub(now),
            _ => self.standing(quota, now).reset_after,
        }
    }

    /// The bytes that it has allocated.
    #[cfg(feature = "stores")]
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Log(log) => log.heap_bytes(),
            Self::Slots(slots) => slots.heap_bytes(),
            Self::Window(_) | Self::Bucket(_) => 0,
        }
    }
}
