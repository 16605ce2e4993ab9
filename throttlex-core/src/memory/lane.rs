//! The shortest way to check one rate limit.

use super::store::MemoryStore;
use crate::algorithm::{Fit, Level, Narrow, Standing};
use crate::key_bytes::KeyBytes;
use crate::quota::Quota;
use crate::request::Scope;
use crate::time::Micros;

/// [`MemoryStore::check`] for one scope and quota, with all that does not depend on the key worked out.
#[derive(Clone)]
pub struct Lane {
    store: MemoryStore,
    scope: Scope,
    quota: Quota,
    /// For a bucket in 64 bits: that, and its number in packed entries.
    narrow: Option<(Narrow, u8)>,
    /// The origin of the store's keyless word, if this lane has the use of it.
    keyless: Option<Micros>,
}

impl Lane {
    /// The store must have been given its clock.
    pub fn new(store: &MemoryStore, scope: Scope, quota: Quota) -> Self {
        let shapes = store.shapes();
        let narrow = Narrow::of(&quota).and_then(|narrow| Some((narrow, shapes.number(&quota)?.get())));
        let keyless = narrow.filter(|_| store.never_steps_back()).and_then(|_| shapes.keyless.claim(quota));
        Self { store: store.clone(), scope, quota, narrow, keyless }
    }

    /// The quota that it checks.
    #[inline(always)]
    pub fn quota(&self) -> &Quota {
        &self.quota
    }

    /// As [`check`](Self::check) for a packed bucket, and small enough to go into the caller's code. `None`
    /// means that nothing was done.
    #[inline(always)]
    pub fn check_bucket(&self, key: &KeyBytes, cost: u64) -> Option<Level> {
        let (narrow, number) =
            self.narrow.as_ref().filter(|_| cost.wrapping_sub(1) < self.quota.capacity())?;
        match self.keyless {
            Some(origin) if key.is_unit() => {
                let (level, now) = self.store.shapes().keyless.check(narrow, origin, cost)?;
                self.store.sweep(now);
                Some(level)
            }
            _ => self
                .store
                .known(self.scope.mask(key), |state, now| state.check_narrow(narrow, *number, now, cost)),
        }
    }

    /// What [`check_bucket`](Self::check_bucket) has decided.
    #[inline(always)]
    pub fn answer(&self, level: Level) -> (Fit, Standing) {
        self.narrow.as_ref().map_or((Fit::Never, Standing::default()), |(narrow, _)| narrow.answer(level))
    }

    /// As [`check`](Self::check) for a known key under a quota that [`check_bucket`](Self::check_bucket) never
    /// takes, such as a window. `None` means that nothing was done.
    #[inline(always)]
    pub fn check_known(&self, key: &KeyBytes, cost: u64) -> Option<(Fit, Standing)> {
        if self.narrow.is_some() || cost.wrapping_sub(1) >= self.quota.capacity() {
            return None;
        }
        let [low, high] = self.scope.mask(key);
        self.check_masked(low, high, cost)
    }

    /// As [`MemoryStore::check`].
    #[inline(always)]
    pub fn check(&self, key: &KeyBytes, cost: u64) -> Option<(Fit, Standing)> {
        let answer = self.store.check(&self.scope, key, &self.quota, cost);
        if key.is_unit() {
            self.lend();
        }
        answer
    }

    /// Too long to go into the caller's code. The key comes word by word, so that it stays in registers.
    #[inline(never)]
    fn check_masked(&self, low: u64, high: u64, cost: u64) -> Option<(Fit, Standing)> {
        self.store.check_known([low, high], &self.quota, cost)
    }

    #[cold]
    fn lend(&self) {
        if let (Some((narrow, number)), Some(origin)) = (&self.narrow, self.keyless) {
            self.store.known(self.scope.mask(&KeyBytes::UNIT), |state, _| {
                state.lend(self.store.shapes(), narrow, *number, origin);
                Some(())
            });
        }
    }
}
