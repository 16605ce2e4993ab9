//! One limit of one key in 32 bytes, and moving it into and out of its shard.

use std::ops::Range;

use slab::Slab;

use super::labels::{Label, Labels, NUMBER_BITS};
use super::packed::{self, OPEN, sole_receipt};
use super::sketch::Sketches;
use super::unpacked::{self, Body, Kind, Unpacked};
use crate::algorithm::Usage;
use crate::limit_check::{CompiledCharge, fingerprint};
use crate::table::{self, Room, RowId, RuleId, Table};
use crate::tally::Tally;
use crate::time::{Micros, SECOND};

/// The fingerprint of a key's bans.
pub(super) const BANS: u64 = 0;
/// The top bit of a head.
const UNPACKED: u64 = 1 << 63;
/// The first time that a head cannot hold, in the year 2112.
const END_OF_TIME: Micros = UNPACKED >> NUMBER_BITS;
/// How many bits a place in the slab has. No shard has that many entries.
const PLACE_BITS: u32 = 26;
/// What an unpacked entry is counted at: its place in the slab, and its part of the vacant ones.
const PLACE_BYTES: usize = size_of::<Unpacked>() / 4 * 5;
/// The top bit of a count of bans: a sketch may hold some too.
const EVICTED_BANS: u32 = 1 << 31;

pub(super) type Shard = table::Shard<Entry>;

/// Most state is *packed*: it is exact, and is a time and one word. Any other lies in its shard's slab.
#[repr(align(32))]
pub(super) struct Entry {
    /// The key of its row, with the fingerprint of its limit added, so that one comparison finds it.
    key: [u64; 2],
    /// [`UNPACKED`] or not, the time of the last change, and if it is packed the number of its [`Label`].
    head: u64,
    /// If it is unpacked, its place in the slab, below what [`summarize`](Self::summarize) notes.
    word: u64,
}

/// What the entries of a shard have in common.
/// What a check reads comes first, so that it shares a cache line with the lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct Shared {
    /// How many entries hold bans, and [`EVICTED_BANS`] or not.
    bans: u32,
    /// The epoch that was last given to receipts.
    epoch: u32,
    slab: Slab<Unpacked>,
    /// Whether the shard has been at its budget since the slab was last empty.
    has_lacked_bytes: bool,
    labels: Labels,
    pub(super) sketches: Sketches,
}

impl Shared {
    #[inline(always)]
    pub(super) fn has_bans(&self) -> bool {
        self.bans != 0
    }

    pub(super) fn has_evicted_bans(&self) -> bool {
        self.bans & EVICTED_BANS != 0
    }

    /// An epoch that no live receipt of this shard has, unless it has outlived 2^32 others.
    #[inline(always)]
    pub(super) fn next_epoch(&mut self) -> u64 {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.epoch.into()
    }

    /// The label of a packed entry.
    #[inline(always)]
    pub(super) fn label(&self, entry: &Entry) -> &Label {
        self.labels.get(entry.number())
    }

    /// The state of an unpacked entry. Whoever changes a log or a ban [summarizes](Entry::summarize) it afterwards.
    #[inline(always)]
    pub(super) fn unpacked_mut(&mut self, entry: &Entry) -> &mut Unpacked {
        &mut self.slab[entry.place()]
    }

    /// Moves the state of a packed entry to the slab. The caller accounts for the bytes.
    #[inline]
    pub(super) fn unpack_in_place(&mut self, entry: &mut Entry) {
        let unpacked = entry.unpack(self);
        self.labels.release(entry.number());
        (entry.head, entry.word) = (UNPACKED, self.keep(unpacked));
    }

    /// Gives state a place in the slab, which grows in small steps so that few places are vacant.
    #[inline(always)]
    fn keep(&mut self, unpacked: Unpacked) -> u64 {
        if self.slab.len() == self.slab.capacity() {
            self.slab.reserve_exact(self.slab.len() / 8 + self.slab.len().clamp(1, self.spare_places()));
        }
        self.bans += u32::from(matches!(unpacked.body, Body::Bans(_)));
        self.slab.insert(unpacked) as u64
    }

    /// How many places may be vacant besides those that its entries are counted for. A few spare a small slab most of
    /// its growing. At the budget they would keep an eviction from freeing anything.
    fn spare_places(&self) -> usize {
        if self.has_lacked_bytes { 1 } else { 8 }
    }

    #[inline(always)]
    fn unpacked(&self, entry: &Entry) -> Option<&Unpacked> {
        entry.is_unpacked().then(|| &self.slab[entry.place()])
    }

    /// What a packed entry has in use.
    #[inline]
    fn used_at(&self, entry: &Entry, now: Micros) -> u64 {
        packed::used_at(&self.label(entry).quota, entry.at(), entry.word, now)
    }

