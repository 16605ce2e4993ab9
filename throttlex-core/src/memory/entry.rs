//! One key in 32 bytes.

use std::num::NonZeroU64;

use smallvec::smallvec;

use super::prefetch::prefetch;
use super::shapes::{LENT, Shapes};
use crate::algorithm::{Bucket, Fit, Level, Narrow, Standing, Usage, Window};
use crate::ban::Bans;
use crate::limit::Algorithm;
use crate::quota::Quota;
use crate::record::Record;
use crate::request::{Mode, Part};
use crate::tally::Tally;
use crate::time::{Micros, SECOND, STANDSTILL};

/// A key under a rule: the key, or its keyed digest, masked by the scope's salt.
pub(super) type Id = [u64; 2];

pub(super) struct Entry {
    pub(super) id: Id,
    pub(super) state: State,
}

pub(super) enum State {
    /// A single bucket or fixed window with no cost name, ban or receipt, which is what most keys have.
    Packed {
        /// The time of the last change, above the number of the quota in [`Shapes`].
        head: NonZeroU64,
        used: u64,
    },
    Full(Box<Record>),
}

/// What an allocator adds to each block, so that the budget holds in real memory.
const BLOCK: usize = 16;

impl State {
    /// Packs a record if it can be.
    pub(super) fn pack(record: &Record, shapes: &Shapes) -> Option<Self> {
        let ([Tally { quota, cost_name: None, epoch: 0, usage }], None) = (&*record.tallies, &record.bans)
        else {
            return None;
        };
        let used = match usage {
            Usage::Bucket(bucket) => u64::try_from(bucket.used).ok()?,
            Usage::Window(window) => window.used,
            Usage::Log(_) | Usage::Slots(_) => return None,
        };
        let head = usage.at().checked_mul(256)? | NonZeroU64::from(shapes.number(quota)?);
        Some(Self::Packed { head, used })
    }

