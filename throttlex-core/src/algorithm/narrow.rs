//! Buckets whose numbers fit 64 bits, which is nearly all of them.

use std::num::NonZeroU64;

use super::{Fit, Standing};
use crate::limit::Algorithm;
use crate::quota::Quota;
use crate::time::Micros;

/// A bucket's quota with its products worked out. It gives the answers of [`Bucket`](super::Bucket), in a
/// third of the instructions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Narrow {
    count: NonZeroU64,
    period: NonZeroU64,
    /// The capacity times the period. 0 for a leaky bucket, which has room only when it is empty.
    full: u64,
}

/// A bucket right after a decision. Both are times the period.
#[derive(Clone, Copy)]
pub struct Level {
    /// What is in use, which is above 0.
    pub(crate) used: u64,
    /// How much has to drain before the cost fits. 0 if it has been charged.
    pub(crate) excess: u64,
}

impl Narrow {
    /// `None` unless it is a bucket that drains and whose capacity times its period is below 2^62.
    pub(crate) fn of(quota: &Quota) -> Option<Self> {
        let scaled = quota.capacity().checked_mul(quota.period()).filter(|scaled| *scaled < 1 << 62)?;
        let full = match quota.algorithm() {
            Algorithm::Bucket => scaled,
            Algorithm::Leaky => 0,
            _ => return None,
        };
        Some(Self { count: quota.count().try_into().ok()?, period: quota.period().try_into().ok()?, full })
    }

    /// What drains in `elapsed`, times the period.
    #[inline(always)]
    pub(crate) fn drained(&self, elapsed: Micros) -> u64 {
        elapsed.saturating_mul(self.count.get())
    }

    /// Decides `cost`, from 1 to the capacity, where `used` is in use.
    #[inline(always)]
    pub(crate) fn check(&self, used: u64, cost: u64) -> Level {
        let charge = cost * self.period.get();
        let room = self.full.saturating_sub(charge);
        if used <= room {
            Level { used: used + charge, excess: 0 }
        } else {
            Level { used, excess: used - room }
        }
    }

    /// The decision in a caller's terms. It is apart from the deciding so that the divisions are made
    /// outside any lock, and only if the caller looks.
    #[inline(always)]
    pub(crate) fn answer(&self, Level { used, excess }: Level) -> (Fit, Standing) {
        let time_to_drain = |amount: u64| (amount - 1) / self.count + 1;
        let standing = Standing {
            remaining: self.full.saturating_sub(used) / self.period,
            reset_after: time_to_drain(used),
        };
        (if excess == 0 { Fit::Now } else { Fit::After(time_to_drain(excess)) }, standing)
    }
}
