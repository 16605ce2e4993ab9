//! One limit of one key in 32 bytes, and moving it into and out of its shard.

use std::ops::Range;

use slab::Slab;

use super::labels::{Label, Labels, NUMBER_BITS};
use super::packed::{self, OPEN, sole_receipt};
use super::sketch::Sketches;
use super::unpacked::{Body, Kind, Lifted, Unpacked};
use crate::algorithm::Usage;
use crate::limit_check::fingerprint;
use crate::request::Receipt;
use crate::table::{self, Room, RowId, RuleId, Table};
use crate::tally::Tally;
use crate::time::Micros;

/// The fingerprint of a key's bans.
pub(super) const BANS: u64 = 0;
/// The top bit of a head.
const BOXED: u64 = 1 << 63;
/// The first time that a head cannot hold, in the year 2112.
const END_OF_TIME: Micros = BOXED >> NUMBER_BITS;
/// How many bits the place of a box has. No shard has that many entries.
const PLACE_BITS: u32 = 26;

pub(super) type Shard = table::Shard<Entry>;

/// Most state is *packed*: it is exact, and is a time and one word. Any other lies in a box.
pub(super) struct Entry {
    /// The key of its row, with the fingerprint of its limit added, so that one comparison finds it.
    key: [u64; 2],
    /// [`BOXED`] or not, the time of the last change, and if it is packed the number of its [`Label`].
    head: u64,
    /// If it is boxed, the place of the box, below what [`summarize`](Self::summarize) notes.
    word: u64,
}

/// What the entries of a shard have in common.
/// What a check reads comes first, so that it shares a cache line with the lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct Shared {
    /// How many entries hold bans.
    bans: u32,
    /// Whether a sketch may hold some.
    pub(super) has_evicted_bans: bool,
    /// The epoch that was last given to receipts.
    epoch: u32,
    boxes: Slab<Boxed>,
    labels: Labels,
    pub(super) sketches: Sketches,
}

/// State in full, with the fingerprint of its limit.
type Boxed = (u64, Box<Unpacked>);

impl Shared {
    #[inline(always)]
    pub(super) fn has_bans(&self) -> bool {
        self.bans > 0 || self.has_evicted_bans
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

    /// The state of a boxed entry. Whoever changes a log or a ban [summarizes](Entry::summarize) it afterwards.
    #[inline(always)]
    pub(super) fn unpacked_mut(&mut self, entry: &Entry) -> &mut Unpacked {
        &mut self.boxes[entry.place()].1
    }

    #[inline(always)]
    fn boxed(&self, entry: &Entry) -> Option<&Boxed> {
        entry.is_boxed().then(|| &self.boxes[entry.place()])
    }

    fn fold(&mut self, evicted: &Unpacked, hash: u64, room: &Room) {
        self.has_evicted_bans |= matches!(evicted.body, Body::Bans(_));
        self.sketches.fold(evicted, hash, room);
    }
}

impl Entry {
    #[inline(always)]
    pub(super) fn is_boxed(&self) -> bool {
        self.head & BOXED != 0
    }

    /// The time and the word, if it is packed, has no open receipt and was last changed by `now`.
    #[inline(always)]
    pub(super) fn packed_by(&self, now: Micros) -> Option<(Micros, u64)> {
        (self.head & BOXED | self.word & OPEN == 0 && self.head >> NUMBER_BITS <= now)
            .then_some((self.head >> NUMBER_BITS, self.word))
    }

    /// All but its key.
    #[inline(always)]
    pub(super) fn state(&self) -> [u64; 2] {
        [self.head, self.word]
    }

    /// Takes a packed entry back to an earlier [`state`](Self::state).
    #[inline]
    pub(super) fn restore(&mut self, [head, word]: [u64; 2]) {
        (self.head, self.word) = (head, word);
    }

    /// Gives a packed entry a new time and word, and notes a [`sole_receipt`], unless the time is too late.
    #[inline(always)]
    pub(super) fn repack(&mut self, at: Micros, word: u64, receipt: Receipt) -> Option<()> {
        let state = [at << NUMBER_BITS | u64::from(self.number()), word | receipt.epoch & OPEN];
        (at < END_OF_TIME).then(|| self.restore(state))
    }

