//! The state of each algorithm as a time and one word.
//!
//! A rate that has given receipts needs more than that, to tell how much of each can be given back. But most keys have
//! one permit at a time. So a rate stays packed with one open receipt, until that is released or the state changes.

use super::entry::{Entry, Shared};
use crate::algorithm::{Bucket, Counter, Log, Slots, Usage, Window};
use crate::limit::Algorithm;
use crate::quota::Quota;
use crate::request::{Charge, Receipt};
use crate::time::Micros;

/// The top bit of a word: the last change gave a [`sole_receipt`], which is still open.
pub(super) const OPEN: u64 = 1 << 63;

/// Evaluates `$body` with `$S` as the state that `$quota` has in a packed entry. A plug-in's state is never packed.
macro_rules! with_state_of {
    ($quota:expr, |$S:ident| $body:expr) => {{
        use $crate::algorithm::{Bucket, Log, Window};
        use $crate::limit::Algorithm;
        match $quota.algorithm() {
            Algorithm::Sliding => with_state_of!(Log as $S, $body),
            Algorithm::Fixed => with_state_of!(Window as $S, $body),
            Algorithm::Bucket | Algorithm::Leaky => with_state_of!(Bucket as $S, $body),
            Algorithm::Concurrent | Algorithm::Custom => {
                with_state_of!($crate::memory::packed::Held as $S, $body)
            }
        }
    }};
    ($state:ty as $S:ident, $body:expr) => {{
        type $S = $state;
        $body
    }};
}
pub(super) use with_state_of;

/// State that can lie in a packed entry.
pub(super) trait Pack: Sized {
    /// Whether its quota can have a calendar.
    const HAS_CALENDARS: bool = false;

    fn unpack(quota: &Quota, at: Micros, word: u64) -> Self;

    /// The word, unless the state does not fit below [`OPEN`].
    fn pack(&self, quota: &Quota) -> Option<u64>;

    /// Whether `usage` is such state in full.
    fn is_in(usage: &Usage) -> bool;

    /// The state at `now`, and the quota to read it under, if the entry itself has all that `charge` needs. What
    /// depends on the time is worked out here once.
    #[inline(always)]
    fn read(entry: &Entry, _: &Shared, charge: &Charge, now: Micros) -> Option<(Self, Quota)> {
        let (at, word) = entry.packed_by(now)?;
        Some((Self::unpack(&charge.quota, at, word), charge.quota))
    }
}

/// Counted slots, with the epoch of their receipts.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) counter: Counter,
    pub(super) epoch: u32,
}

/// The receipt of a rate that had none open `at` that time. Its epoch follows from the time, and so takes no room.
#[inline(always)]
pub(super) fn sole_receipt(at: Micros) -> Receipt {
    Receipt { epoch: OPEN | at, at }
}

/// The usage that a time and a word stand for, and the epoch of its receipts.
#[inline(always)]
pub(super) fn unpack(quota: &Quota, at: Micros, word: u64) -> (Usage, u64) {
    let (epoch, peak) = if word & OPEN == 0 { (0, 0) } else { (sole_receipt(at).epoch, quota.count()) };
    let word = word & !OPEN;
    match quota.algorithm() {
        Algorithm::Bucket | Algorithm::Leaky => {
            (Usage::Bucket(Bucket { peak, ..Pack::unpack(quota, at, word) }), epoch)
        }
        Algorithm::Fixed => (Usage::Window(Pack::unpack(quota, at, word)), epoch),
        Algorithm::Sliding => (Usage::Log(Pack::unpack(quota, at, word)), epoch),
        Algorithm::Concurrent | Algorithm::Custom => {
            let (Held { counter, epoch }, mut slots) = (Pack::unpack(quota, at, word), Slots::default());
            (slots.at, slots.counted) = (at, counter);
            (Usage::Slots(slots), epoch.into())
        }
    }
}

