//! Changes to a key's state in memory that are not decisions.

use super::entry::{self, Address, Entry, Shard};
use super::packed::{Held, sole_receipt};
use super::store::MemoryStore;
use super::unpacked::{Body, Kind, Unpacked};
use crate::algorithm::Meter;
use crate::amendment::{Action, Refund};
use crate::limit::Algorithm;
use crate::limit_check::CompiledCharge;
use crate::record::Record;
use crate::request::{Charge, Few, Receipt};
use crate::table::RowId;
use crate::time::Micros;
use crate::troughs::RecordTroughs;

impl MemoryStore {
    /// Ends charges that were taken under [`Mode::COUNT`](crate::Mode::COUNT): frees their slots, and notes that
    /// nothing will be given back of their rates. Says whether any were slots.
    #[inline]
    pub fn release<'c>(
        &self,
        row: &RowId,
        charges: impl Iterator<Item = (&'c CompiledCharge, &'c Receipt)>,
    ) -> bool {
        let (address, mut frees) = (Address::new(self.table(), *row), false);
        let shard = &mut *self.table().lock(self.table().shard_of(address.hash));
        for (charge, receipt) in charges {
            let is_slots = charge.quota.algorithm() == Algorithm::Concurrent;
            match address.find_exact(shard, charge.fingerprint()) {
                Some((entry, _)) if !is_slots && *receipt == sole_receipt(receipt.at) => {
                    entry.close_receipt(receipt.at)
                }
                _ if !is_slots => {}
                Some((entry, _)) if !entry.is_unpacked() => free_packed(entry, charge, receipt),
                _ => self.free_slots(shard, &{ address }, charge, receipt),
            }
            frees |= is_slots;
        }
        frees
    }

    /// For slots that are unpacked, or whose count has changed since they were taken.
    #[inline(never)]
    fn free_slots(&self, shard: &mut Shard, address: &Address, slots: &Charge, receipt: &Receipt) {
        let Some((entry, shared)) = address.find(shard, &Kind::of(slots)).map(|index| shard.get(index))
        else {
            return;
        };
        if !entry.is_unpacked() {
            free_packed(entry, slots, receipt);
        } else if let Body::Tally(tally) = &mut shared.unpacked_mut(entry).body {
            tally.give_back(&refund(slots, receipt), self.now());
        }
    }

    /// As [`Store::amend`](crate::Store::amend), with no future. Also says how many keys were evicted.
    pub fn amend_row(&self, row: &RowId, action: &Action) -> (Few<Receipt>, u64) {
        let (table, rule) = (self.table(), row.rule);
        let address = Address::new(table, *row);
        let mut shard = table.lock(table.shard_of(address.hash));
        let now = self.now();

        let mut entries: Few<Unpacked> = Few::new();
        while let Some(index) = shard.find(row, address.hash, |_, _| true) {
            entries.push(entry::take(&mut shard, index));
        }
        // What is added to starts from its sketch, and what is cleared needs an entry that overrules its sketch.
        let mut touch = |kind: Kind, kept_until: u64| {
            let index = entries.iter().position(|entry| entry.kind().is(&kind)).unwrap_or_else(|| {
                entries.push(address.start(&shard, kind, now));
                entries.len() - 1
            });
            entries[index].kept_until = entries[index].kept_until.max(kept_until);
        };
        let sketched = || shard.shared.sketches.kinds(rule, address.hash, now);
        match action {
            Action::Add { charges, .. } => charges.iter().for_each(|charge| touch(Kind::of(charge), 0)),
            Action::Block(_) => touch(Kind::Bans, 0),
            Action::Unblock => {
                sketched().filter(|(kind, _)| kind.is(&Kind::Bans)).for_each(|(kind, ends)| touch(kind, ends))
            }
            Action::Reset => sketched().for_each(|(kind, ends)| touch(kind, ends)),
            _ => {}
        }

        let (mut record, mut troughs) = (Record::default(), RecordTroughs::default());
        for entry in &mut entries {
            let empty = Unpacked::empty(rule, entry.kind()).body;
            match std::mem::replace(&mut entry.body, empty) {
                Body::Tally(tally) => {
                    // If this voids its receipts, a charge at this same moment must not get their epoch again.
                    if tally.epoch == sole_receipt(now).epoch {
                        entry.kept_until = entry.kept_until.max(now + 1);
                    }
                    troughs.watch(&tally, std::mem::take(&mut entry.troughs), now);
                    record.tallies.push(tally);
                }
                Body::Bans(bans) => record.bans = Some(Box::new(bans)),
            }
        }
        let receipts = record.amend_with(&mut troughs, action, now);

        let room = self.room(&address, now);
        for mut entry in entries {
            match &mut entry.body {
                Body::Tally(empty) => {
                    let index =
                        record.tallies.iter().position(|tally| tally.counts(&empty.quota, empty.cost_name));
                    index.into_iter().for_each(|index| *empty = record.tallies.swap_remove(index));
                    entry.troughs = troughs.release(empty);
                }
                Body::Bans(empty) => *empty = record.bans.as_deref().copied().unwrap_or_default(),
            }
            address.put(&mut shard, &room, entry, false);
        }
        let evicted = self.count_evictions(&mut shard);
        drop(shard);
        table.sweep(now);
        (receipts, evicted)
    }
}

#[inline(always)]
fn free_packed(entry: &mut Entry, slots: &Charge, receipt: &Receipt) {
    let Some((at, word)) = entry.packed_by(Micros::MAX) else { return };
    let mut held = Held::unpack(word);
    if held.epoch == receipt.epoch {
        held.counter.give_back(&slots.quota, at, &refund(slots, receipt));
        held.pack().and_then(|word| entry.repack(at, word));
    }
}

#[inline(always)]
fn refund(&Charge { quota, cost_name, cost, .. }: &Charge, receipt: &Receipt) -> Refund {
    Refund { quota, cost_name, receipt: *receipt, charged: cost, amount: cost }
}
