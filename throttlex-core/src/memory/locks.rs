//! Deciding a request's parts in one atomic step, within the budget.

use super::entry::{Id, State};
use super::lock::{SpinGuard, SpinLock};
use super::shard::{Common, Shard};
use crate::record::Record;
use crate::request::{Few, Mode, Part, Ruling, Verdict};
use crate::store::StoreError;
use crate::time::Micros;

/// Where a part's state is.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) id: Id,
    pub(super) hash: u64,
    pub(super) shard: usize,
}

/// The locked shards of one request.
pub(super) struct Locks<'a> {
    /// One bit for each.
    shards: u64,
    guards: Few<SpinGuard<'a, Shard>>,
}

impl<'a> Locks<'a> {
    /// Locks in rising order, so that overlapping requests cannot deadlock.
    #[inline]
    pub(super) fn take(shards: &'a [SpinLock<Shard>], addresses: &[Address]) -> Self {
        let mut locks =
            Self { shards: addresses.iter().fold(0, |set, at| set | 1 << at.shard), guards: Few::new() };
        let mut left = locks.shards;
        while left != 0 {
            locks.guards.push(shards[left.trailing_zeros() as usize].lock());
            left &= left - 1;
        }
        locks
    }

    /// Unlocks, and returns how many keys were evicted meanwhile.
    #[inline]
    pub(super) fn release(mut self) -> u64 {
        self.guards.iter_mut().map(|shard| std::mem::take(&mut shard.evicted)).sum()
    }

    #[inline]
    pub(super) fn shard(&mut self, at: &Address) -> &mut Shard {
        &mut self.guards[(self.shards & ((1 << at.shard) - 1)).count_ones() as usize]
    }

    /// `verdict` has an empty ruling for each part.
    #[inline]
    pub(super) fn decide(
        &mut self,
        common: &Common,
        mode: Mode,
        parts: &[Part],
        addresses: &[Address],
        now: Micros,
        verdict: &mut Verdict,
    ) -> Result<(), StoreError> {
        if mode == Mode::Peek {
            let copy = |at| {
                self.shard(at).state(at.hash, at.id).map(|state| state.view(&common.shapes, Record::clone))
            };
            let mut copies: Few<Record> = addresses.iter().map(copy).map(Option::unwrap_or_default).collect();
            *verdict = Record::decide_all(&mut copies, parts, mode, now);
            return Ok(());
        }
        for ((part, at), ruling) in parts.iter().zip(addresses).zip(&mut *verdict) {
            self.shard(at).update(common, at.hash, at.id, |record| record.judge(part, now, ruling));
        }
        let admitted = mode != Mode::Denied && verdict.iter().all(Ruling::admits);
        if admitted
            && !parts
                .iter()
                .zip(addresses)
                .all(|(part, at)| self.fits(common, mode, part, at, addresses, now))
        {
            return Err(StoreError::NoRoom);
        }
        for ((part, at), ruling) in parts.iter().zip(addresses).zip(verdict) {
            let shard = self.shard(at);
            // A denied key that there is no room to ban is still denied.
            if admitted
                || part.ban.is_some() && (shard.has_room(common, 0) || shard.make_room(common, 0, now))
            {
                shard.update(common, at.hash, at.id, |record| {
                    record.conclude(part, mode, now, admitted, ruling)
                });
            }
        }
        Ok(())
    }

    /// Whether there is memory to charge `part`, once room has been made if need be.
    fn fits(
        &mut self,
        common: &Common,
        mode: Mode,
        part: &Part,
        at: &Address,
        all: &[Address],
        now: Micros,
    ) -> bool {
        let shard = self.shard(at);
        if shard.has_room(common, all.len()) {
            return true;
        }
        let grows = |state: &State| state.may_grow(&common.shapes, part, mode, now);
        let is_new =
            |other: &&Address| other.shard == at.shard && shard.state(other.hash, other.id).is_none();
        let keys = all.iter().filter(is_new).count();
        !shard.state(at.hash, at.id).map_or(!part.charges.is_empty(), grows)
            || shard.has_room(common, keys)
            || shard.make_room(common, keys, now)
    }
}
