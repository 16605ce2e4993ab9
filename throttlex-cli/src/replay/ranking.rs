//! Which keys were denied, and which most: exact, in bounded memory however many keys there are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use ahash::RandomState;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use throttlex::KeyBytes;

use crate::sorter::{SortKeyHasher, Sorter};

/// How many keys are counted in memory before their counts go to the sorter, to be added up at the end.
/// It is small so that the table fits in the processor's cache. That suffices, as few keys are denied at one time.
const IN_MEMORY: usize = 7_000;

pub struct DenialCounts {
    in_memory: usize,
    /// By the place of the rule and key in the sorter.
    keys: HashMap<u128, Denials, RandomState>,
    sorter: Sorter,
    hasher: SortKeyHasher,
}

/// The denials of one key under one rule.
#[derive(Serialize, Deserialize)]
pub struct Denials {
    pub rule: usize,
    pub key: String,
    pub count: u64,
    /// The earliest line among them.
    pub line: u64,
}

#[derive(Default)]
pub struct Ranking {
    /// The keys denied most. Ties go to the earlier line.
    pub top: Vec<Denials>,
    /// How many keys each rule denied.
    pub keys: BTreeMap<usize, u64>,
}

impl DenialCounts {
    pub fn new() -> Self {
        Self {
            in_memory: IN_MEMORY,
            keys: HashMap::default(),
            sorter: Sorter::new(),
            hasher: SortKeyHasher::new(),
        }
    }

    pub fn count(
        &mut self,
        rule: usize,
        key: KeyBytes,
        line: u64,
        label: impl FnOnce() -> String,
    ) -> Result<()> {
        let denials = self.keys.entry(self.hasher.place((rule, key.as_bytes()))).or_insert_with(|| Denials {
            rule,
            key: label(),
            count: 0,
            line,
        });
        (denials.count, denials.line) = (denials.count + 1, denials.line.min(line));
        if self.keys.len() >= self.in_memory { self.spill() } else { Ok(()) }
    }

    pub fn rank(mut self, places: usize) -> Result<Ranking> {
        self.spill()?;
        let (mut sorted, mut ranking) = (self.sorter.finish()?, Ranking::default());
        let mut last = None;
        while let Some((id, denials)) = sorted.pop::<Denials>()? {
            match ranking.top.last_mut().filter(|_| last == Some(id)) {
                Some(same) => {
                    (same.count, same.line) = (same.count + denials.count, same.line.min(denials.line))
                }
                None => {
                    if ranking.top.len() / 2 > places {
                        ranking.keep(places);
                    }
                    *ranking.keys.entry(denials.rule).or_default() += 1;
                    ranking.top.push(denials);
                    last = Some(id);
                }
            }
        }
        ranking.keep(places);
        Ok(ranking)
    }

    fn spill(&mut self) -> Result<()> {
        self.keys.drain().try_for_each(|(place, denials)| self.sorter.push(place, &denials))
    }
}

impl Ranking {
    pub fn all_keys(&self) -> u64 {
        self.keys.values().sum()
    }

    fn keep(&mut self, places: usize) {
        self.top.sort_unstable_by_key(|denials| (Reverse(denials.count), denials.line, denials.rule));
        self.top.truncate(places);
    }
}

#[cfg(test)]
mod tests {
    use throttlex::Key;

    use super::*;

    #[test]
    fn counts_that_left_memory_still_add_up() {
        for in_memory in [1, 7, IN_MEMORY] {
            let mut tally = DenialCounts { in_memory, ..DenialCounts::new() };
            let keys = (0..50_u64).flat_map(|round| round..50);
            for (key, line) in keys.zip(1..) {
                tally.count(key as usize % 2, key.to_key_bytes(), line, || key.to_string()).unwrap();
            }
            let Ranking { top, keys } = tally.rank(2).unwrap();
            let top: Vec<_> =
                top.iter().map(|denials| (&*denials.key, denials.count, denials.line)).collect();
            assert_eq!(top, [("49", 50, 50), ("48", 49, 49)]);
            assert_eq!(keys, [(0, 25), (1, 25)].into());
        }
    }
}
