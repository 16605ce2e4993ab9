//! Requests that can be read in more than one way.
//!
//! The layer cannot know whether the application will resolve `..` in a path, or take the first or the last
//! of two headers. Whichever it guessed, a client could show the policy one request and the application
//! another. So it tries every reading, and uses one under which the request is counted for all of them.

use std::borrow::Cow;

use throttlex_core::KeyBytes;
use throttlex_policy::{Evaluator, Flow, Limits, Request};

use super::refusal::Refusal;

/// The most readings that are tried for one request.
const MOST_READINGS: usize = 64;

/// A request whose attributes are being set.
pub(super) struct Readings<'a, 'r> {
    pub(super) request: &'r mut Request<'a>,
    evaluator: &'a Evaluator,
    /// The attributes that have several values, the likeliest first.
    doubts: Vec<(&'a str, Vec<Cow<'a, str>>)>,
    aliases: Vec<(&'a str, Cow<'a, str>)>,
    count: usize,
}

/// What a policy makes of one reading.
struct Treatment {
    flow: Flow,
    charges: Vec<Charge>,
}

#[derive(PartialEq)]
struct Charge {
    rule: usize,
    limits: Limits,
    key: KeyBytes,
    costs: Vec<Option<u64>>,
}

impl<'a, 'r> Readings<'a, 'r> {
    pub(super) fn new(evaluator: &'a Evaluator, request: &'r mut Request<'a>) -> Self {
        Self { request, evaluator, doubts: Vec::new(), aliases: Vec::new(), count: 1 }
    }

    /// Gives an attribute every value that the application may take it to have.
    pub(super) fn offer(
        &mut self,
        name: &'a str,
        values: impl IntoIterator<Item = Cow<'a, str>>,
    ) -> Result<(), Refusal> {
        let mut values = values.into_iter();
        let Some(first) = values.next() else { return Ok(()) };
        let mut distinct = Vec::new();
        for value in values {
            if value != first && !distinct.contains(&value) {
                distinct.push(value);
            }
            if self.count * (distinct.len() + 1) > MOST_READINGS {
                return Err(Refusal::Ambiguous(name.to_owned()));
            }
        }
        if !distinct.is_empty() {
            distinct.insert(0, first.clone());
            self.count *= distinct.len();
            self.doubts.push((name, distinct));
        }
        self.request.set(name, first);
        Ok(())
    }

    /// Gives an attribute a value that many applications treat as the same, such as `GET` for `HEAD`. It is
    /// used where that loses no rule. An ordinary request is never refused on account of it.
    pub(super) fn alias(&mut self, name: &'a str, value: Cow<'a, str>) {
        self.aliases.push((name, value));
    }

    /// Leaves the request as the reading that is to be decided.
    pub(super) fn choose(self) -> Result<(), Refusal> {
        if self.doubts.is_empty() && self.aliases.is_empty() {
            return Ok(());
        }
        let (mut chosen, written) = self.strictest(self.request)?;
        // Some rules apply only under all aliases together, so every subset is tried, the whole first.
        for subset in (1..1_usize << self.aliases.len()).rev() {
            let mut base = self.request.clone();
            let aliases = self.aliases.iter().enumerate().filter(|(index, _)| subset >> index & 1 == 1);
            aliases.for_each(|(_, (name, value))| base.set(*name, value.clone()));
            let (reading, aliased) = self.strictest(&base)?;
            if (written.flow, aliased.flow) == (Flow::Rules, Flow::Rules) && aliased.covers(&written) {
                chosen = reading;
                break;
            }
        }
        *self.request = chosen;
        Ok(())
    }

    /// The first reading of `base` that covers all others.
    fn strictest(&self, base: &Request<'a>) -> Result<(Request<'a>, Treatment), Refusal> {
        let reading = |mut index: usize| {
            let mut request = base.clone();
            for (name, values) in &self.doubts {
                request.set(*name, values[index % values.len()].clone());
                index /= values.len();
            }
            request
        };
        let mut treatments: Vec<_> = (0..self.count).map(|index| self.treat(&reading(index))).collect();
        match treatments.iter().position(|one| treatments.iter().all(|other| one.covers(other))) {
            Some(index) => Ok((reading(index), treatments.swap_remove(index))),
            None => {
                let names: Vec<_> = self.doubts.iter().map(|(name, _)| *name).collect();
                Err(Refusal::Ambiguous(names.join("` or `")))
            }
        }
    }

    fn treat(&self, reading: &Request<'a>) -> Treatment {
        // Two values of a header are two keys, but two spellings of a path or method are one.
        let keyed = reading.clone().with("path", "").with("method", "");
        let mut charges = Vec::new();
        let flow = self.evaluator.evaluate(reading, |found| {
            let names = found.limits.iter().filter_map(|limit| limit.cost_name());
            charges.push(Charge {
                rule: found.rule,
                limits: found.limits.clone(),
                key: self.evaluator.key(found.rule, &keyed),
                costs: names.map(|name| reading.named_cost(name.as_str())).collect(),
            });
        });
        Treatment { flow, charges }
    }
}

impl Treatment {
    /// Whether a request that is treated so escapes nothing that `other` would do to it.
    fn covers(&self, other: &Self) -> bool {
        let refuses = |treatment: &Self| matches!(treatment.flow, Flow::Forbidden | Flow::Invalid);
        // Both lists are in the order of the rules.
        let mut own = self.charges.iter();
        refuses(self) || (!refuses(other) && other.charges.iter().all(|charge| own.any(|own| own == charge)))
    }
}
