//! Concurrency limits.

use std::collections::BTreeMap;

use super::{Fit, Standing};
use crate::quota::Quota;
use crate::request::Ticket;
use crate::time::Micros;

/// What one permit holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// How much of the limit it holds.
    pub cost: u64,
    /// When it is free again unless renewed. `Micros::MAX` is never.
    pub expires: Micros,
}

/// What a concurrency limit has used: the slots that permits hold.
#[derive(Clone, Debug, Default)]
pub struct Slots {
    /// The time of the last charge or renewal.
    pub at: Micros,
    slots: BTreeMap<Ticket, Slot>,
    /// The sum of all costs, expired or not.
    total: u64,
    /// No slot expires before this, so until then nobody has to look at them.
    earliest: Micros,
}

impl Slots {
    /// These slots, last changed at `at`.
    pub fn from_slots(at: Micros, slots: impl IntoIterator<Item = (Ticket, Slot)>) -> Self {
        let mut all = Self { at, slots: slots.into_iter().collect(), total: 0, earliest: 0 };
        all.recount();
        all
    }

    /// The slots, by ticket.
    pub fn slots(&self) -> impl ExactSizeIterator<Item = (Ticket, Slot)> {
        self.slots.iter().map(|(ticket, slot)| (*ticket, *slot))
    }

    /// What is held at `now`.
    pub(crate) fn used_at(&self, now: Micros) -> u64 {
        if now < self.earliest {
            return self.total;
        }
        self.slots
            .values()
            .filter(|slot| slot.expires > now)
            .fold(0, |sum, slot| sum.saturating_add(slot.cost))
    }

    /// Whether `cost`, which is within the quota's capacity, fits at `now`.
    pub(crate) fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        if self.used_at(now) <= quota.count() - cost { Fit::Now } else { Fit::Busy }
    }

    /// What is left at `now`.
    pub(crate) fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        Standing { remaining: quota.count().saturating_sub(self.used_at(now)), reset_after: 0 }
    }

    /// Holds `cost` for `ttl`, in place of whatever `ticket` held.
    pub(crate) fn hold(&mut self, now: Micros, ticket: Ticket, cost: u64, ttl: Option<Micros>) {
        self.at = self.at.max(now);
        if self.at >= self.earliest {
            self.slots.retain(|_, slot| slot.expires > self.at);
            self.recount();
        }
        self.release(ticket);
        let expires = ttl.map_or(Micros::MAX, |ttl| self.at.saturating_add(ttl));
        self.slots.insert(ticket, Slot { cost, expires });
        self.total = self.total.saturating_add(cost);
        self.earliest = self.earliest.min(expires);
    }

    /// Holds what `ticket` holds for `ttl` from now. A slot that has expired stays free.
    pub(crate) fn renew(&mut self, now: Micros, ticket: Ticket, ttl: Micros) {
        if let Some(slot) = self.slots.get(&ticket).filter(|slot| slot.expires > now) {
            self.hold(now, ticket, slot.cost, Some(ttl));
        }
    }

    /// Frees what `ticket` holds.
    pub(crate) fn release(&mut self, ticket: Ticket) {
        if let Some(slot) = self.slots.remove(&ticket) {
            self.total = self.total.saturating_sub(slot.cost);
        }
    }

    /// Moves the slots back to `now`, which is before `at`.
    pub(crate) fn rewind(&mut self, now: Micros) {
        for slot in self.slots.values_mut().filter(|slot| slot.expires != Micros::MAX) {
            slot.expires = slot.expires.saturating_sub(self.at - now);
        }
        self.at = now;
        self.recount();
    }

    /// When the last slot expires.
    pub(crate) fn ends_at(&self) -> Micros {
        self.slots.values().map(|slot| slot.expires).max().unwrap_or(0)
    }

    /// An upper estimate: a tree's nodes have room for 11 entries and are at least half full.
    #[cfg(feature = "stores")]
    pub(crate) fn heap_bytes(&self) -> usize {
        (self.slots.len() / 5 + 1) * 12 * size_of::<(Ticket, Slot)>()
    }

    fn recount(&mut self) {
        self.total = self.slots.values().fold(0, |sum, slot| sum.saturating_add(slot.cost));
        self.earliest = self.slots.values().map(|slot| slot.expires).min().unwrap_or(Micros::MAX);
    }
}