/// The word for `usage`, unless it needs more.
#[inline(always)]
pub(super) fn pack(quota: &Quota, usage: &Usage, epoch: u64) -> Option<u64> {
    match (usage, epoch) {
        (Usage::Slots(slots), 1..) if slots.slots().len() == 0 => {
            Held { counter: slots.counted, epoch: epoch.try_into().ok()? }.pack(quota)
        }
        (Usage::Bucket(bucket), 0) => bucket.pack(quota),
        (Usage::Window(window), 0) => window.pack(quota),
        (Usage::Log(log), 0) => log.pack(quota),
        _ => None,
    }
}

impl Pack for Bucket {
    #[inline(always)]
    fn unpack(_: &Quota, at: Micros, word: u64) -> Self {
        Self { at, used: word.into(), peak: 0 }
    }

    #[inline(always)]
    fn pack(&self, _: &Quota) -> Option<u64> {
        self.used.try_into().ok().filter(|word| *word < OPEN)
    }

    #[inline(always)]
    fn is_in(usage: &Usage) -> bool {
        matches!(usage, Usage::Bucket(_))
    }

    #[inline(always)]
    fn read(entry: &Entry, _: &Shared, Charge { quota, .. }: &Charge, now: Micros) -> Option<(Self, Quota)> {
        let (at, word) = entry.packed_by(now).filter(|_| !quota.has_calendar())?;
        Some((Self::unpack(quota, now, Self::drained(word, now - at, quota)), *quota))
    }
}

impl Pack for Window {
    const HAS_CALENDARS: bool = true;

    #[inline(always)]
    fn unpack(_: &Quota, at: Micros, word: u64) -> Self {
        Self { at, used: word }
    }

    #[inline(always)]
    fn pack(&self, _: &Quota) -> Option<u64> {
        Some(self.used)
    }

    #[inline(always)]
    fn is_in(usage: &Usage) -> bool {
        matches!(usage, Usage::Window(_))
    }

    /// A window with a calendar has its end in its label, and so needs another label after that.
    #[inline(always)]
    fn read(
        entry: &Entry,
        shared: &Shared,
        Charge { quota, .. }: &Charge,
        now: Micros,
    ) -> Option<(Self, Quota)> {
        let (at, word) = entry.packed_by(now)?;
        let (used, end) = match quota.has_calendar() {
            true => (word, shared.label(entry).quota.stored_end().filter(|end| now < *end)?),
            false => match quota.window_end(at) {
                end if now < end => (word, end),
                _ => (0, quota.window_end(now)),
            },
        };
        Some((Self { at: now, used }, quota.ending_at(end)))
    }
}

impl Pack for Log {
    #[inline(always)]
    fn unpack(quota: &Quota, at: Micros, word: u64) -> Self {
        Self::spanning(quota, at, at + quota.period(), word)
    }

    #[inline(always)]
    fn pack(&self, quota: &Quota) -> Option<u64> {
        self.single_cost(quota)
    }

    #[inline(always)]
    fn is_in(usage: &Usage) -> bool {
        matches!(usage, Usage::Log(_))
    }

    /// A log that is full denies a cost of 1 until its oldest entry expires, whatever its other entries are.
    #[inline(always)]
    fn read(entry: &Entry, _: &Shared, charge: &Charge, now: Micros) -> Option<(Self, Quota)> {
        let quota = charge.quota;
        if let Some((at, word)) = entry.packed_by(now) {
            return Some((Self::unpack(&quota, at, word), quota));
        }
        let full = entry.denies_during().filter(|full| full.contains(&now) && charge.cost == 1)?;
        Some((Self::spanning(&quota, full.start, full.end, quota.count()), quota))
    }
}

impl Pack for Held {
    #[inline(always)]
    fn unpack(_: &Quota, _: Micros, word: u64) -> Self {
        Self { counter: Counter(word >> 32), epoch: word as u32 }
    }

    #[inline(always)]
    fn pack(&self, _: &Quota) -> Option<u64> {
        (self.counter.0 < OPEN >> 32).then_some(self.counter.0 << 32 | u64::from(self.epoch))
    }

    #[inline(always)]
    fn is_in(usage: &Usage) -> bool {
        matches!(usage, Usage::Slots(_) | Usage::Custom(_))
    }
}
