//! What a limiter tells its event hook.

use std::sync::Arc;

use throttlex_core::breaker::BreakerState;
use throttlex_core::{KeyBytes, Limit, StoreError};
use throttlex_policy::Error;

use crate::decision::Denied;

pub(crate) type Hook = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// Something that an operator may want to know of. See [`Builder::on_event`](crate::Builder::on_event).
///
/// `Debug` leaves keys out. A key's `Display` shows it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A caller was denied. A peek raises no event, and a waiter only one, when it gives up.
    Denied {
        /// The key under the rule that decided, if a rule did.
        key: Option<&'a KeyBytes>,
        /// What the caller gets.
        denied: &'a Denied,
    },
    /// A shadow rule would have denied a request that was admitted.
    ShadowDenied {
        /// The key under that rule.
        key: &'a KeyBytes,
        /// What the caller would have got.
        denied: &'a Denied,
    },
    /// A call to a store failed. While the store's breaker is open no decisions are sent, so none fail.
    StoreError {
        /// The store's name, which is `default` unless a policy names another.
        store: &'a str,
        /// The cause.
        error: &'a StoreError,
    },
    /// The circuit breaker in front of a store changed its state.
    StoreBreaker {
        /// The store's name.
        store: &'a str,
        /// Which of its [nodes](crate::store::Place::node). For Redis it is the lowest slot of a cluster's
        /// primary, and otherwise 0.
        node: u32,
        /// The new state.
        state: BreakerState,
    },
    /// The circuit breaker of a rule and key changed its state.
    Breaker {
        /// The rule.
        rule: &'a str,
        /// The key under that rule.
        key: &'a KeyBytes,
        /// The new state.
        state: BreakerState,
    },
    /// The count of an adaptive limit changed for a key. Under pressure that can be many times a second.
    Adapted {
        /// The rule.
        rule: &'a str,
        /// The key under that rule.
        key: &'a KeyBytes,
        /// The limit as it was written.
        limit: &'a Limit,
        /// The count now in force.
        count: u64,
    },
    /// A charge has taken a key to a threshold of its rule's `warn`. Only the process that made that charge
    /// raises the event.
    Threshold {
        /// The rule.
        rule: &'static str,
        /// The key under that rule.
        key: &'a KeyBytes,
        /// The limit, as in [`LimitStatus::limit`](crate::LimitStatus::limit).
        limit: &'a Limit,
        /// The threshold.
        percent: u8,
        /// What the key has used of the limit now.
        used: u64,
    },
    /// State in memory was at its budget, so keys were evicted. What they had used is remembered approximately.
    Evicted {
        /// How many.
        keys: u64,
    },
    /// A request lacks an attribute that a rule is keyed by, so it shares a key with all others that do.
    MissingAttribute {
        /// The rule.
        rule: &'static str,
        /// The attribute.
        attribute: &'static str,
    },
    /// A cost was settled or observed by a name that none of the request's limits has, so nothing changed. It is
    /// raised once for each name.
    UnknownCost {
        /// The name as it was given.
        name: &'a str,
    },
    /// A new policy is in force.
    Reloaded,
    /// A new policy was refused, and the old one stays in force.
    ReloadFailed {
        /// What is wrong with it.
        error: &'a Error,
    },
}
