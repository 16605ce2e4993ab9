//! What one limiter counts.

use std::sync::Arc;

use throttlex_core::breaker::BreakerState;
use throttlex_core::time::Written;
use throttlex_core::{AnyClock, Clock, Key, KeyBytes, MemoryStore, Name, Period, Reason, StoreError};

use super::catalog::{self, Metric, Series};
use super::handles;
use super::sampler::{self, Stores};
use crate::decision::Decision;
use crate::event::{Event, Hook};

/// Turns a limiter's decisions and events into metrics.
#[derive(Clone)]
pub(crate) struct Observer {
    limiter: &'static str,
    stores: Arc<Stores>,
}

impl Observer {
    pub(crate) fn new(limiter: Name) -> Self {
        let observer = Self { limiter: limiter.as_str(), stores: Arc::default() };
        sampler::watch(observer.limiter, &observer.stores);
        observer
    }

    /// A hook that observes each event, and then passes it to the user's.
    pub(crate) fn before(&self, hook: Option<Hook>) -> Hook {
        let observer = self.clone();
        Arc::new(move |event| {
            observer.event(event);
            hook.iter().for_each(|hook| hook(event));
        })
    }

    /// Counts the store's keys among the limiter's.
    pub(crate) fn watch(&self, store: &MemoryStore) {
        self.stores.lock().push(store.clone());
    }

    pub(crate) fn decision(&self, decision: &Decision, tier: Option<Name>) {
        let rule = decision.rule.map_or("", Name::as_str);
        let outcome = decision.reason.map_or("allowed", Reason::as_str);
        let values = [self.limiter, rule, outcome, tier.map_or("", Name::as_str)];
        handles::count(Series { metric: &catalog::DECISIONS, values }, 1);
        if decision.degraded {
            self.count(&catalog::DEGRADED, rule, "");
        }
    }

    /// Times a call to a store. One that is given up on has no duration.
    pub(crate) async fn store_call<T>(
        &self,
        store: Name,
        clock: &AnyClock,
        call: impl Future<Output = T>,
    ) -> T {
        let began = clock.now();
        let answer = call.await;
        let seconds = clock.now().saturating_sub(began) as f64 / 1e6;
        handles::time(self.series(&catalog::STORE_DURATION, store.as_str(), ""), seconds);
        answer
    }

    fn event(&self, event: &Event<'_>) {
        match *event {
            // Counted as a decision.
            Event::Denied { .. } | Event::Threshold { .. } | Event::UnknownCost { .. } => {}
            Event::ShadowDenied { denied, .. } => {
                self.count(&catalog::SHADOW, denied.rule().unwrap_or(""), denied.reason().as_str());
            }
            Event::MissingAttribute { rule, attribute } => self.count(&catalog::MISSING, rule, attribute),
            Event::StoreError { store, error } => {
                self.count(&catalog::STORE_ERRORS, interned(store), kind(error))
            }
            Event::StoreBreaker { store, node, state } => {
                let metrics = [&catalog::STORE_BREAKER_CHANGES, &catalog::STORE_BREAKERS_OPEN];
                self.breaker(metrics, interned(store), node.to_key_bytes(), state);
            }
            Event::Breaker { rule, key, state } => {
                self.breaker(
                    [&catalog::BREAKER_CHANGES, &catalog::BREAKERS_OPEN],
                    interned(rule),
                    *key,
                    state,
                );
            }
            Event::Adapted { rule, limit, count, .. } => {
                // Counts and bounds can differ from key to key, and would then make a label of the key.
                let unit = limit.cost_name().map_or(String::new(), |unit| format!(" {unit}"));
                let shape = match limit.period {
                    Some(Period::Span(period)) => format!("per {}{unit}", Written(period)),
                    Some(period) => format!("per {period}{unit}"),
                    None => format!("concurrent{unit}"),
                };
                sampler::set(self.series(&catalog::ADAPTIVE_COUNT, interned(rule), interned(&shape)), count);
            }
            Event::Evicted { keys } => handles::count(self.series(&catalog::EVICTIONS, "", ""), keys),
            Event::Reloaded => self.count(&catalog::RELOADS, "ok", ""),
            Event::ReloadFailed { .. } => self.count(&catalog::RELOADS, "failed", ""),
        }
    }

    fn breaker(
        &self,
        [changes, open]: [&'static Metric; 2],
        of: &'static str,
        which: KeyBytes,
        to: BreakerState,
    ) {
        self.count(changes, of, to.as_str());
        sampler::breaker(self.series(open, of, ""), which, to != BreakerState::Closed);
    }

    #[inline]
    fn count(&self, metric: &'static Metric, first: &'static str, second: &'static str) {
        handles::count(self.series(metric, first, second), 1);
    }

    #[inline]
    fn series(&self, metric: &'static Metric, first: &'static str, second: &'static str) -> Series {
        Series { metric, values: [self.limiter, first, second, ""] }
    }
}

/// Takes a lock, so it is for events that do not come with every request.
fn interned(text: &str) -> &'static str {
    Name::new(text).as_str()
}

fn kind(error: &StoreError) -> &'static str {
    match error {
        StoreError::Timeout => "timeout",
        StoreError::BadState(_) => "bad_state",
        StoreError::QueueFull | StoreError::Backlog => "queue_full",
        StoreError::Refused(_) => "refused",
        StoreError::NoRoom => "no_room",
        _ => "failed",
    }
}