    /// Starts to load all of a full record.
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        if let Self::Full(record) = self {
            let start = std::ptr::from_ref::<Record>(record).addr();
            [0, 64, size_of::<Record>() - 1].into_iter().for_each(|offset| prefetch(start + offset));
        }
    }

    /// Lends the state as a record.
    pub(super) fn view<R>(&self, shapes: &Shapes, look: impl FnOnce(&Record) -> R) -> R {
        match self {
            Self::Packed { head, used } => look(&unpack(*head, *used, shapes, false)),
            Self::Full(record) => look(record),
        }
    }

    /// Lends the state as a record to change, and packs it again if it can.
    #[inline]
    pub(super) fn update<R>(&mut self, shapes: &Shapes, change: impl FnOnce(&mut Record) -> R) -> R {
        match self {
            Self::Packed { head, used } => {
                let mut record = unpack(*head, *used, shapes, true);
                let result = change(&mut record);
                *self = Self::pack(&record, shapes).unwrap_or_else(|| Self::Full(Box::new(record)));
                result
            }
            Self::Full(record) => {
                let result = change(record);
                if let Some(packed) = Self::pack(record, shapes) {
                    *self = packed;
                }
                result
            }
        }
    }

    /// Checks `cost`, from 1 to the quota's capacity, where that is a matter of one state machine and
    /// takes no more memory. `None` means that nothing was done.
    #[inline(always)]
    pub(super) fn check(
        &mut self,
        shapes: &Shapes,
        quota: &Quota,
        now: Micros,
        cost: u64,
    ) -> Option<(Fit, Standing)> {
        let (head, used) = match self {
            Self::Packed { head, used } => (head, used),
            Self::Full(record) => return check_record(record, quota, now, cost),
        };
        let (at, number) = (head.get() >> 8, head.get() as u8);
        if shapes.get(number) != Some(quota) || at > now + STANDSTILL {
            return None;
        }
        let later = NonZeroU64::new(at.max(now).checked_mul(256)? | u64::from(number))?;
        if quota.algorithm() == Algorithm::Fixed {
            let mut window = Window { at, used: *used };
            let fit = window.fit(quota, now, cost);
            if fit == Fit::Now {
                window.add(quota, now, cost);
                (*head, *used) = (later, window.used);
            }
            return Some((fit, window.standing(quota, now)));
        }
        let mut bucket = Bucket { at, used: u128::from(*used), peak: 0 };
        let fit = bucket.fit(quota, now, cost);
        if fit != Fit::Now {
            return Some((fit, bucket.standing(quota, now)));
        }
        bucket.add(quota, now, cost);
        (*used, *head) = (u64::try_from(bucket.used).ok()?, later);
        Some((fit, bucket.standing(quota, now)))
    }

    /// As [`check`](Self::check), for a packed bucket under the quota that has this `number`.
    #[inline(always)]
    pub(super) fn check_narrow(
        &mut self,
        narrow: &Narrow,
        number: u8,
        now: Micros,
        cost: u64,
    ) -> Option<Level> {
        let Self::Packed { head, used } = self else { return None };
        let at = head.get() >> 8;
        if head.get() as u8 != number || at > now || now >= 1 << 56 {
            return None;
        }
        let level = narrow.check(used.saturating_sub(narrow.drained(now - at)), cost);
        if level.excess == 0 {
            (*head, *used) = (NonZeroU64::new(now << 8 | u64::from(number))?, level.used);
        }
        Some(level)
    }

    /// Lends a packed bucket under the quota that has this `number` to the keyless word, if it can.
    pub(super) fn lend(&mut self, shapes: &Shapes, narrow: &Narrow, number: u8, origin: Micros) {
        if let Self::Packed { head, used } = self
            && let Some(quota) = shapes.get(number).filter(|_| head.get() as u8 == number)
            && let bucket = (Bucket { at: head.get() >> 8, used: u128::from(*used), peak: 0 })
            && shapes.keyless.lend(narrow, origin, &bucket, quota)
        {
            *head |= u64::from(LENT);
        }
    }

    /// Whether charging the part could take more memory.
    pub(super) fn may_grow(&self, shapes: &Shapes, part: &Part, mode: Mode, now: Micros) -> bool {
        let holds = matches!(mode, Mode::Hold { .. });
        self.view(shapes, |record| {
            part.charges.iter().any(|charge| {
                match record.position(charge).map(|index| &record.tallies[index].usage) {
                    None => true,
                    Some(Usage::Log(log)) => !log.has_room(now),
                    Some(Usage::Slots(_)) => holds,
                    Some(_) => holds && matches!(self, Self::Packed { .. }),
                }
            })
        })
    }

    /// Whether it is spent and has lain for a second. A key that is well within its limit is spent most of
    /// the time, and forgetting it between its requests would only make work.
    pub(super) fn is_stale(&self, shapes: &Shapes, now: Micros) -> bool {
        !self.is_lent()
            && self.view(shapes, |record| {
                record.tallies.iter().all(|tally| tally.usage.at() + SECOND <= now) && record.is_spent(now)
            })
    }

    /// How many sixteenths of its fullest limit the key has used, rounded up. `None` if it must not be
    /// evicted: it has used over half, is banned, or holds slots.
    pub(super) fn eviction_rank(&self, shapes: &Shapes, now: Micros) -> Option<usize> {
        self.view(shapes, |record| {
            if self.is_lent() || record.bans.as_ref().is_some_and(|bans| bans.left(now) > 0) {
                return None;
            }
            record.tallies.iter().try_fold(0, |rank: usize, Tally { quota, usage, .. }| {
                let used = usage.used_at(quota, now);
                let whole = matches!(quota.algorithm(), Algorithm::Leaky | Algorithm::Concurrent);
                (used == 0 || !whole && used <= quota.capacity() / 2)
                    .then(|| rank.max((16 * used).div_ceil(quota.capacity().max(1)) as usize))
            })
        })
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        let Self::Full(record) = self else { return 0 };
        let block = |bytes: usize| if bytes == 0 { 0 } else { bytes + BLOCK };
        let spilled = if record.tallies.spilled() { record.tallies.capacity() } else { 0 };
        block(size_of::<Record>())
            + block(spilled * size_of::<Tally>())
            + block(usize::from(record.bans.is_some()) * size_of::<Bans>())
            + record.tallies.iter().map(|tally| block(tally.usage.heap_bytes())).sum::<usize>()
    }

    /// Lent state changes without the shard's lock, so nothing may remove it.
    fn is_lent(&self) -> bool {
        matches!(self, Self::Packed { head, .. } if head.get() as u8 == LENT)
    }
}

/// State that is lent must be `recalled` before it is changed.
#[inline]
fn unpack(head: NonZeroU64, used: u64, shapes: &Shapes, recalled: bool) -> Record {
    let at = head.get() >> 8;
    let (quota, usage) = match shapes.get(head.get() as u8) {
        Some(&quota) if quota.algorithm() == Algorithm::Fixed => (quota, Usage::Window(Window { at, used })),
        Some(&quota) => (quota, Usage::Bucket(Bucket { at, used: u128::from(used), peak: 0 })),
        None => match shapes.keyless.read(recalled) {
            Some((quota, bucket)) => (quota, Usage::Bucket(bucket)),
            None => return Record::default(),
        },
    };
    Record { tallies: smallvec![Tally { quota, cost_name: None, epoch: 0, usage }], bans: None }
}

#[inline(always)]
fn check_record(record: &mut Record, quota: &Quota, now: Micros, cost: u64) -> Option<(Fit, Standing)> {
    let tally = record.tallies.iter_mut().find(|tally| tally.quota == *quota && tally.cost_name.is_none())?;
    if record.bans.is_some() || tally.usage.at() > now + STANDSTILL {
        return None;
    }
    // Most full records are a log, which is quicker told apart once than at every step.
    if let Usage::Log(log) = &tally.usage {
        match log.fit(quota, now, cost) {
            Fit::Now if log.has_room(now) => _ = tally.add(now, cost, None),
            Fit::Now => return None,
            fit => return Some((fit, log.standing(quota, now))),
        }
        return Some((Fit::Now, tally.usage.standing(quota, now)));
    }
    let fit = tally.usage.fit(quota, now, cost);
    if fit == Fit::Now {
        tally.add(now, cost, None);
    }
    Some((fit, tally.usage.standing(quota, now)))
}