    /// Notes that nothing will be given back with the [`sole_receipt`] of that time.
    #[inline(always)]
    pub(super) fn close_receipt(&mut self, at: Micros) {
        if !self.is_boxed() && self.at() == at {
            self.word &= !OPEN;
        }
    }

    /// Notes in a boxed entry how long its log stays full or its key banned, so that denials need not read the box.
    #[inline(always)]
    pub(super) fn summarize(&mut self, unpacked: &Unpacked, now: Micros) {
        let (at, denies_for) = match &unpacked.body {
            Body::Tally(Tally { quota, usage: Usage::Log(log), .. }) => (log.at, log.full_for(quota)),
            Body::Bans(bans) => {
                let at = bans.earned.at.max(bans.blocked.at);
                (at, Some(bans.left(at)))
            }
            Body::Tally(_) => return,
        };
        let is_exact = unpacked.approximate_until <= now && at < END_OF_TIME;
        let denies_for = denies_for.filter(|time| is_exact && *time <= u64::MAX >> PLACE_BITS);
        self.head = BOXED | at << NUMBER_BITS;
        self.word = denies_for.unwrap_or(0) << PLACE_BITS | self.place() as u64;
    }

    /// When a boxed entry is known to deny: from its last change, until its log has room or its ban ends.
    #[inline(always)]
    pub(super) fn denies_during(&self) -> Option<Range<Micros>> {
        self.is_boxed().then(|| self.at()..self.at() + (self.word >> PLACE_BITS))
    }

    #[inline(always)]
    fn at(&self) -> Micros {
        (self.head & !BOXED) >> NUMBER_BITS
    }

    #[inline(always)]
    fn number(&self) -> u16 {
        self.head as u16 & ((1 << NUMBER_BITS) - 1)
    }

    #[inline(always)]
    fn place(&self) -> usize {
        self.word as usize & ((1 << PLACE_BITS) - 1)
    }

    /// Calls `read` with all that it holds.
    #[inline(always)]
    fn view<R>(&self, shared: &Shared, read: impl Fn(&Unpacked) -> R) -> R {
        match shared.boxed(self) {
            Some((_, unpacked)) => read(unpacked),
            None => read(&self.unpack(shared)),
        }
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
    fn lift(self, shared: &mut Shared) -> Lifted {
        if self.is_boxed() {
            let (_, unpacked) = shared.boxes.remove(self.place());
            shared.bans -= u32::from(matches!(unpacked.body, Body::Bans(_)));
            return Lifted::Boxed(unpacked);
        }
        let unpacked = self.unpack(shared);
        shared.labels.release(self.number());
        Lifted::Inline(unpacked)
    }
}

impl table::Entry for Entry {
    type Shared = Shared;

    const RESERVE: usize = 3;

    #[inline(always)]
    fn key(&self, shared: &Shared) -> [u64; 2] {
        let fingerprint = shared.boxed(self).map_or_else(|| shared.label(self).fingerprint, |boxed| boxed.0);
        [self.key[0], self.key[1].wrapping_sub(fingerprint)]
    }

    #[inline]
    fn rule(&self, shared: &Shared) -> RuleId {
        shared.boxed(self).map_or_else(|| shared.label(self).rule, |(_, unpacked)| unpacked.rule)
    }

    #[inline]
    fn heap_bytes(&self, shared: &Shared) -> usize {
        shared.boxed(self).map_or(0, |(_, unpacked)| boxed_bytes(unpacked))
    }

    #[inline]
    fn is_idle(&self, shared: &Shared, now: Micros) -> bool {
        self.view(
            shared,
            #[inline(always)]
            |unpacked| unpacked.is_idle(now),
        )
    }

    #[inline]
    fn eviction_priority(&self, shared: &Shared, now: Micros) -> Option<u64> {
        self.view(
            shared,
            #[inline(always)]
            |unpacked| unpacked.eviction_priority(now),
        )
    }

    #[inline]
    fn can_shrink(&self, shared: &Shared) -> bool {
        shared.boxed(self).is_some_and(|(_, unpacked)| unpacked.can_shrink())
    }

    fn shrink(&mut self, shared: &mut Shared, now: Micros) {
        let unpacked = shared.unpacked_mut(self);
        unpacked.shrink();
        self.summarize(unpacked, now);
    }

