//! How low a bucket has been since each of its receipts, which is how much of a charge can be given back.
//!
//! Had a charge been smaller by some amount, the bucket would have been lower by that much ever since, except that it
//! cannot go below nothing. So the amount can come back as far as the lowest level since the charge.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use crate::algorithm::{Divide, Meter, Slot, Slots, Usage};
use crate::amendment::Refund;
use crate::limit::Algorithm;
use crate::name::Name;
use crate::quota::{MAX_COUNT, Quota};
use crate::request::{Few, Receipt, Ticket};
use crate::tally::Tally;
use crate::time::Micros;

/// Past this many, neighbours are merged.
const MOST: usize = 32;
/// They then keep the lowest level in each of this many bands, so a refund falls short by at most about one band.
const BANDS: u64 = 16;
/// How the cost name starts of a tally that holds troughs.
const PREFIX: &str = "troughs:";

/// The moments at which a bucket was lower than at any time since, with its whole levels then. Both rise.
///
/// The last is at the bucket's last change. If it is not, as with state that was stored without troughs, nothing is
/// known of the time before that change.
#[derive(Clone, Debug, Default)]
#[expect(clippy::box_collection, reason = "most state has none, and then takes one word")]
pub(crate) struct Troughs(Option<Box<Vec<(Micros, u64)>>>);

/// A bucket that has given receipts, just before a change.
#[derive(Clone, Copy)]
pub(crate) struct Before {
    epoch: u64,
    changed: Micros,
    now: Micros,
    level: u64,
}

/// The troughs of a record's buckets, while the record is being changed.
///
/// A record keeps each bucket's troughs as the slots of a further tally, with the moment for a ticket and the level for a
/// cost. So whatever can store a record stores them too.
#[derive(Default)]
pub(crate) struct RecordTroughs(Few<Watched>);

struct Watched {
    quota: Quota,
    cost_name: Option<Name>,
    before: Option<Before>,
    troughs: Troughs,
}

impl Before {
    /// `None` if a change at `now` makes no trough.
    #[inline(always)]
    pub(crate) fn of(tally: &Tally, now: Micros) -> Option<Self> {
        let Usage::Bucket(bucket) = &tally.usage else { return None };
        (tally.epoch != 0 && bucket.at < now).then(|| Self {
            epoch: tally.epoch,
            changed: bucket.at,
            now,
            level: whole(tally, level(tally, now)).min(MAX_COUNT),
        })
    }
}

impl Troughs {
    /// Takes in how the bucket stood `before`, if it has changed since.
    pub(crate) fn note(&mut self, before: Option<Before>, after: &Tally) {
        let Some(Before { epoch, changed, now, level }) = before else { return };
        let last = self.list().last().map(|(at, _)| *at);
        if after.usage.at() != now || last == Some(now) {
            return;
        }
        if level == 0 || after.epoch != epoch {
            return self.0.iter_mut().for_each(|list| list.clear());
        }
        let list = self.0.get_or_insert_default();
        if last != Some(changed) {
            list.clear();
            list.push((changed, 0));
        }
        while list.pop_if(|(_, low)| *low >= level).is_some() {}
        if list.len() >= MOST {
            let band = level / BANDS + 1;
            list.dedup_by(|later, earlier| {
                let is_alike = later.1 / band == earlier.1 / band;
                earlier.0 = if is_alike { later.0 } else { earlier.0 };
                is_alike
            });
        }
        list.push((now, level));
    }

    #[cfg(feature = "stores")]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |list| size_of_val(&**list) + list.capacity() * size_of::<(Micros, u64)>())
    }

    /// As [`Tally::give_back`], and more where the bucket is known to have held the charge all along.
    fn give_back(&mut self, tally: &mut Tally, refund: &Refund, now: Micros) {
        let (before, held) = (Before::of(tally, now), level(tally, now));
        let mut wary = tally.clone();
        wary.give_back(refund, now);
        if wary.epoch != refund.receipt.epoch || wary.epoch == 0 || held == 0 {
            *tally = wary;
            return;
        }
        self.note(before, &wary);
        let at = wary.usage.at();
        let is_known = self.list().last().is_some_and(|(last, _)| *last == at);
        let first = self.list().partition_point(|(moment, _)| *moment <= refund.receipt.at);
        let lowest = self.list().get(first).filter(|_| is_known).map_or(0, |(_, level)| *level);
        let amount = refund.amount.min(refund.charged).min(lowest);
        // With a receipt of this moment, nothing is kept back for having drained.
        let receipt = Receipt { at, ..refund.receipt };
        tally.give_back(&Refund { receipt, charged: amount, amount, ..*refund }, now);
        if level(&wary, now) < level(tally, now) {
            *tally = wary;
        }

        let given = (held - level(tally, now)).div_ceil(tally.quota.period().into()) as u64;
        if let Some(list) = self.0.as_mut().filter(|list| first < list.len()) {
            list[first..].iter_mut().for_each(|(_, level)| *level = level.saturating_sub(given));
            let (lowest, zeros) = (list[first].1, list[first..].partition_point(|(_, level)| *level == 0));
            let stay = list[..first].partition_point(|(_, level)| *level < lowest);
            list.drain(stay..first + zeros.saturating_sub(1));
        }
    }

    fn list(&self) -> &[(Micros, u64)] {
        self.0.as_ref().map_or(&[], |list| list)
    }
}

