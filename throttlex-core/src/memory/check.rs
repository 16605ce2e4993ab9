//! Judging and charging one limit of one key, and following its bans.
//!
//! Most checks change an entry where it lies. One that would change its size, its limit or its clock lifts the state
//! out of the shard, and puts it back afterwards.

use super::chargeable::{Chargeable, Recorded};
use super::entry::{self, Address, BANS, Entry, Shard, Shared};
use super::packed::{Pack, sole_receipt, with_state_of};
use super::store::MemoryStore;
use super::unpacked::{Body, Kind, Lifted, Unpacked};
use crate::algorithm::Fit;
use crate::limit::Algorithm;
use crate::limit_check::LimitCheck;
use crate::request::{Charge, Mode, Outcome};
use crate::time::{MAX_CLOCK_SKEW, Micros};
use crate::troughs::Before;

/// How far a limit has come in a pass that is not final.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    /// Nothing is left to do or to undo.
    None,
    /// Its cost fits, and is still to be taken.
    Judged,
    /// Its entry has this state to go back to, if it has taken a cost.
    Undoable([u64; 2]),
}

/// What is done to the limits of a request, and what has been found on the way.
pub(super) struct Pass<'a> {
    pub(super) store: &'a MemoryStore,
    pub(super) mode: &'a Mode,
    /// Read before the lock, so that the clock takes its time while the key is fetched. That serves for state that
    /// nobody has changed since. For any other the clock is read again, as an old reading would look like a step back,
    /// or bring back a window that has ended.
    pub(super) now: Micros,
    /// Whether no other limit can deny the request any more.
    pub(super) is_final: bool,
    /// Whether a limit has only been judged.
    pub(super) is_unfinished: bool,
    /// Whether it takes a cost that fits.
    pub(super) charges: bool,
    /// Whether an answer may count more than the key has used.
    pub(super) approximate: bool,
    pub(super) evicted: u64,
}

impl<'a> Pass<'a> {
    #[inline(always)]
    pub(super) fn new(store: &'a MemoryStore, mode: &'a Mode, now: Micros) -> Self {
        Self {
            store,
            mode,
            now,
            is_final: false,
            is_unfinished: false,
            charges: !matches!(mode, Mode::Denied),
            approximate: false,
            evicted: 0,
        }
    }

    /// Judges a limit, takes a cost that fits if this pass [`charges`](Self::charges), and says what is left. Until the
    /// pass [`is_final`](Self::is_final), it does no more than can be undone, and notes in `limit` what is left to do.
    #[inline(always)]
    pub(super) fn check(&mut self, shard: &mut Shard, address: &Address, limit: &mut LimitCheck) {
        with_state_of!(limit.charge.quota, |S| check::<S>)(self, shard, address, limit);
    }

    /// As [`check`](Self::check), on what the entry itself holds. `None` if that is not enough, and it is unchanged.
    #[inline(always)]
    pub(super) fn check_packed<S: Pack + Chargeable>(
        &self,
        entry: &mut Entry,
        shared: &Shared,
        charge: &Charge,
        outcome: &mut Outcome,
    ) -> Option<()> {
        let (mut state, quota) = S::read(entry, shared, charge, self.now)?;
        let charge = &Charge { quota, ..*charge };
        outcome.fit = state.judge(charge, self.now);
        self.conclude(&mut state, charge, outcome)?;
        if outcome.taken > 0 && !matches!(self.mode, Mode::Peek) {
            entry.repack(self.now, state.pack(&quota)?, outcome.receipt)?;
        }
        Some(())
    }

    /// How long a key stays banned, once a ban of the length `starts` has begun.
    #[inline(always)]
    pub(super) fn banned_for(&mut self, shard: &mut Shard, address: &Address, starts: Micros) -> Micros {
        if starts == 0 && !shard.shared.has_bans() {
            return 0;
        }
        self.follow_bans(shard, address, starts)
    }