    fn fold(&mut self, evicted: &Unpacked, hash: u64, room: &Room) {
        self.bans |= if matches!(evicted.body, Body::Bans(_)) { EVICTED_BANS } else { 0 };
        self.sketches.fold(evicted, hash, room);
    }
}

impl Entry {
    #[inline(always)]
    pub(super) fn is_unpacked(&self) -> bool {
        self.head & UNPACKED != 0
    }

    /// The time and the word, if it is packed, has no open receipt and was last changed by `now`.
    #[inline(always)]
    pub(super) fn packed_by(&self, now: Micros) -> Option<(Micros, u64)> {
        (self.head & UNPACKED | self.word & OPEN == 0 && self.head >> NUMBER_BITS <= now)
            .then_some((self.head >> NUMBER_BITS, self.word))
    }

    /// Gives a packed entry a new time and word, unless the time is too late.
    #[inline(always)]
    pub(super) fn repack(&mut self, at: Micros, word: u64) -> Option<()> {
        (at < END_OF_TIME)
            .then(|| (self.head, self.word) = (at << NUMBER_BITS | u64::from(self.number()), word))
    }

    /// Notes that nothing will be given back with the [`sole_receipt`] of that time.
    #[inline(always)]
    pub(super) fn close_receipt(&mut self, at: Micros) {
        if !self.is_unpacked() && self.at() == at {
            self.word &= !OPEN;
        }
    }

    /// Notes in an unpacked entry for how long after `at` its log stays full or its key banned, if that is exactly
    /// known, so that denials need not read the slab.
    #[inline(always)]
    pub(super) fn summarize(&mut self, at: Micros, denies_for: Option<Micros>) {
        let denies_for = denies_for.filter(|time| at < END_OF_TIME && *time <= u64::MAX >> PLACE_BITS);
        self.head = UNPACKED | at << NUMBER_BITS;
        self.word = denies_for.unwrap_or(0) << PLACE_BITS | self.place() as u64;
    }

    /// [`summarize`](Self::summarize), for any state.
    pub(super) fn summarize_all(&mut self, unpacked: &Unpacked, now: Micros) {
        let (at, denies_for) = match &unpacked.body {
            Body::Tally(Tally { quota, usage: Usage::Log(log), .. }) => (log.at, log.full_for(quota)),
            Body::Bans(bans) => {
                let at = bans.earned.at.max(bans.blocked.at);
                (at, Some(bans.left(at)))
            }
            Body::Tally(_) => return,
        };
        self.summarize(at, denies_for.filter(|_| unpacked.approximate_until <= now));
    }

    /// When an unpacked entry is known to deny: from its last change, until its log has room or its ban ends.
    #[inline(always)]
    pub(super) fn denies_during(&self) -> Option<Range<Micros>> {
        self.is_unpacked().then(|| self.at()..self.at() + (self.word >> PLACE_BITS))
    }

    #[inline(always)]
    fn at(&self) -> Micros {
        (self.head & !UNPACKED) >> NUMBER_BITS
    }

    #[inline(always)]
    fn number(&self) -> u16 {
        self.head as u16 & ((1 << NUMBER_BITS) - 1)
    }

    #[inline(always)]
    fn place(&self) -> usize {
        self.word as usize & ((1 << PLACE_BITS) - 1)
    }

    #[inline]
    fn kind(&self, shared: &Shared) -> Kind {
        shared.unpacked(self).map_or_else(|| shared.label(self).kind(), Unpacked::kind)
    }

    /// What a packed entry holds.
    #[inline(always)]
    fn unpack(&self, shared: &Shared) -> Unpacked {
        let Label { quota, cost_name, rule, .. } = *shared.label(self);
        let (usage, epoch) = packed::unpack(&quota, self.at(), self.word);
        Unpacked::new(rule, Body::Tally(Tally { quota, cost_name, epoch, usage }))
    }

    /// All that it holds, once it has left its shard.
    #[inline]
    fn lift(self, shared: &mut Shared) -> Unpacked {
        if self.is_unpacked() {
            let unpacked = shared.slab.remove(self.place());
            shared.bans -= u32::from(matches!(unpacked.body, Body::Bans(_)));
            return unpacked;
        }
        let unpacked = self.unpack(shared);
        shared.labels.release(self.number());
        unpacked
    }
}

impl table::Entry for Entry {
    type Shared = Shared;

    const RESERVE: usize = 3;

    #[inline]
    fn key(&self, shared: &Shared) -> [u64; 2] {
        let fingerprint =
            shared.unpacked(self).map_or_else(|| shared.label(self).fingerprint, fingerprint_of);
        [self.key[0], self.key[1].wrapping_sub(fingerprint)]
    }

