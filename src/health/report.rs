//! What a limiter has learned about the service behind a key.

use throttlex_core::breaker::BreakerState;
use throttlex_core::{KeyBytes, Limit};

/// A key's circuit breaker and adaptive counts under one rule, in this process, at one moment.
///
/// ```
/// use throttlex::{BreakerState, Limiter};
///
/// # futures::executor::block_on(async {
/// let limiter = Limiter::new("100/s adaptive 20..500; breaker 50% of 20")?;
/// limiter.acquire("vendor").await?.succeed();
///
/// let health = limiter.health("vendor");
/// assert_eq!((health.breaker(), health.count()), (Some(BreakerState::Closed), Some(100)));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub(super) key: KeyBytes,
    pub(super) breaker: Option<BreakerState>,
    pub(super) counts: Vec<(Limit, u64)>,
}

impl Health {
    /// The key. Its `Display` shows it, and its `Debug` does not.
    pub fn key(&self) -> &KeyBytes {
        &self.key
    }

    /// The state of the breaker, if the rule has one. It stays open until a probe is acquired.
    pub fn breaker(&self) -> Option<BreakerState> {
        self.breaker
    }

    /// The count in force of the first adaptive limit, if there is one.
    pub fn count(&self) -> Option<u64> {
        self.counts.first().map(|(_, count)| *count)
    }

    /// Each adaptive limit as it was written, with its count in force.
    pub fn counts(&self) -> &[(Limit, u64)] {
        &self.counts
    }
}
