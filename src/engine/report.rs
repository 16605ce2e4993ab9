//! Reading what keys have used: one key, or all of a rule's in small steps.
//!
//! Both rest on peeks, so they work on any store. One that can list its keys needs nothing more.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use futures_lite::future::yield_now;
use throttlex_core::{Charge, Charges, Few, KeyBytes, Limit, Mode, Part, Quota, Ruling, Store, StoreError};

use super::{Backend, Rule};
use crate::usage::{LimitUsage, Usage};

/// How many keys a scan asks about at once. Checks that arrive meanwhile wait behind no more than these.
const STEP: usize = 128;

impl Rule {
    /// Asks the store itself, with no lease, breaker or failover in between.
    pub(super) async fn ask(
        &self,
        key: KeyBytes,
        mode: Mode,
        charges: Few<Charge>,
    ) -> Result<Ruling, StoreError> {
        let parts = Few::from_iter([Part { scope: self.scope, key, ban: None, charges }]);
        let mut verdict = match &self.backend {
            Backend::Memory(store) => store.decide(&Charges { mode, parts, timeout: Duration::ZERO }).await?,
            Backend::Remote(remote, _) => remote.link.ask(mode, parts).await?,
        };
        Ok(verdict.pop().unwrap_or_default())
    }

    pub(crate) async fn usage(&self, key: KeyBytes, limits: &[(Limit, Quota)]) -> Result<Usage, StoreError> {
        let nothing = |(limit, quota): &(Limit, Quota)| Charge {
            cost_name: limit.cost_name(),
            ..Charge::new(quota.widest(), 0)
        };
        Ok(Usage::new(key, limits, &self.ask(key, Mode::Peek, limits.iter().map(nothing).collect()).await?))
    }

    pub(crate) async fn bans(&self) -> Result<Vec<Usage>, StoreError> {
        self.rank(&[], usize::MAX, |usage| usage.banned_for().map_or(0, |ban| ban.as_micros() as u64)).await
    }

    pub(crate) async fn top(&self, limits: &[(Limit, Quota)], most: usize) -> Result<Vec<Usage>, StoreError> {
        self.rank(limits, most, |usage| usage.limits().iter().map(LimitUsage::used).max().unwrap_or(0)).await
    }

    /// The `most` keys with the highest `score` above 0. It never holds many more than those.
    async fn rank(
        &self,
        limits: &[(Limit, Quota)],
        most: usize,
        score: fn(&Usage) -> u64,
    ) -> Result<Vec<Usage>, StoreError> {
        let best = |found: &mut HashMap<KeyBytes, Usage>| {
            let mut best: Vec<_> = found.drain().map(|(_, usage)| usage).collect();
            best.sort_unstable_by(|one, other| {
                (Reverse(score(one)), one.key().as_bytes())
                    .cmp(&(Reverse(score(other)), other.key().as_bytes()))
            });
            best.truncate(most);
            best
        };
        // By key, as a store may list one twice.
        let (mut found, mut least, mut cursor) = (HashMap::new(), 1, None::<String>);
        loop {
            let page = match &self.backend {
                Backend::Memory(store) => store.list(&self.scope, cursor.as_deref()).await?,
                Backend::Remote(remote, _) => remote.link.list(&self.scope, cursor.as_deref()).await?,
            };
            for keys in page.keys.chunks(STEP) {
                for usage in join_all(keys.iter().map(|key| self.usage(*key, limits))).await {
                    match usage {
                        Ok(usage) if score(&usage) >= least => _ = found.insert(*usage.key(), usage),
                        // A key that cannot be read has been reported to the hook, and the others are still of use.
                        Ok(_) | Err(StoreError::BadState(_)) => {}
                        Err(error) => return Err(error),
                    }
                }
                if found.len() / 2 > most {
                    let kept = best(&mut found);
                    least = kept.last().map_or(u64::MAX, score);
                    found.extend(kept.into_iter().map(|usage| (*usage.key(), usage)));
                }
                yield_now().await;
            }
            cursor = page.next;
            if cursor.is_none() {
                return Ok(best(&mut found));
            }
        }
    }
}
