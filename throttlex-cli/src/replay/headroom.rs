//! How close keys come to each limit: exact, in bounded memory however many keys there are.

use std::collections::HashMap;

use ahash::RandomState;
use anyhow::Result;
use throttlex::{KeyBytes, Limit};

use crate::distribution::Distribution;
use crate::player::LimitUse;
use crate::sorter::Sorter;

/// How many peaks are kept in memory before they go to the sorter, to be merged at the end.
const IN_MEMORY: usize = 220_000;

/// How many uses are entered together. In one tight loop their cache misses overlap.
const BATCH: usize = 1_024;

pub struct Headroom {
    in_memory: usize,
    /// For each rule, its limits that have applied to a request, each with its place among `rows`.
    limits: Vec<Vec<(Limit, u32)>>,
    rows: Vec<LimitPeaks>,
    /// By a hash of the row and the key: the row, and the most that the key has used.
    peaks: HashMap<u64, (u32, u64), RandomState>,
    /// The uses that are still to be entered there.
    batch: Vec<(u64, u32, u64)>,
    hasher: RandomState,
    sorter: Sorter,
}

/// One limit of one rule.
pub struct LimitPeaks {
    /// The rule's position in the policy.
    pub rule: usize,
    pub limit: Limit,
    pub capacity: u64,
    /// Keys by the most that they used at once. One that asked for more than there was has one above `capacity`.
    pub peaks: Distribution,
}

impl Headroom {
    pub fn new(rules: usize) -> Self {
        Self {
            in_memory: IN_MEMORY,
            limits: vec![Vec::new(); rules],
            rows: Vec::new(),
            peaks: HashMap::default(),
            batch: Vec::new(),
            hasher: RandomState::new(),
            sorter: Sorter::new(),
        }
    }

    pub fn count(
        &mut self,
        rule: usize,
        key: &KeyBytes,
        LimitUse { limit, capacity, used, .. }: &LimitUse,
    ) -> Result<()> {
        let known = self.limits[rule].iter().find(|(known, _)| known == limit).map(|(_, row)| *row);
        let row = known.unwrap_or_else(|| {
            self.limits[rule].push((*limit, self.rows.len() as u32));
            self.rows.push(LimitPeaks {
                rule,
                limit: *limit,
                capacity: *capacity,
                peaks: Distribution::default(),
            });
            self.rows.len() as u32 - 1
        });
        self.batch.push((self.hasher.hash_one((row, key.as_bytes())), row, used.unwrap_or(capacity + 1)));
        if self.batch.len() >= BATCH.min(self.in_memory) { self.enter_batch() } else { Ok(()) }
    }

    fn enter_batch(&mut self) -> Result<()> {
        for (hash, row, used) in self.batch.drain(..) {
            let (_, peak) = self.peaks.entry(hash).or_insert((row, 0));
            *peak = used.max(*peak);
        }
        if self.peaks.len() >= self.in_memory { self.spill() } else { Ok(()) }
    }

    /// In the order of the rules, and within a rule of first use.
    pub fn finish(mut self) -> Result<Vec<LimitPeaks>> {
        self.enter_batch()?;
        self.spill()?;
        let (mut sorted, mut last) = (self.sorter.finish()?, None);
        while let Some((place, row)) = sorted.pop::<u32>()? {
            if last.replace(place >> 64) != last {
                self.rows[row as usize].peaks.add(!(place as u64));
            }
        }
        self.rows.sort_by_key(|row| row.rule);
        Ok(self.rows)
    }

    /// A key's highest peak sorts first.
    fn spill(&mut self) -> Result<()> {
        let place = |hash: u64, peak: u64| u128::from(hash) << 64 | u128::from(!peak);
        self.peaks.drain().try_for_each(|(hash, (row, peak))| self.sorter.push(place(hash, peak), &row))
    }
}

#[cfg(test)]
mod tests {
    use throttlex::Key;

    use super::*;

    #[test]
    fn a_peak_that_left_memory_is_still_the_peak() {
        for in_memory in [1, 2, IN_MEMORY] {
            let mut headroom = Headroom { in_memory, ..Headroom::new(1) };
            for (key, used) in
                [(1, Some(3)), (2, None), (3, Some(1)), (1, Some(2)), (2, Some(1)), (3, Some(3))]
            {
                let one = LimitUse { applied: 0, limit: Limit::concurrent(5), capacity: 5, used };
                headroom.count(0, &key.to_key_bytes(), &one).unwrap();
            }
            assert_eq!(headroom.finish().unwrap()[0].peaks.iter().collect::<Vec<_>>(), [(3, 2), (6, 1)]);
        }
    }
}