    #[inline]
    fn rule(&self, shared: &Shared) -> RuleId {
        shared.unpacked(self).map_or_else(|| shared.label(self).rule, |unpacked| unpacked.rule)
    }

    #[inline]
    fn heap_bytes(&self, shared: &Shared) -> usize {
        shared.unpacked(self).map_or(0, |unpacked| PLACE_BYTES + unpacked.heap_bytes())
    }

    /// It has expired and lain unchanged for a second. A key that is well within its limit has nothing in use most
    /// of the time, and forgetting it between its requests would only make work.
    #[inline]
    fn is_idle(&self, shared: &Shared, now: Micros) -> bool {
        match shared.unpacked(self) {
            None => now >= self.at() + SECOND && shared.used_at(self, now) == 0,
            Some(Unpacked { body: Body::Tally(tally), .. }) if now < tally.usage.at() + SECOND => false,
            Some(unpacked) => unpacked.has_expired(now),
        }
    }

    #[inline]
    fn eviction_priority(&self, shared: &Shared, now: Micros) -> Option<u64> {
        match shared.unpacked(self) {
            None => unpacked::eviction_priority(&shared.label(self).quota, shared.used_at(self, now)),
            Some(unpacked) => unpacked.eviction_priority(now),
        }
    }

    #[inline]
    fn can_shrink(&self, shared: &Shared) -> bool {
        shared.unpacked(self).is_some_and(Unpacked::can_shrink)
    }

    fn shrink(&mut self, shared: &mut Shared, now: Micros) {
        let unpacked = shared.unpacked_mut(self);
        unpacked.shrink();
        self.summarize_all(unpacked, now);
    }

    fn remove(self, shared: &mut Shared, evicted_for: Option<(&Room, u64)>) {
        let unpacked = self.lift(shared);
        if let Some((room, hash)) = evicted_for {
            shared.fold(&unpacked, hash, room);
        }
    }

    #[inline]
    fn shared_bytes(Shared { labels, slab, .. }: &Shared) -> usize {
        let uncounted = slab.capacity().saturating_sub(slab.len() + slab.len() / 4 + 1);
        labels.heap_bytes() + uncounted * size_of::<Unpacked>()
    }

    /// Moves the slab to a smaller one, once it has too many vacant places.
    #[inline]
    fn compact<'e>(shared: &mut Shared, entries: impl Iterator<Item = &'e mut Self>, lacks_bytes: bool) {
        shared.has_lacked_bytes |= lacks_bytes;
        let (spare, slab) = (shared.spare_places(), &mut shared.slab);
        if slab.capacity() > slab.len() + slab.len() / 4 + spare {
            let mut old = std::mem::replace(slab, Slab::with_capacity(slab.len() + slab.len() / 8));
            for entry in entries.filter(|entry| entry.is_unpacked()) {
                let place = slab.insert(old.remove(entry.place()));
                entry.word = entry.word >> PLACE_BITS << PLACE_BITS | place as u64;
            }
        }
    }

    fn sweep_shared(shared: &mut Shared, now: Micros) {
        if shared.slab.is_empty() {
            (shared.slab, shared.has_lacked_bytes) = (Slab::new(), false);
        }
        shared.labels.sweep();
        shared.sketches.sweep(now);
        if shared.sketches.is_empty() {
            shared.bans &= !EVICTED_BANS;
        }
    }
}

/// A row, and the hash of its entries.
#[derive(Clone, Copy, Default)]
pub(super) struct Address {
    pub(super) row: RowId,
    pub(super) hash: u64,
}

impl Address {
    #[inline(always)]
    pub(super) fn new(table: &Table<Entry>, row: RowId) -> Self {
        Self { row, hash: table.hash(&row) }
    }

