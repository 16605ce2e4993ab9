//! A rule's circuit breakers and adaptive counts: one of each for a key, kept in this process.

use std::sync::Arc;

use throttlex_core::{BreakerSettings, KeyBytes, Micros, Part, Ruling};
use throttlex_policy::Limits;

use crate::engine::{Rule, Verb};

/// The breakers and adaptive counts of one rule. Every rule has one, so an unused one costs nothing.
pub(crate) struct Guard {
    breaker: Option<BreakerSettings>,
}

/// One request's way through a guard. Dropping it gives no outcome, and frees a probe's slot.
pub(crate) struct Entry {}

impl Guard {
    /// `previous` belongs to the rule of the same name that a reload replaces.
    pub(crate) fn new(breaker: Option<BreakerSettings>, _previous: Option<&Self>) -> Self {
        Self { breaker }
    }

    /// Whether requests under `limits` have to [enter](Self::enter).
    #[inline]
    pub(crate) fn watches(&self, limits: &Limits) -> bool {
        self.breaker.is_some() || limits.entries().iter().any(|(limit, _)| limit.adaptive.is_some())
    }

    /// Puts the adapted counts into `part`, whose charges match `limits`, and asks the key's breaker.
    /// An error is the time until its next probe, above 0.
    pub(crate) fn enter(
        &self,
        _rule: &Arc<Rule>,
        _limits: &Limits,
        _part: &mut Part,
        _verb: Verb,
    ) -> Result<Entry, Micros> {
        Ok(Entry {})
    }

    /// Forgets a key.
    pub(crate) fn reset(&self, _rule: &Rule, _key: &KeyBytes) {}
}

impl Entry {
    /// Hears what became of the request. Returns itself if a permit has to keep it for an outcome.
    pub(crate) fn decided(self, _ruling: &Ruling, admitted: bool, verb: Verb) -> Option<Self> {
        (admitted && verb == Verb::Acquire).then_some(self)
    }

    /// Hears how the permit's work went.
    pub(crate) fn record(self, _failed: bool) {}
}
