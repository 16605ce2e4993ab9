//! Narrows many conditions down to the few that may hold for a request.
//!
//! A condition is filed under triggers, of which any request that satisfies it must fire one: a value that
//! an attribute equals, or a prefix that it starts with. A candidate is still evaluated in full, so the
//! index can cost time but never changes an answer.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::facts::{Facts, Source};
use super::probe::{Check, Probe};
use super::trie::Trie;
use crate::Map;
use crate::condition::Condition;
use crate::scalar::Scalar;

/// Fewer conditions than this are quicker to try in turn.
const WORTH_INDEXING: usize = 4;

/// Positions of conditions.
pub(super) type Candidates = SmallVec<[usize; 32]>;

pub(super) struct Index {
    /// The conditions with no triggers, ascending.
    always: Vec<usize>,
    lookups: Vec<Lookup>,
}

/// The triggers on one value.
struct Lookup {
    source: Source,
    /// By the hash of the value.
    equal: Map<u64, SmallVec<[u32; 4]>>,
    prefixes: Option<Trie>,
}

#[derive(PartialEq, Eq, Hash)]
enum Trigger {
    Equal(Source, u64),
    Prefix(Source, Vec<u8>),
}

impl Index {
    /// `None` among the conditions always holds.
    pub(super) fn new<'c>(
        conditions: impl ExactSizeIterator<Item = Option<&'c Condition<Probe>>> + Clone,
    ) -> Self {
        if conditions.len() < WORTH_INDEXING {
            return Self { always: (0..conditions.len()).collect(), lookups: Vec::new() };
        }
        let mut uses: Map<Trigger, u32> = Map::default();
        uses.reserve(conditions.len());
        for condition in conditions.clone().flatten() {
            condition.for_each(&mut |probe| {
                probe
                    .triggers()
                    .into_iter()
                    .flatten()
                    .for_each(|trigger| *uses.entry(trigger).or_default() += 1);
            });
        }

        let mut always = Vec::new();
        let mut filed: Map<Source, (Map<_, SmallVec<_>>, Vec<_>)> = Map::default();
        for (number, condition) in (0..).zip(conditions) {
            let Some(triggers) = condition.and_then(|condition| triggers(condition, true, &uses)) else {
                always.push(number as usize);
                continue;
            };
            for trigger in triggers {
                match trigger {
                    Trigger::Equal(source, hash) => {
                        filed.entry(source).or_default().0.entry(hash).or_default().push(number)
                    }
                    Trigger::Prefix(source, prefix) => {
                        filed.entry(source).or_default().1.push((prefix, number))
                    }
                }
            }
        }
        let lookup = |(source, (equal, prefixes))| Lookup { source, equal, prefixes: Trie::new(prefixes) };
        Self { always, lookups: filed.into_iter().map(lookup).collect() }
    }

    /// The conditions that may hold, ascending. They may be kept in `found`, which is empty.
    #[inline(always)]
    pub(super) fn candidates<'c>(&'c self, facts: &Facts<'_>, found: &'c mut Candidates) -> &'c [usize] {
        if self.lookups.is_empty() { &self.always } else { self.look_up(facts, found) }
    }

    fn look_up<'c>(&self, facts: &Facts<'_>, found: &'c mut Candidates) -> &'c [usize] {
        found.extend_from_slice(&self.always);
        let mut add = |numbers: &[u32]| found.extend(numbers.iter().map(|number| *number as usize));
        for Lookup { source, equal, prefixes } in &self.lookups {
            let Some(value) = facts.get(*source) else { continue };
            if !equal.is_empty()
                && let Some(numbers) = value.scalar().and_then(|value| equal.get(&hash(&value)))
            {
                add(numbers);
            }
            if let Some(prefixes) = prefixes {
                value.with_text(|text| prefixes.search(text.as_bytes(), &mut add));
            }
        }
        if !found.is_sorted_by(|one, next| one < next) {
            found.sort_unstable();
            found.dedup();
        }
        found
    }
}

/// Triggers for `condition`, if it has any. Of tests joined by `and`, the one that fewest others share.
///
/// A function is looked up only if it comes `first`: elsewhere an earlier test may be there to spare the call.
fn triggers(condition: &Condition<Probe>, first: bool, uses: &Map<Trigger, u32>) -> Option<Vec<Trigger>> {
    let of_part = |(position, part)| triggers(part, first && position == 0, uses);
    match condition {
        Condition::All(parts) => (parts.iter().enumerate().filter_map(of_part))
            .min_by_key(|triggers| triggers.iter().map(|trigger| uses[trigger]).max()),
        Condition::Any(parts) => parts.iter().enumerate().try_fold(Vec::new(), |mut all, part| {
            all.extend(of_part(part)?);
            Some(all)
        }),
        Condition::Test(probe) if first || matches!(probe.source, Source::Attribute(..)) => probe.triggers(),
        Condition::Test(_) | Condition::Not(_) => None,
    }
}

impl Probe {
    fn triggers(&self) -> Option<Vec<Trigger>> {
        let equal = |value: &Scalar<'_>| Trigger::Equal(self.source, hash(value));
        match &self.check {
            _ if self.negated => None,
            Check::Is(text) => Some(vec![equal(&Scalar::of(text))]),
            Check::In(members) => Some(members.listed()?.map(|value| equal(&value)).collect()),
            Check::StartsWith(start) => Some(vec![Trigger::Prefix(self.source, start.as_bytes().to_vec())]),
            Check::Matches(glob) => Some(vec![Trigger::Prefix(self.source, glob.prefix())]),
            Check::Has | Check::Compares(..) | Check::EndsWith(_) | Check::Contains(_) => None,
        }
    }
}

#[inline]
fn hash(value: &Scalar<'_>) -> u64 {
    FixedState::default().hash_one(value)
}
