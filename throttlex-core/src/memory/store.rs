//! [`MemoryStore`], and its side of the [`Store`] contract.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use super::decide::{Outcomes, RuleCheck};
use super::entry::{Address, Entry, Shard};
use crate::algorithm::Fit;
use crate::amendment::Amendment;
use crate::clock::{AnyClock, Clock, SystemClock};
use crate::limit_check::CompiledCharge;
use crate::request::{Charges, Few, Outcome, Part, Receipt, Ruling, Scope, Verdict};
use crate::store::{Page, Store, StoreError};
use crate::table::{Budget, Entry as _, Room, RowId, RuleId, Share, Table};
use crate::time::Micros;

/// The in-process store, and the default. Clones share their state.
///
/// It forgets expired state as a by-product of use, and keeps within a byte budget. At the budget it remembers
/// less precisely, in a way that can only count too much: however many keys there are, none gets more than its
/// limit. The rule that holds most gives way first, so a flood on one rule leaves the others exact.
#[derive(Clone)]
pub struct MemoryStore(Arc<Inner>);

struct Inner {
    table: Table<Entry>,
    clock: OnceLock<AnyClock>,
    evictions: AtomicU64,
}

/// How full a [`MemoryStore`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// How many keys it holds, a key counting once for each rule.
    pub keys: usize,
    /// The bytes that it takes.
    pub bytes: usize,
    /// How many keys it has evicted since it was made, a key counting once for each limit.
    pub evictions: u64,
}

impl MemoryStore {
    /// The default byte budget: 256 MiB.
    pub const DEFAULT_BUDGET: usize = 256 << 20;

    /// A store with the default budget.
    pub fn new() -> Self {
        Self::with_budget(Self::DEFAULT_BUDGET)
    }

    /// A store whose keys take at most `bytes`. It allocates only what it needs.
    pub fn with_budget(bytes: usize) -> Self {
        Self::with_share(Budget::new(bytes).share(1))
    }

    /// A store that divides a budget with other tables.
    pub fn with_share(share: Share) -> Self {
        Self::with_table(Table::new(share))
    }

    /// A store for replaying a log. It has no budget, so it is always exact, and it forgets expired keys only
    /// when it would have to grow: sweeps are paced by the clock, and on one that races they would be most of the work.
    pub fn for_replay() -> Self {
        Self::with_table(Table::unswept())
    }

    /// Decides by `clock`, unless it has been given one before. A limiter gives its own clock to a store
    /// that has none. The default is the system clock.
    #[must_use]
    pub fn clock(self, clock: impl Clock) -> Self {
        self.0.clock.get_or_init(|| AnyClock::new(clock));
        self
    }

    /// Its part of its budget.
    pub fn share(&self) -> &Share {
        self.0.table.share()
    }

    /// How full it is.
    pub fn stats(&self) -> MemoryStats {
        let empty = MemoryStats { evictions: self.0.evictions.load(Relaxed), ..MemoryStats::default() };
        self.0.table.shards().fold(empty, |sum, shard| MemoryStats {
            keys: sum.keys + shard.rows(),
            bytes: sum.bytes + shard.bytes() + shard.shared.sketches.heap_bytes(),
            ..sum
        })
    }

    #[inline(always)]
    pub(super) fn table(&self) -> &Table<Entry> {
        &self.0.table
    }

    #[inline(always)]
    pub(super) fn now(&self) -> Micros {
        match self.0.clock.get() {
            Some(clock) => clock.now(),
            None => system_time(),
        }
    }

    /// The time, once a step of the sweep has been taken if that is due. The caller holds no lock.
    #[inline(always)]
    pub(super) fn now_after_sweep(&self) -> Micros {
        let now = self.now();
        self.table().sweep(now);
        now
    }

    #[inline]
    pub(super) fn room(&self, address: &Address, now: Micros) -> Room {
        self.table().room(&address.row, address.hash, now)
    }

    /// How many keys `shard` has evicted since this was last asked.
    #[inline]
    pub(super) fn count_evictions(&self, shard: &mut Shard) -> u64 {
        let evicted = std::mem::take(&mut shard.evicted);
        if evicted > 0 {
            self.0.evictions.fetch_add(evicted, Relaxed);
        }
        evicted
    }

    fn with_table(table: Table<Entry>) -> Self {
        // Calibrates the clock now rather than in the first check.
        SystemClock.now();
        Self(Arc::new(Inner { table, clock: OnceLock::new(), evictions: AtomicU64::new(0) }))
    }

    fn verdict(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        let compile =
            |part: &Part| part.charges.iter().map(|charge| CompiledCharge::new(*charge, false)).collect();
        let compiled: Few<Few<CompiledCharge>> = charges.parts.iter().map(compile).collect();
        let mut rules: Few<RuleCheck<'_>> = (charges.parts.iter().zip(&compiled))
            .map(|(part, own)| RuleCheck::new(RowId::new(&part.scope, &part.key), own, part.ban.unwrap_or(0)))
            .collect();
        let mut outcomes = Outcomes::new();
        self.decide_outcomes(&charges.mode, &mut rules, &mut outcomes);
        let lacks_room = |(charge, outcome): (&CompiledCharge, &Outcome)| {
            outcome.fit == Fit::Never && charge.cost <= charge.quota.capacity()
        };
        if compiled.iter().flatten().zip(&outcomes).any(lacks_room) {
            return Err(StoreError::NoRoom);
        }
        let mut outcomes = outcomes.into_iter();
        let ruling = |&RuleCheck { banned_for, charges, .. }: &RuleCheck<'_>| Ruling {
            banned_for,
            outcomes: outcomes.by_ref().take(charges.len()).collect(),
        };
        Ok(rules.iter().map(ruling).collect())
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        self.verdict(charges)
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        Ok(self.amend_row(&RowId::new(&amendment.scope, &amendment.key), &amendment.action).0)
    }

    fn decide_now(&self, charges: &Charges) -> Option<Result<Verdict, StoreError>> {
        Some(self.verdict(charges))
    }

    fn has_calendars(&self) -> bool {
        true
    }

    /// A page is a shard. Keys that have been evicted are left out.
    async fn list(&self, scope: &Scope, cursor: Option<&str>) -> Result<Page, StoreError> {
        let (table, rule) = (self.table(), RuleId::new(scope));
        let index =
            cursor.map_or(Some(0), |cursor| cursor.parse().ok()).filter(|index| *index < table.shard_count());
        let index = index.ok_or_else(|| StoreError::failed("the cursor is not one of this store's"))?;
        let shard = table.lock(index);
        let mut rows: Vec<_> = shard
            .entries()
            .filter(|entry| entry.rule(&shard.shared) == rule)
            .map(|entry| entry.key(&shard.shared))
            .collect();
        drop(shard);
        rows.sort_unstable();
        rows.dedup();
        Ok(Page {
            keys: rows.into_iter().filter_map(|row| RowId::unmask(scope, row)).collect(),
            next: (index + 1 < table.shard_count()).then(|| (index + 1).to_string()),
        })
    }

    fn as_memory(&self) -> Option<&MemoryStore> {
        Some(self)
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryStore").field(&self.stats()).finish()
    }
}

/// For a store that no limiter has given a clock.
#[cold]
fn system_time() -> Micros {
    SystemClock.now()
}
