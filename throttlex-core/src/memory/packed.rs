//! The state of each algorithm as a time and one word.
//!
//! A rate that has given receipts needs more than that, to tell how much of each can be given back. But most keys have
//! one permit at a time. So a rate stays packed with one open receipt, until that is released or the state changes.

use crate::algorithm::{Bucket, Counter, Log, Meter, Slots, Usage, Window};
use crate::limit::Algorithm;
use crate::quota::Quota;
use crate::request::Receipt;
use crate::time::Micros;

/// The top bit of a word: the last change gave a [`sole_receipt`], which is still open.
pub(super) const OPEN: u64 = 1 << 63;

/// Counted slots, with the epoch of their receipts.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) counter: Counter,
    pub(super) epoch: u64,
}

impl Held {
    #[inline(always)]
    pub(super) fn unpack(word: u64) -> Self {
        Self { counter: Counter(word >> 32), epoch: word & u64::from(u32::MAX) }
    }

    #[inline(always)]
    pub(super) fn pack(&self) -> Option<u64> {
        (self.counter.0 < OPEN >> 32 && self.epoch >> 32 == 0).then_some(self.counter.0 << 32 | self.epoch)
    }
}

/// The receipt of a rate that had none open `at` that time. Its epoch follows from the time, and so takes no room.
#[inline(always)]
pub(super) fn sole_receipt(at: Micros) -> Receipt {
    Receipt { epoch: OPEN | at, at }
}

/// The usage that a time and a word stand for, and the epoch of its receipts.
#[inline]
pub(super) fn unpack(quota: &Quota, at: Micros, word: u64) -> (Usage, u64) {
    let (epoch, peak) = if word & OPEN == 0 { (0, 0) } else { (sole_receipt(at).epoch, quota.count()) };
    let used = word & !OPEN;
    match quota.algorithm() {
        Algorithm::Bucket | Algorithm::Leaky => {
            (Usage::Bucket(Bucket { at, used: used.into(), peak }), epoch)
        }
        Algorithm::Fixed => (Usage::Window(Window { at, used }), epoch),
        Algorithm::Sliding => (Usage::Log(Log::single(quota, at, used)), epoch),
        Algorithm::Concurrent | Algorithm::Custom => {
            let (Held { counter, epoch }, mut slots) = (Held::unpack(word), Slots::default());
            (slots.at, slots.counted) = (at, counter);
            (Usage::Slots(slots), epoch)
        }
    }
}

/// The word for `usage`, unless it needs more.
#[inline]
pub(super) fn pack(quota: &Quota, usage: &Usage, epoch: u64) -> Option<u64> {
    match (usage, epoch) {
        (Usage::Slots(slots), 1..) if slots.slots().len() == 0 => {
            Held { counter: slots.counted, epoch }.pack()
        }
        (Usage::Bucket(bucket), 0) => bucket.used.try_into().ok().filter(|word| *word < OPEN),
        (Usage::Window(window), 0) => Some(window.used),
        (Usage::Log(log), 0) => log.single_cost(quota),
        _ => None,
    }
}

/// What a time and a word have in use at `now`. A sweep asks this of every entry, so it builds no [`Usage`].
#[inline]
pub(super) fn used_at(quota: &Quota, at: Micros, word: u64, now: Micros) -> u64 {
    let used = word & !OPEN;
    match quota.algorithm() {
        Algorithm::Bucket | Algorithm::Leaky => Bucket { at, used: used.into(), peak: 0 }.used_at(quota, now),
        Algorithm::Fixed => Window { at, used }.used_at(quota, now),
        Algorithm::Sliding => {
            if now < at + quota.period() {
                used
            } else {
                0
            }
        }
        Algorithm::Concurrent | Algorithm::Custom => Held::unpack(word).counter.0,
    }
}
