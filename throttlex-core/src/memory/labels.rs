//! The limits that a shard's packed entries refer to by number.

use ahash::RandomState;
use hashbrown::HashTable;

use super::unpacked::Kind;
use crate::name::Name;
use crate::quota::Quota;
use crate::table::RuleId;

/// How many bits a number has. While all numbers are taken, state under further limits stays unpacked.
pub(super) const NUMBER_BITS: u32 = 11;
/// Limits come from the program and not from strangers, so the hash needs no secret.
const HASHER: RandomState = RandomState::with_seeds(1, 2, 3, 4);

/// One limit of one rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label {
    pub(super) quota: Quota,
    pub(super) cost_name: Option<Name>,
    pub(super) rule: RuleId,
    pub(super) fingerprint: u64,
}

/// A number is free again once no entry uses it.
#[derive(Default)]
pub(super) struct Labels {
    /// By number, each with how many entries use it.
    labels: Box<[(Label, usize)]>,
    numbers: HashTable<u16>,
    free: Vec<u16>,
}

impl Label {
    #[inline]
    pub(super) fn kind(&self) -> Kind {
        Kind::Limit(self.quota, self.cost_name)
    }

    /// The fingerprint leaves out the end of a window.
    fn hash(&self) -> u64 {
        HASHER.hash_one((self.fingerprint, self.rule, self.quota.stored_end().unwrap_or(0)))
    }
}

impl Labels {
    #[inline(always)]
    pub(super) fn get(&self, number: u16) -> &Label {
        &self.labels[usize::from(number)].0
    }

    /// The number of `label` for one more entry, unless there is none to give.
    pub(super) fn acquire(&mut self, label: Label) -> Option<u16> {
        let hash = label.hash();
        if let Some(&number) = self.numbers.find(hash, |number| *self.get(*number) == label) {
            self.labels[usize::from(number)].1 += 1;
            return Some(number);
        }
        // Keys with their own anchors each need a number, and must leave some for other limits.
        if label.quota.has_calendar() && self.numbers.len() >= 1 << (NUMBER_BITS - 1) {
            return None;
        }
        if self.free.is_empty() && self.labels.len() < 1 << NUMBER_BITS {
            let (old, new) = (self.labels.len(), (1 + self.labels.len() * 3 / 2).min(1 << NUMBER_BITS));
            self.labels =
                (0..new).map(|number| self.labels.get(number).copied().unwrap_or((label, 0))).collect();
            self.free.extend((old as u16..new as u16).rev());
        }
        let number = self.free.pop()?;
        self.labels[usize::from(number)] = (label, 1);
        self.numbers.insert_unique(hash, number, |number| self.labels[usize::from(*number)].0.hash());
        Some(number)
    }

    /// One entry fewer uses `number`.
    pub(super) fn release(&mut self, number: u16) {
        let (label, entries) = &mut self.labels[usize::from(number)];
        *entries -= 1;
        if *entries == 0 {
            if let Ok(found) = self.numbers.find_entry(label.hash(), |other| *other == number) {
                found.remove();
            }
            self.free.push(number);
        }
    }

    /// Frees its memory if no entry uses it.
    pub(super) fn sweep(&mut self) {
        if self.numbers.is_empty() {
            *self = Self::default();
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.labels) + self.numbers.allocation_size() + 2 * self.free.capacity()
    }
}
