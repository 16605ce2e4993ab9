//! [`MemoryStore`], and its ways to decide.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use smallvec::smallvec;

use super::entry::{Id, State};
use super::lock::SpinLock;
use super::locks::Address;
use super::shapes::Shapes;
use super::shards::{EvictionListener, Shards};
use crate::algorithm::{Fit, Standing};
use crate::amendment::{Action, Amendment};
use crate::clock::{AnyClock, Clock};
use crate::key_bytes::KeyBytes;
use crate::quota::Quota;
use crate::request::{Charge, Charges, Few, Mode, Part, Receipt, Ruling, Scope, Verdict};
use crate::store::{Store, StoreError};
use crate::time::Micros;

/// The in-process store, and the default. Clones share their state.
///
/// It forgets spent state as a by-product of use, and keeps within a byte budget. At the budget it evicts
/// the keys that have used least, and only keys that have used at most half of every limit, are not banned
/// and hold no slots. If there are none, a request that needs more memory is denied with
/// `store_unavailable`.
#[derive(Clone)]
pub struct MemoryStore(Arc<Shards>);

/// How full a [`MemoryStore`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// How many keys it holds, a key counting once for each rule.
    pub keys: usize,
    /// The bytes that they take.
    pub bytes: usize,
    /// How many keys it has evicted since it was made.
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
        Self(Arc::new(Shards::new(bytes)))
    }

    /// Decides by `clock`, unless it has been given one before. A limiter gives its own clock to a store
    /// that has none. The default is the system clock.
    #[must_use]
    pub fn clock(self, clock: impl Clock) -> Self {
        self.0.clock.get_or_init(|| AnyClock::new(clock));
        self
    }

    /// A store with no budget, which forgets spent keys only when a table is full. It is for replays: sweeps are
    /// paced by the clock, so on one that races they would be most of the work.
    #[doc(hidden)]
    pub fn for_replay() -> Self {
        let store = Self::with_budget(usize::MAX / 2);
        store.0.sweep.stop();
        store
    }

    /// How full it is.
    pub fn stats(&self) -> MemoryStats {
        let empty = MemoryStats { evictions: self.0.evictions.load(Relaxed), ..MemoryStats::default() };
        self.0.shards.iter().map(SpinLock::lock).fold(empty, |sum, shard| MemoryStats {
            keys: sum.keys + shard.table.len(),
            bytes: sum.bytes + shard.bytes(),
            ..sum
        })
    }

    /// Tells `listener` of evictions for as long as it lives.
    #[doc(hidden)]
    pub fn listen(&self, listener: Weak<EvictionListener>) {
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    /// The short way to check one rate limit with no cost name. `None` means that nothing was charged, as
    /// the key is banned, the cost is 0 or can never fit, or there is no room.
    #[doc(hidden)]
    #[inline(always)]
    pub fn check(&self, scope: &Scope, key: &KeyBytes, quota: &Quota, cost: u64) -> Option<(Fit, Standing)> {
        if cost.wrapping_sub(1) >= quota.capacity() {
            return None;
        }
        let known = self.check_known(scope.mask(key), quota, cost);
        if known.is_some() {
            return known;
        }
        // Taken apart, so that the answer above is not made to go through memory with this one.
        let (fit, Standing { remaining, reset_after }) = self.check_in_full(scope, key, quota, cost)?;
        Some((fit, Standing { remaining, reset_after }))
    }

    /// As [`check`](Self::check) for a cost from 1 to the capacity, where that takes no more memory.
    #[inline(always)]
    pub(super) fn check_known(&self, id: Id, quota: &Quota, cost: u64) -> Option<(Fit, Standing)> {
        self.known(
            id,
            #[inline(always)]
            |state, now| state.check(self.shapes(), quota, now, cost),
        )
    }

    /// For a new key, or state that has to grow or change.
    #[inline(never)]
    fn check_in_full(
        &self,
        scope: &Scope,
        key: &KeyBytes,
        quota: &Quota,
        cost: u64,
    ) -> Option<(Fit, Standing)> {
        let part =
            Part { scope: *scope, key: *key, ban: None, charges: smallvec![Charge::new(*quota, cost)] };
        let mut verdict = Verdict::new();
        self.decide_here(Mode::Check, &[part], &mut verdict).ok()?;
        let ruling = verdict.first().filter(|ruling| ruling.banned_for == 0)?;
        ruling.outcomes.first().map(|outcome| (outcome.fit, outcome.standing))
    }

    /// Lends a known key's state to `work`, which must not change how much memory it takes.
    #[inline(always)]
    pub(super) fn known<R>(&self, id: Id, work: impl FnOnce(&mut State, Micros) -> Option<R>) -> Option<R> {
        let inner = &*self.0;
        let Address { id, hash, shard } = inner.locate(id);
        // Read here, the clock takes its time while the entry is on its way from memory. A reading that is
        // a little old by the time of the lock finds time standing still.
        let now = inner.now();
        let mut shard = inner.shards[shard].lock();
        let entry = shard.table.find_mut(hash, |entry| entry.id[0] == id[0] && entry.id[1] == id[1])?;
        entry.state.prefetch();
        let answer = work(&mut entry.state, now);
        drop(shard);
        inner.sweep(now);
        answer
    }

    #[inline(always)]
    pub(super) fn shapes(&self) -> &Shapes {
        &self.0.common.shapes
    }

    #[inline(always)]
    pub(super) fn sweep(&self, now: Micros) {
        self.0.sweep(now);
    }

    pub(super) fn never_steps_back(&self) -> bool {
        self.0.clock.get().is_some_and(AnyClock::is_system)
    }

    /// As [`Store::decide`], with no future, and into an empty `verdict`: moving one takes a fifth of the time.
    #[doc(hidden)]
    pub fn decide_here(&self, mode: Mode, parts: &[Part], verdict: &mut Verdict) -> Result<(), StoreError> {
        let inner = &*self.0;
        parts.iter().for_each(|_| verdict.push(Ruling::default()));
        if let ([part], [ruling], false) = (parts, &mut **verdict, mode == Mode::Peek)
            && inner.decide_alone(mode, part, ruling)
        {
            return Ok(());
        }
        let mut addresses: Few<Address> = Few::new();
        parts.iter().for_each(|part| addresses.push(inner.address(&part.scope, &part.key)));
        inner.locked(&addresses, |locks, now| {
            locks.decide(&inner.common, mode, parts, &addresses, now, verdict)
        })
    }

    fn verdict(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        let mut verdict = Verdict::new();
        self.decide_here(charges.mode, &charges.parts, &mut verdict).map(|()| verdict)
    }

    /// As [`Store::amend`], with no future.
    #[doc(hidden)]
    pub fn amend_here(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        let (common, action) = (&self.0.common, &amendment.action);
        let at = self.0.address(&amendment.scope, &amendment.key);
        self.0.locked(&[at], |locks, now| {
            let shard = locks.shard(&at);
            let known = shard.state(at.hash, at.id).is_some();
            // A known key is always charged and blocked: refusing that would let it escape its limit.
            if matches!(action, Action::Add { .. } | Action::Block(_))
                && !shard.has_room(common, usize::from(!known))
                && !shard.make_room(common, 1, now)
                && !known
            {
                return Err(StoreError::NoRoom);
            }
            Ok(shard.update(common, at.hash, at.id, |record| record.amend(action, now)))
        })
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        self.verdict(charges)
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        self.amend_here(amendment)
    }

    fn decide_now(&self, charges: &Charges) -> Option<Result<Verdict, StoreError>> {
        Some(self.verdict(charges))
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