    #[inline(never)]
    fn follow_bans(&mut self, shard: &mut Shard, address: &Address, starts: Micros) -> Micros {
        let has_evicted_bans = shard.shared.has_evicted_bans;
        let found = address.find_exact(shard, BANS);
        if found.is_none() && starts == 0 && !has_evicted_bans {
            return 0;
        }
        let known = found.as_ref().and_then(|(entry, _)| entry.denies_during());
        if let Some(ban) = known.filter(|ban| starts == 0 && ban.contains(&self.now)) {
            return ban.end - self.now;
        }
        let (now, peeks) = (self.store.now(), matches!(self.mode, Mode::Peek));
        let mut left = |unpacked: &mut Unpacked| {
            self.approximate |= unpacked.is_approximate(now);
            let Body::Bans(bans) = &mut unpacked.body else { return 0 };
            bans.follow_clock(now);
            if starts > 0 {
                bans.earned.lengthen(now, starts);
            }
            bans.left(now)
        };
        if let Some((entry, shared)) = found {
            let unpacked = shared.unpacked_mut(entry);
            let banned_for = if peeks { left(&mut unpacked.clone()) } else { left(unpacked) };
            entry.summarize(unpacked, now);
            return banned_for;
        }
        let mut unpacked = address.start(shard, Kind::Bans, now);
        let banned_for = left(&mut unpacked);
        if starts > 0 {
            address.put(
                shard,
                &self.store.table().room(&address.row, address.hash, now),
                Lifted::Inline(unpacked),
                false,
            );
            self.evicted += self.store.count_evictions(shard);
        }
        banned_for
    }

    /// Takes state in full through this pass. `None` if it cannot take the charge where it lies, and is unchanged.
    #[inline(always)]
    fn check_recorded(
        &mut self,
        state: &mut Recorded<'_>,
        charge: &Charge,
        outcome: &mut Outcome,
        progress: &mut Progress,
    ) -> Option<()> {
        // Were it judged again, a key that has been evicted since might no longer fit.
        if !matches!(progress, Progress::Judged) {
            outcome.fit = state.judge(charge, self.now);
        }
        if self.is_final || !self.charges || outcome.fit != Fit::Now {
            return self.conclude(state, charge, outcome);
        }
        (outcome.taken, *progress, self.is_unfinished) = (0, Progress::Judged, true);
        Some(())
    }

    /// Completes an `outcome` that says whether the cost fits.
    #[inline(always)]
    fn conclude(&self, state: &mut impl Chargeable, charge: &Charge, outcome: &mut Outcome) -> Option<()> {
        if outcome.fit == Fit::Now && self.charges && charge.cost | charge.up_to > 0 {
            (outcome.taken, outcome.receipt) = state.take(charge, self.mode, self.now)?;
            outcome.standing = state.standing(&charge.quota, self.now);
        } else {
            (outcome.taken, outcome.receipt) = Default::default();
            outcome.standing = state.standing(&charge.quota, self.now);
        }
        Some(())
    }
}

#[inline(never)]
fn check<S: Pack + Chargeable>(
    pass: &mut Pass<'_>,
    shard: &mut Shard,
    address: &Address,
    limit: &mut LimitCheck,
) {
    if let Some((entry, shared)) = address.find_exact(shard, limit.charge.fingerprint()) {
        let before = entry.state();
        if pass.check_packed::<S>(entry, shared, &limit.charge, &mut limit.outcome).is_some() {
            limit.progress = Progress::Undoable(before);
            return;
        }
        if check_boxed::<S>(pass, (entry, shared), &limit.charge, &mut limit.outcome, &mut limit.progress)
            .is_some()
        {
            return;
        }
    }
    check_lifted(pass, shard, address, limit);
}

