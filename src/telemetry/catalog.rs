//! Every metric's name, labels and meaning.

use metrics::{Key, Label, Level, Metadata};

pub(super) static METADATA: Metadata<'static> = Metadata::new("throttlex", Level::INFO, None);

pub(super) struct Metric {
    pub(super) name: &'static str,
    /// Those that follow `limiter`, which all have.
    labels: &'static [&'static str],
    pub(super) help: &'static str,
}

/// A metric with a value for `limiter` and for each of its own labels. Unused values are empty.
#[derive(Clone, Copy)]
pub(super) struct Series {
    pub(super) metric: &'static Metric,
    pub(super) values: [&'static str; 4],
}

impl Series {
    pub(super) fn key(&self) -> Key {
        let names = ["limiter"].iter().chain(self.metric.labels);
        // To Prometheus an empty label is the same as none, and most decisions have no tier.
        let labels = names.zip(self.values).filter(|(name, value)| **name != "tier" || !value.is_empty());
        let labels = labels.map(|(name, value)| Label::from_static_parts(name, value));
        Key::from_parts(self.metric.name, labels.collect::<Vec<_>>())
    }
}

macro_rules! catalog {
    ($($id:ident: $name:literal [$($label:ident),*] $help:literal;)*) => {$(
        pub(super) static $id: Metric =
            Metric { name: concat!("throttlex_", $name), labels: &[$(stringify!($label)),*], help: $help };
    )*};
}
catalog! {
    DECISIONS: "decisions_total" [rule, outcome, tier] "Requests allowed, and denied by reason";
    DEGRADED: "degraded_decisions_total" [rule] "Decisions made by `on failure` while a store had failed";
    SHADOW: "shadow_denials_total" [rule, reason] "Admitted requests that a shadow rule would have denied";
    MISSING: "missing_attributes_total" [rule, attribute] "Requests that lacked a part of a rule's key";
    STORE_DURATION: "store_duration_seconds" [store] "How long calls to a store took";
    STORE_ERRORS: "store_errors_total" [store, kind] "Calls to a store that failed";
    STORE_BREAKERS_OPEN: "store_breakers_open" [store] "Nodes of a store whose breaker is open or half open";
    STORE_BREAKER_CHANGES: "store_breaker_changes_total" [store, state] "Changes of a store's breakers";
    BREAKERS_OPEN: "breakers_open" [rule] "Keys of a rule whose breaker is open or half open";
    BREAKER_CHANGES: "breaker_changes_total" [rule, state] "Changes of a rule's breakers";
    ADAPTIVE_COUNT: "adaptive_count" [rule, limit] "The count that an adaptive limit last moved to";
    KEYS: "keys" [] "Keys held in memory";
    MEMORY: "memory_bytes" [] "Bytes that the keys in memory take";
    EVICTIONS: "evictions_total" [] "Keys evicted at the memory budget";
    RELOADS: "reloads_total" [outcome] "Policies put in force, and refused";
}
