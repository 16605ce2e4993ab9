//! A compiled test.

use std::cmp::Ordering;

use super::facts::{Facts, Source, Sources};
use super::glob::Glob;
use super::members::Members;
use crate::condition::{Condition, Predicate, Test, TextTest};
use crate::scalar::Scalar;
use crate::value::Value;

pub(super) struct Probe {
    pub(super) source: Source,
    pub(super) check: Check,
    pub(super) negated: bool,
}

pub(super) enum Check {
    Has,
    /// Text that is no number and no address, and so has one spelling.
    Is(Box<str>),
    In(Members),
    Compares(Ordering, bool, Box<Scalar<'static>>),
    StartsWith(Box<str>),
    EndsWith(Box<str>),
    Contains(Box<str>),
    Matches(Glob),
}

impl Condition {
    pub(super) fn compile<'p>(&'p self, sources: &mut Sources<'p>) -> Condition<Probe> {
        self.map(&mut |Test { operand, predicate, negated }| Probe {
            source: sources.of(operand),
            check: Check::new(predicate),
            negated: *negated,
        })
    }
}

impl Condition<Probe> {
    #[inline(always)]
    pub(super) fn holds_for(&self, facts: &Facts<'_>) -> bool {
        match self {
            Self::Test(probe) => probe.holds(facts),
            _ => self.holds(&|probe| probe.holds(facts)),
        }
    }
}

impl Probe {
    /// The commonest tests call nothing, and the others are kept apart so that these save no registers.
    #[inline(always)]
    fn holds(&self, facts: &Facts<'_>) -> bool {
        let Some(value) = facts.get(self.source) else { return self.negated };
        let passes = match (&self.check, value.as_str().map(str::as_bytes)) {
            (Check::Is(text), Some(value)) => same(value, text.as_bytes()),
            (Check::StartsWith(start), Some(value)) => starts_with(value, start),
            (check, _) => check.passes(value),
        };
        passes != self.negated
    }
}

impl Check {
    fn new(predicate: &Predicate) -> Self {
        match predicate {
            Predicate::Has => Self::Has,
            Predicate::Equals(literal) => match Scalar::of(&literal.text()) {
                Scalar::Text(text) => Self::Is(text.into()),
                _ => Self::In(Members::new(std::slice::from_ref(literal))),
            },
            Predicate::In(literals) => Self::In(Members::new(literals)),
            Predicate::Compares(side, or_equal, number) => {
                Self::Compares(*side, *or_equal, Box::new(Scalar::of(&number.text()).into_owned()))
            }
            Predicate::Text(TextTest::StartsWith, text) => Self::StartsWith(text.clone()),
            Predicate::Text(TextTest::EndsWith, text) => Self::EndsWith(text.clone()),
            Predicate::Text(TextTest::Contains, text) => Self::Contains(text.clone()),
            Predicate::Text(TextTest::Matches, pattern) => Self::Matches(Glob::new(pattern)),
        }
    }

    #[inline(never)]
    fn passes(&self, value: &Value<'_>) -> bool {
        match self {
            Self::Has => true,
            Self::Is(text) => value.as_str().is_some_and(|value| same(value.as_bytes(), text.as_bytes())),
            Self::In(members) => members.contains(value),
            Self::Compares(side, or_equal, number) => {
                (value.scalar().and_then(|value| value.compare(number)))
                    .is_some_and(|order| order == *side || *or_equal && order.is_eq())
            }
            Self::StartsWith(start) => value.with_text(|text| starts_with(text.as_bytes(), start)),
            Self::EndsWith(end) => value.with_text(|text| text.ends_with(&**end)),
            Self::Contains(part) => value.with_text(|text| text.contains(&**part)),
            Self::Matches(glob) => value.with_text(|text| glob.matches(text)),
        }
    }
}

#[inline(always)]
fn starts_with(text: &[u8], start: &str) -> bool {
    text.get(..start.len()).is_some_and(|head| same(head, start.as_bytes()))
}

/// The values that are tested for are mostly short, where a call to `memcmp` costs more than its work.
#[inline(always)]
fn same(one: &[u8], other: &[u8]) -> bool {
    match one.len() {
        len if len != other.len() => false,
        2..4 => one.first_chunk::<2>() == other.first_chunk() && one.last() == other.last(),
        4..=8 => one.first_chunk::<4>() == other.first_chunk() && one.last_chunk::<4>() == other.last_chunk(),
        _ => one == other,
    }
}