    /// The row's entry that was stored under the very limit with this fingerprint.
    #[inline(always)]
    pub(super) fn find_exact<'s>(
        &self,
        shard: &'s mut Shard,
        fingerprint: u64,
    ) -> Option<(&'s mut Entry, &'s mut Shared)> {
        let [low, high] = self.key(fingerprint);
        shard.find_mut(
            self.hash,
            #[inline(always)]
            |entry| entry.key[1] == high && entry.key[0] == low,
        )
    }

    /// The index of the row's entry of this kind, whatever its count.
    #[inline]
    pub(super) fn find(&self, shard: &Shard, kind: &Kind) -> Option<usize> {
        shard.find(&self.row, self.hash, |entry, shared| kind.is(&entry.kind(shared)))
    }

    /// What a row with no entry of this kind starts from.
    #[inline]
    pub(super) fn start(&self, shard: &Shard, kind: Kind, now: Micros) -> Unpacked {
        let estimate = shard.shared.sketches.estimate(self.row.rule, &kind, self.hash, now);
        estimate.unwrap_or_else(|| Unpacked::empty(self.row.rule, kind))
    }

    /// A packed entry with this time and word that is in no shard yet, unless the time is too late.
    #[inline(always)]
    pub(super) fn unused(&self, charge: &CompiledCharge, at: Micros, word: u64) -> Option<Entry> {
        let mut entry = Entry { key: self.key(charge.fingerprint()), head: 0, word: 0 };
        entry.repack(at, word).map(|()| entry)
    }

    /// Stores such an entry, if there is room for it.
    #[inline]
    pub(super) fn insert_packed(
        &self,
        shard: &mut Shard,
        room: &Room,
        mut entry: Entry,
        charge: &CompiledCharge,
    ) -> Option<()> {
        shard.make_room(room, 0, true).then_some(())?;
        let (quota, cost_name, fingerprint) = (charge.quota, charge.cost_name, charge.fingerprint());
        entry.head |= u64::from(shard.shared.labels.acquire(Label {
            quota,
            cost_name,
            rule: room.rule,
            fingerprint,
        })?);
        shard.insert(room, entry);
        Some(())
    }

    /// Stores state that the row has no entry for. If there is no room it is made smaller, or else goes into a
    /// sketch. Slots and a plug-in's state are kept whatever the budget, so ask for their room first.
    pub(super) fn put(&self, shard: &mut Shard, room: &Room, mut unpacked: Unpacked, has_one_receipt: bool) {
        if unpacked.has_expired(room.now) {
            return;
        }
        // Folded into the sketch that it overrules, it would undo a reset.
        let room = &Room { is_urgent: unpacked.kept_until > room.now, ..*room };
        let packed = pack(&unpacked, room.now, has_one_receipt);
        // A log takes no room from other keys of its rule while it can do with less.
        while !shard.make_room(
            room,
            packed.map_or_else(|| PLACE_BYTES + unpacked.heap_bytes(), |_| 0),
            !unpacked.can_shrink(),
        ) {
            if unpacked.can_shrink() {
                unpacked.shrink();
            } else if unpacked.eviction_priority(room.now).is_some() {
                shard.evicted += 1;
                return shard.shared.fold(&unpacked, self.hash, room);
            } else {
                break;
            }
        }
        let (shared, fingerprint) = (&mut shard.shared, fingerprint_of(&unpacked));
        let mut entry = Entry { key: self.key(fingerprint), head: UNPACKED, word: 0 };
        if let (Kind::Limit(quota, cost_name), Some((at, word))) = (unpacked.kind(), packed)
            && let Some(number) =
                shared.labels.acquire(Label { quota, cost_name, rule: unpacked.rule, fingerprint })
        {
            (entry.head, entry.word) = (at << NUMBER_BITS | u64::from(number), word);
        } else {
            entry.word = shared.keep(unpacked);
            let unpacked = shared.unpacked_mut(&entry);
            entry.summarize_all(unpacked, room.now);
        }
        shard.insert(room, entry);
    }

    #[inline(always)]
    fn key(&self, fingerprint: u64) -> [u64; 2] {
        [self.row.key[0], self.row.key[1].wrapping_add(fingerprint)]
    }
}

/// Takes an entry out of its shard.
pub(super) fn take(shard: &mut Shard, index: usize) -> Unpacked {
    shard.take(index).lift(&mut shard.shared)
}

/// A copy of what an entry holds.
pub(super) fn copy(shard: &mut Shard, index: usize) -> Unpacked {
    let (entry, shared) = shard.get(index);
    shared.unpacked(entry).map_or_else(|| entry.unpack(shared), Unpacked::clone)
}

/// The time and word of state that needs no more.
#[inline]
fn pack(unpacked: &Unpacked, now: Micros, has_one_receipt: bool) -> Option<(Micros, u64)> {
    let Body::Tally(Tally { quota, epoch, usage, .. }) = &unpacked.body else { return None };
    let fits = unpacked.approximate_until.max(unpacked.kept_until) <= now && usage.at() < END_OF_TIME;
    let (epoch, open) =
        if has_one_receipt && *epoch == sole_receipt(usage.at()).epoch { (0, OPEN) } else { (*epoch, 0) };
    packed::pack(quota, usage, epoch).filter(|_| fits).map(|word| (usage.at(), word | open))
}

fn fingerprint_of(unpacked: &Unpacked) -> u64 {
    match unpacked.kind() {
        Kind::Limit(quota, cost_name) => fingerprint(&quota, cost_name),
        Kind::Bans => BANS,
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_half_a_cache_line_and_its_place_in_the_slab_three() {
        assert_eq!((size_of::<Entry>(), size_of::<Unpacked>()), (32, 192));
    }
}
