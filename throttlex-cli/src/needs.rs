//! What a rule needs of a request besides its attributes.

use throttlex::Algorithm;
use throttlex::policy::Rule;

/// What a rule does with permits.
#[derive(Clone, Copy)]
pub struct Needs {
    /// It counts them.
    pub slots: bool,
    /// It learns from how they end.
    pub outcomes: bool,
}

impl Needs {
    pub fn of(rule: &Rule) -> Self {
        let limits = || rule.lists().flat_map(|limits| limits.iter());
        Self {
            slots: limits().any(|limit| limit.algorithm == Algorithm::Concurrent),
            outcomes: rule.terms().breaker.is_some() || limits().any(|limit| limit.adaptive.is_some()),
        }
    }
}