    fn remove(self, shared: &mut Shared, evicted_for: Option<(&Room, u64)>) {
        let unpacked = self.lift(shared);
        if let Some((room, hash)) = evicted_for {
            shared.fold(&unpacked, hash, room);
        }
    }

    /// Each box has paid for two places.
    #[inline]
    fn shared_bytes(Shared { labels, boxes, .. }: &Shared) -> usize {
        labels.heap_bytes() + boxes.capacity().saturating_sub(2 * boxes.len()) * size_of::<Boxed>()
    }

    fn sweep_shared(shared: &mut Shared, now: Micros) {
        if shared.boxes.len() < shared.boxes.capacity() / 4 {
            shared.boxes.shrink_to_fit();
        }
        shared.labels.sweep();
        shared.sketches.sweep(now);
        shared.has_evicted_bans &= !shared.sketches.is_empty();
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

    /// Whether the row has an entry for its bans, or a sketch may have them.
    #[inline(always)]
    pub(super) fn may_be_banned(self, shard: &mut Shard) -> bool {
        shard.shared.has_bans() && (shard.shared.has_evicted_bans || self.find_exact(shard, BANS).is_some())
    }

    /// The index of the row's entry of this kind, whatever its count.
    #[inline]
    pub(super) fn find(&self, shard: &Shard, kind: &Kind) -> Option<usize> {
        shard.find(&self.row, self.hash, |entry, shared| entry.view(shared, |it| kind.is(&it.kind())))
    }

    /// What a row with no entry of this kind starts from.
    #[inline]
    pub(super) fn start(&self, shard: &Shard, kind: Kind, now: Micros) -> Unpacked {
        let estimate = shard.shared.sketches.estimate(self.row.rule, &kind, self.hash, now);
        estimate.unwrap_or_else(|| Unpacked::empty(self.row.rule, kind))
    }

    /// Stores state that the row has no entry for. If there is no room it is made smaller, or else goes into a
    /// sketch. Slots and a plug-in's state are kept whatever the budget, so ask for their room first.
    pub(super) fn put(&self, shard: &mut Shard, room: &Room, mut unpacked: Lifted, has_one_receipt: bool) {
        if unpacked.has_expired(room.now) {
            return;
        }
        // Folded into the sketch that it overrules, it would undo a reset.
        let room = &Room { is_urgent: unpacked.kept_until > room.now, ..*room };
        let packed = pack(&unpacked, room.now, has_one_receipt);
        // A log takes no room from other keys of its rule while it can do with less.
        while !shard.make_room(
            room,
            packed.map_or_else(|| boxed_bytes(&unpacked), |_| 0),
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
        let (shared, mut entry) = (&mut shard.shared, Entry { key: self.key(BANS), head: BOXED, word: 0 });
        let mut print = BANS;
        if let Body::Tally(Tally { quota, cost_name, .. }) = unpacked.body {
            print = fingerprint(&quota, cost_name);
            entry.key = self.key(print);
            let label = Label { quota, cost_name, rule: unpacked.rule, fingerprint: print };
            if let Some((at, word)) = packed
                && let Some(number) = shared.labels.acquire(label)
            {
                (entry.head, entry.word) = (at << NUMBER_BITS | u64::from(number), word);
            }
        } else {
            shared.bans += 1;
        }
        if entry.is_boxed() {
            entry.word = shared.boxes.vacant_key() as u64;
            entry.summarize(&unpacked, room.now);
            shared.boxes.insert((print, unpacked.into_box()));
        }
        shard.insert(room, entry);
    }

    #[inline(always)]
    fn key(&self, fingerprint: u64) -> [u64; 2] {
        [self.row.key[0], self.row.key[1].wrapping_add(fingerprint)]
    }
}

/// Takes an entry out of its shard.
pub(super) fn take(shard: &mut Shard, index: usize) -> Lifted {
    shard.take(index).lift(&mut shard.shared)
}

/// A copy of what an entry holds.
pub(super) fn copy(shard: &mut Shard, index: usize) -> Unpacked {
    let (entry, shared) = shard.get(index);
    entry.view(shared, Unpacked::clone)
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

#[inline]
fn boxed_bytes(unpacked: &Unpacked) -> usize {
    unpacked.heap_bytes() + 2 * size_of::<Boxed>()
}
