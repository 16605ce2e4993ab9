//! The blocks of a policy: rules, and the settings of stores.

use std::fmt;
use std::time::Duration;

use throttlex_core::time::Written;
use throttlex_core::{BreakerSettings, Name, OnFailure};

use crate::condition::{Condition, Joined, Operand};
use crate::limits::Limits;
use crate::terms::{Terms, failure_statements};

/// One `rule` of a [`Policy`](crate::Policy). `Display` prints its block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub(crate) name: Name,
    pub(crate) when: Option<Condition>,
    /// The parts of the key, each with its alternatives.
    pub(crate) per: Vec<Vec<Operand>>,
    pub(crate) count_when: Option<CountWhen>,
    pub(crate) terms: Terms,
    /// In the order in which the tiers are declared.
    pub(crate) tiers: Vec<(Name, Limits)>,
    pub(crate) store: Option<Name>,
}

/// A rule's `count when`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CountWhen {
    pub(crate) when: Condition,
    /// Those for which it holds, ascending.
    pub(crate) statuses: Box<[u16]>,
}

/// What a policy's `store` block says. `None` stands for a statement that it does not have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoreSettings {
    /// How long the store may stay silent before it counts as failed.
    pub timeout: Option<Duration>,
    /// When calls to the store stop being tried.
    pub breaker: Option<BreakerSettings>,
    /// What its rules do while it has failed, unless they say so themselves.
    pub on_failure: Option<OnFailure>,
    /// How many processes share its limits while it has failed.
    pub nodes: Option<u64>,
}

impl Rule {
    /// Its name, which its usage is kept under.
    #[inline]
    pub fn name(&self) -> Name {
        self.name
    }

    /// What it enforces where no tier applies.
    #[inline]
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// The store that it names, or `None` for the default store.
    pub fn store(&self) -> Option<&str> {
        self.store.map(Name::as_str)
    }

    /// Its `when` condition as text, if it has one.
    pub fn condition(&self) -> Option<impl fmt::Display> {
        self.when.as_ref()
    }

    /// The parts of its `when` condition that `and` joins, each as text. A condition with no such `and` is one part.
    pub fn condition_parts(&self) -> impl Iterator<Item = impl fmt::Display> {
        match &self.when {
            Some(Condition::All(parts)) => parts.iter(),
            other => other.as_slice().iter(),
        }
    }

    /// Whether it has a `count when`.
    pub fn counts_by_status(&self) -> bool {
        self.count_when.is_some()
    }

    /// What follows its `count when` as text, if it has one.
    pub fn count_condition(&self) -> Option<impl fmt::Display> {
        Some(&self.count_when.as_ref()?.when)
    }

    /// The statuses with which a request stays charged, ascending, if it has a `count when`.
    pub fn counted_statuses(&self) -> Option<&[u16]> {
        Some(&self.count_when.as_ref()?.statuses)
    }

    /// What follows its `per` as text, if it has one.
    pub fn per(&self) -> Option<impl fmt::Display> {
        (!self.per.is_empty()).then(|| Joined(self.per.iter().map(|part| Joined(part, " or ")), ", "))
    }

    /// Its tiers and their limits, in the order in which they are tried.
    pub fn tiers(&self) -> impl ExactSizeIterator<Item = (Name, &Limits)> + Clone {
        self.tiers.iter().map(|(name, limits)| (*name, limits))
    }

    /// Its base list, then every tier's.
    pub fn lists(&self) -> impl Iterator<Item = &Limits> + Clone {
        std::iter::once(&self.terms.limits).chain(self.tiers().map(|(_, limits)| limits))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let statements = (self.condition().map(|when| format!("when {when}")).into_iter())
            .chain(self.per().map(|per| format!("per {per}")))
            .chain([format!("limit {}", self.terms.limits)])
            .chain(self.tiers().map(|(name, limits)| format!("tier {name}: {limits}")))
            .chain(self.count_condition().map(|when| format!("count when {when}")))
            .chain(self.terms.options())
            .chain(self.store.map(|store| format!("store {store}")));
        write_block(f, "rule", self.name.as_str(), statements)
    }
}

impl StoreSettings {
    pub(crate) fn write(&self, f: &mut fmt::Formatter<'_>, name: &str) -> fmt::Result {
        let timeout = self.timeout.map(|timeout| format!("timeout {}", Written(timeout)));
        let statements =
            timeout.into_iter().chain(failure_statements(self.breaker, self.on_failure, self.nodes));
        write_block(f, "store", name, statements)
    }
}

fn write_block(
    f: &mut fmt::Formatter<'_>,
    kind: &str,
    name: &str,
    mut statements: impl Iterator<Item = String>,
) -> fmt::Result {
    writeln!(f, "{kind} {name} {{")?;
    statements.try_for_each(|statement| writeln!(f, "    {statement}"))?;
    f.write_str("}")
}