/// `None` if the state has to be lifted, and is unchanged.
#[inline(never)]
pub(super) fn check_boxed<S: Pack>(
    pass: &mut Pass<'_>,
    (entry, shared): (&mut Entry, &mut Shared),
    charge: &Charge,
    outcome: &mut Outcome,
    progress: &mut Progress,
) -> Option<()> {
    entry.is_boxed().then_some(())?;
    let epoch = if matches!(*pass.mode, Mode::COUNT) { shared.next_epoch() } else { 0 };
    let unpacked = shared.unpacked_mut(entry);
    pass.approximate |= unpacked.is_approximate(pass.now);
    let Unpacked { body: Body::Tally(tally), troughs, .. } = unpacked else { return None };
    let is_current = S::is_in(&tally.usage)
        && tally.usage.at() <= pass.now + MAX_CLOCK_SKEW
        && !(S::HAS_CALENDARS && tally.quota.has_calendar() && tally.quota.stored_end() <= Some(pass.now));
    (is_current && !matches!(pass.mode, Mode::Peek)).then_some(())?;
    pass.check_recorded(&mut Recorded { tally, troughs, epoch, may_grow: false }, charge, outcome, progress)?;
    if outcome.taken > 0 {
        entry.summarize(unpacked, pass.now);
    }
    Some(())
}

/// For state that is new, or that changes in size, limit or clock.
#[cold]
#[inline(never)]
fn check_lifted(pass: &mut Pass<'_>, shard: &mut Shard, address: &Address, limit: &mut LimitCheck) {
    let charge = &{ *limit.charge };
    pass.now = pass.store.now();
    let found = address.find(shard, &Kind::of(charge));
    let (now, quota, stores) = (pass.now, charge.quota, !matches!(pass.mode, Mode::Peek));
    let mut unpacked = match found {
        Some(index) if stores => entry::take(shard, index),
        Some(index) => Lifted::Inline(entry::copy(shard, index)),
        None => Lifted::Inline(address.start(shard, Kind::of(charge), now)),
    };
    if quota.has_calendar() && now < unpacked.approximate_until && unpacked.has_expired(now) {
        // It came from a sketch, which does not know the end of the window that was in progress.
        unpacked = Lifted::Inline(address.start(shard, Kind::of(charge), now));
    }
    let room = pass.store.table().room(&address.row, address.hash, now);
    pass.approximate |= unpacked.is_approximate(now);
    let Unpacked { body: Body::Tally(tally), troughs, kept_until, .. } = &mut *unpacked else { return };
    // No sketch can stand in for slots or for a plug-in's state, so a new key needs room for those.
    let bytes = match quota.algorithm() {
        _ if found.is_some() => None,
        Algorithm::Concurrent => matches!(pass.mode, Mode::Hold { .. }).then_some(0),
        Algorithm::Custom => stores.then_some(2 * size_of::<Unpacked>()),
        _ => None,
    };
    let has_room = matches!(limit.progress, Progress::Judged);
    if !has_room && bytes.is_some_and(|bytes| !shard.make_room(&room, bytes, true)) {
        (limit.outcome, pass.approximate) = (Outcome { fit: Fit::Never, ..Outcome::default() }, true);
    } else {
        // A sketch would go on draining at the higher count.
        let slows = quota.count() < tally.quota.count();
        let before = Before::of(tally, now);
        tally.present(&quota, now);
        troughs.note(before, tally);
        let is_rate = !matches!(quota.algorithm(), Algorithm::Concurrent | Algorithm::Custom);
        let is_first = is_rate && *kept_until <= now && (tally.epoch == 0 || tally.is_spent(now));
        let epoch = if is_first { sole_receipt(now).epoch } else { shard.shared.next_epoch() };
        let mut state = Recorded { tally, troughs, epoch, may_grow: true };
        pass.check_recorded(&mut state, charge, &mut limit.outcome, &mut limit.progress);
        if stores && (found.is_some() || limit.outcome.taken > 0 || slows) {
            address.put(shard, &room, unpacked, is_first && limit.outcome.taken > 0);
        }
    }
    pass.evicted += pass.store.count_evictions(shard);
}
