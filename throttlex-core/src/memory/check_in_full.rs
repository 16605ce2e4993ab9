//! Judging and charging one limit of one key, where its entry cannot answer as it lies.
//!
//! State that would change its form, its limit or its clock is lifted out of the shard, and put back afterwards.

use super::check::{CheckEntry, Found};
use super::entry::{self, Shard};
use super::packed::sole_receipt;
use super::pass::{Pass, Step};
use super::unpacked::{Body, Kind, Unpacked};
use crate::algorithm::Fit;
use crate::limit::Algorithm;
use crate::limit_check::CompiledCharge;
use crate::request::{Charge, Outcome};
use crate::table::Entry as _;
use crate::tally::Tally;
use crate::time::MAX_CLOCK_SKEW;
use crate::troughs::{Before, Troughs};

impl Pass<'_> {
    /// For state that is unpacked, or new, or newer than the pass.
    #[inline(never)]
    pub(super) fn check_in_full(
        &mut self,
        shard: &mut Shard,
        charge: &CompiledCharge,
        check_entry: CheckEntry,
    ) {
        let found = self.address.find_exact(shard, charge.fingerprint());
        if let Some(found) = found.filter(|_| self.stores)
            && let Some(grown) = self.check_in_place(found, charge)
        {
            if grown != 0 {
                self.make_room_for_growth(shard, charge, grown);
            }
            return;
        }
        self.now = self.store.now();
        let found = self.address.find(shard, &Kind::of(charge));
        if self.check_again(shard, found.is_some(), charge, check_entry).is_none() {
            self.check_lifted(shard, found, charge);
        }
        self.evicted += self.store.count_evictions(shard);
    }

    /// Gives the bytes by which the state has grown. `None` if it has to be lifted, and is unchanged.
    #[inline(always)]
    fn check_in_place(&mut self, (entry, shared): Found<'_>, charge: &CompiledCharge) -> Option<isize> {
        let (now, before) = (self.now, entry.heap_bytes(shared));
        if charge.quota.algorithm() == Algorithm::Sliding && entry.packed_by(now).is_some() {
            // It is about to get a second admission.
            shared.unpack_in_place(entry);
        }
        entry.is_unpacked().then_some(())?;
        let epoch = if self.holds { shared.next_epoch() } else { 0 };
        let unpacked = shared.unpacked_mut(entry);
        self.approximate |= unpacked.is_approximate(now);
        let Unpacked { body: Body::Tally(tally), troughs, .. } = unpacked else { return None };
        let has_ended = tally.quota.has_calendar() && tally.quota.stored_end() <= Some(now);
        (tally.usage.at() <= now + MAX_CLOCK_SKEW && !has_ended).then_some(())?;
        self.check_tally(tally, troughs, epoch, charge);
        entry.summarize_all(unpacked, now);
        Some(entry.heap_bytes(shared) as isize - before as isize)
    }

    /// State that has given no receipt yet gets the `epoch`.
    #[inline(never)]
    fn check_tally(&mut self, tally: &mut Tally, troughs: &mut Troughs, epoch: u64, charge: &CompiledCharge) {
        let (charge, now) = (Charge { cost: self.cost(charge), ..**charge }, self.now);
        let fit = if self.step == Step::Take { Fit::Now } else { tally.fit(&charge.quota, now, charge.cost) };
        self.outcome = Outcome { fit, ..Outcome::default() };
        if self.takes(charge.cost | charge.up_to, fit) {
            let before = Before::of(tally, now);
            (self.outcome.taken, self.outcome.receipt) = tally.charge(&charge, *self.mode, epoch, now);
            troughs.note(before, tally);
        }
        self.outcome.standing = tally.standing(&charge.quota, now);
    }

    /// State that no longer fits is stored anew, as any other is that needs room.
    #[inline(never)]
    fn make_room_for_growth(&mut self, shard: &mut Shard, charge: &Charge, bytes: isize) {
        let address = &{ self.address };
        shard.account(address.row.rule, bytes, 0);
        let room = self.store.room(address, self.now);
        if !shard.is_within(&room)
            && let Some(index) = address.find(shard, &Kind::of(charge))
        {
            let unpacked = entry::take(shard, index);
            address.put(shard, &room, unpacked, false);
            self.evicted += self.store.count_evictions(shard);
        }
    }

    /// Tries `check_entry` with the clock's new reading. A key that is not `found`, and that no sketch can know, starts
    /// from an unused entry.
    #[inline(always)]
    fn check_again(
        &mut self,
        shard: &mut Shard,
        found: bool,
        charge: &CompiledCharge,
        check_entry: CheckEntry,
    ) -> Option<()> {
        if found {
            let found = self.address.find_exact(shard, charge.fingerprint())?;
            return check_entry(self, found, charge);
        }
        (shard.shared.sketches.is_empty() && !charge.quota.has_calendar()).then_some(())?;
        let is_slots = charge.quota.algorithm() == Algorithm::Concurrent;
        let mut entry =
            self.address.unused(charge, self.now, if is_slots { shard.shared.next_epoch() } else { 0 })?;
        self.outcome.taken = 0;
        check_entry(self, (&mut entry, &mut shard.shared), charge)?;
        // Slots need their room before the request is admitted.
        if self.outcome.taken > 0 && self.stores || is_slots && self.holds {
            self.address.insert_packed(shard, &self.store.room(&self.address, self.now), entry, charge)?;
        }
        Some(())
    }

    /// For state that changes in form, limit or clock, or that starts from a sketch.
    #[inline(never)]
    fn check_lifted(&mut self, shard: &mut Shard, found: Option<usize>, charge: &CompiledCharge) {
        let (address, step, now, stores) = (&{ self.address }, self.step, self.now, self.stores);
        let (quota, kind) = (charge.quota, Kind::of(charge));
        let mut unpacked = match found {
            Some(index) if stores => entry::take(shard, index),
            Some(index) => entry::copy(shard, index),
            None => address.start(shard, kind, now),
        };
        if quota.has_calendar() && now < unpacked.approximate_until && unpacked.has_expired(now) {
            // It came from a sketch, which does not know the end of the window that was in progress.
            unpacked = address.start(shard, kind, now);
        }
        let room = self.store.room(address, now);
        self.approximate |= unpacked.is_approximate(now);
        // No sketch can stand in for slots or for a plug-in's state, so a new key needs room for those.
        let bytes = match quota.algorithm() {
            _ if found.is_some() || step == Step::Take => None,
            Algorithm::Concurrent => self.holds.then_some(0),
            Algorithm::Custom => stores.then_some(2 * size_of::<Unpacked>()),
            _ => None,
        };
        let has_room = bytes.is_none_or(|bytes| shard.make_room(&room, bytes, true));
        let (Unpacked { body: Body::Tally(tally), troughs, kept_until, .. }, true) =
            (&mut unpacked, has_room)
        else {
            (self.outcome, self.approximate) = (Outcome { fit: Fit::Never, ..Outcome::default() }, true);
            return;
        };
        // A sketch would go on draining at the higher count.
        let slows = quota.count() < tally.quota.count();
        let before = Before::of(tally, now);
        tally.present(&quota, now);
        troughs.note(before, tally);
        let is_rate = !matches!(quota.algorithm(), Algorithm::Concurrent | Algorithm::Custom);
        let is_first = is_rate && *kept_until <= now && (tally.epoch == 0 || tally.is_spent(now));
        let epoch = if is_first { sole_receipt(now).epoch } else { shard.shared.next_epoch() };
        self.check_tally(tally, troughs, epoch, charge);
        if stores && (found.is_some() || self.outcome.taken > 0 || slows) {
            address.put(shard, &room, unpacked, is_first && self.outcome.taken > 0);
        }
    }
}