impl RecordTroughs {
    /// Takes them out of a record's `tallies`.
    pub(crate) fn take(tallies: &mut smallvec::SmallVec<[Tally; 1]>, now: Micros) -> Self {
        let mut all = Self::default();
        for bucket in
            tallies.iter().filter(|tally| matches!(tally.usage, Usage::Bucket(_)) && tally.epoch != 0)
        {
            let mut stored = tallies.iter().filter(|tally| tally.holds_troughs());
            let list = stored.find(|tally| tally.cost_name == Some(name(bucket))).and_then(|tally| {
                let Usage::Slots(slots) = &tally.usage else { return None };
                Some(Box::new(slots.slots().map(|(Ticket(at), slot)| (at, slot.cost)).collect()))
            });
            all.watch(bucket, Troughs(list), now);
        }
        tallies.retain(|tally| !tally.holds_troughs());
        all
    }

    /// Puts them back, once the `tallies` have been changed.
    pub(crate) fn restore(mut self, tallies: &mut smallvec::SmallVec<[Tally; 1]>, now: Micros) {
        for index in 0..tallies.len() {
            let (bucket, troughs) = (&tallies[index], self.release(&tallies[index]));
            if troughs.list().last().is_some_and(|(_, level)| *level > 0) {
                let expires = now + bucket.usage.ttl(&bucket.quota, now);
                let slots = troughs.list().iter().map(|&(at, cost)| (Ticket(at), Slot { cost, expires }));
                let usage = Usage::Slots(Slots::from_slots(bucket.usage.at(), slots));
                tallies.push(Tally { quota: Quota::ZERO, cost_name: Some(name(bucket)), epoch: 0, usage });
            }
        }
    }

    /// Keeps the troughs of a tally that is about to be changed, if it is a bucket that has given receipts.
    pub(crate) fn watch(&mut self, tally: &Tally, troughs: Troughs, now: Micros) {
        if matches!(tally.usage, Usage::Bucket(_)) && tally.epoch != 0 {
            let (quota, cost_name, before) = (tally.quota, tally.cost_name, Before::of(tally, now));
            self.0.push(Watched { quota, cost_name, before, troughs });
        }
    }

    /// The troughs of a tally, now that it has been changed.
    pub(crate) fn release(&mut self, tally: &Tally) -> Troughs {
        let Some(watched) = self.find(tally).filter(|_| tally.epoch != 0) else { return Troughs::default() };
        watched.troughs.note(watched.before, tally);
        core::mem::take(&mut watched.troughs)
    }

    pub(crate) fn give_back(&mut self, tally: &mut Tally, refund: &Refund, now: Micros) {
        match self.find(tally) {
            Some(watched) => {
                watched.before = None;
                watched.troughs.give_back(tally, refund, now);
            }
            None => tally.give_back(refund, now),
        }
    }

    fn find(&mut self, tally: &Tally) -> Option<&mut Watched> {
        self.0.iter_mut().find(|watched| tally.counts(&watched.quota, watched.cost_name))
    }
}

impl Tally {
    /// Whether it is no limit's usage, but what a [`Record`](crate::Record) remembers of a bucket's past levels, so
    /// that it can give back as much as is due. Store it like any other.
    pub fn holds_troughs(&self) -> bool {
        self.quota.algorithm() == Algorithm::Concurrent
            && self.cost_name.is_some_and(|name| name.as_str().starts_with(PREFIX))
    }
}

/// The cost name of the tally that holds a bucket's troughs.
fn name(bucket: &Tally) -> Name {
    let cost_name = bucket.cost_name.map_or("", Name::as_str);
    Name::new(&format!("{PREFIX}{}:{}:{cost_name}", bucket.quota.algorithm(), bucket.quota.period()))
}

/// What is in use of a bucket at `now`, times the period.
#[inline(always)]
fn level(tally: &Tally, now: Micros) -> u128 {
    if let Usage::Bucket(bucket) = &tally.usage { bucket.level_at(&tally.quota, now) } else { 0 }
}

/// A [`level`] in whole units of cost, rounded down.
#[inline(always)]
fn whole(tally: &Tally, level: u128) -> u64 {
    tally.quota.period().quotient(level)
}
