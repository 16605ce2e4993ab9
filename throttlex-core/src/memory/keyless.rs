//! One bucket in a single atomic word, for a limit with no key.
//!
//! The table lends the bucket's state to this word, and recalls it for anything but a plain check. The word
//! holds what would have been in use at `origin` to leave today's usage, so draining needs no write and a
//! denial none at all. That is the same as a time and a usage only while the clock never goes back.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::algorithm::{Bucket, Level, Narrow};
use crate::clock::{Clock, SystemClock};
use crate::quota::Quota;
use crate::time::Micros;

/// The word while the state is in the table.
const RECALLED: u64 = u64::MAX;
/// How much may have drained since the origin. Past that the state stays in the table.
const HORIZON: u64 = 1 << 63;

#[repr(align(128))]
pub(super) struct Keyless {
    word: AtomicU64,
    /// The quota and origin of the one lane that may use it.
    claim: OnceLock<(Quota, Micros)>,
}

impl Keyless {
    pub(super) fn new() -> Self {
        Self { word: AtomicU64::new(RECALLED), claim: OnceLock::new() }
    }

    /// Gives the first who asks the origin, and so the use of the word.
    pub(super) fn claim(&self, quota: Quota) -> Option<Micros> {
        // A second back, as the counters of two cores can differ by a little.
        let origin = SystemClock.now().saturating_sub(crate::time::SECOND);
        self.claim.set((quota, origin)).ok().map(|()| origin)
    }

    /// `None` if the state is in the table, or has to go there.
    #[inline(always)]
    pub(super) fn check(&self, narrow: &Narrow, origin: Micros, cost: u64) -> Option<(Level, Micros)> {
        let mut doubted = false;
        loop {
            // The clock is read second, so that it is not behind the charges that the word holds.
            let (word, now) = (self.word.load(Acquire), SystemClock.now());
            let drained = narrow.drained(now.wrapping_sub(origin));
            if word == RECALLED || drained >= HORIZON {
                return None;
            }
            let level = narrow.check(word.saturating_sub(drained), cost);
            let stands = match level.excess {
                0 => self.word.compare_exchange_weak(word, drained + level.used, AcqRel, Acquire).is_ok(),
                // A processor may still read its counter a moment early, so a close call is made twice.
                excess => excess > narrow.drained(1) || std::mem::replace(&mut doubted, true),
            };
            if stands {
                return Some((level, now));
            }
        }
    }

    /// Takes a bucket's state, if it fits the word. Its shard is locked.
    pub(super) fn lend(&self, narrow: &Narrow, origin: Micros, bucket: &Bucket, quota: &Quota) -> bool {
        let now = SystemClock.now().max(bucket.at);
        let drained = narrow.drained(now.wrapping_sub(origin));
        let used = u64::try_from(bucket.used_at(quota, now)).unwrap_or(u64::MAX);
        let fits = drained < HORIZON && used < HORIZON / 2;
        if fits {
            self.word.store(drained + used, Release);
        }
        fits
    }

    /// The quota and state of the bucket that is lent, which a `recall` takes back. Its shard is locked.
    pub(super) fn read(&self, recall: bool) -> Option<(Quota, Bucket)> {
        let word = if recall { self.word.swap(RECALLED, AcqRel) } else { self.word.load(Acquire) };
        let (quota, origin) = *self.claim.get()?;
        Some((quota, Bucket { at: origin, used: u128::from(word), peak: 0 }))
    }
}
