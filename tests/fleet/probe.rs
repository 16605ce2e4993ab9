//! Ways to look at a limiter in a [`World`].

use std::sync::{Arc, Mutex};

use throttlex::{Allowed, Denied, Event, Limiter, PolicyLimiter, PolicyLimiterBuilder, Reason, Request};

use crate::sim::{Wire, World, ms};

/// What a limiter has said about its stores.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Vec<String>>>);

impl Events {
    pub fn hook(&self) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let events = self.clone();
        move |event| match event {
            Event::StoreError { store, error } => events.0.lock().unwrap().push(format!("{store}: {error}")),
            Event::StoreBreaker { store, node, state } => {
                events.0.lock().unwrap().push(format!("{store} {node} {state:?}"));
            }
            _ => {}
        }
    }

    /// The events since this was last called.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// As [`take`](Self::take), but only the changes of breakers.
    pub fn take_changes(&self) -> Vec<String> {
        self.take().into_iter().filter(|event| !event.contains(':')).collect()
    }
}

/// The reason if it is a denial, `remaining` and `degraded`.
pub fn summary(answer: Result<Allowed, Denied>) -> (Option<Reason>, u64, bool) {
    match answer {
        Ok(allowed) => (None, allowed.remaining(), allowed.degraded()),
        Err(denied) => (Some(denied.reason()), denied.remaining(), denied.degraded()),
    }
}

pub fn user(name: &str) -> Request<'_> {
    Request::new().with("user", name)
}

impl World {
    #[track_caller]
    pub fn check(&self, limiter: &Limiter, key: &str) -> (Option<Reason>, u64, bool) {
        summary(self.run(limiter.check(key)))
    }

    /// How many of `requests` in a row are admitted.
    pub fn admitted(&self, limiter: &Limiter, key: &str, requests: usize) -> usize {
        (0..requests).filter(|_| self.run(limiter.check(key)).is_ok()).count()
    }

    /// As [`admitted`](Self::admitted), with a millisecond after each.
    pub fn admitted_steadily(&self, limiter: &Limiter, key: &str, requests: usize) -> usize {
        let one = |_: &usize| (self.admitted(limiter, key, 1) == 1, self.pass(ms(1))).0;
        (0..requests).filter(one).count()
    }

    /// What the store has left of the first of `limits`.
    pub fn left_in_store(&self, limits: &str, key: &str) -> u64 {
        let observer = self.builder(limits, &self.wire()).nodes(1).build().unwrap();
        match self.run(observer.peek(key).cost(0)) {
            Ok(allowed) => allowed.limits()[0].remaining(),
            Err(denied) => denied.limits()[0].remaining(),
        }
    }

    pub fn policy(&self, text: &str, wire: &Wire) -> PolicyLimiterBuilder {
        PolicyLimiter::builder(text.parse().unwrap()).name("fleet").store(wire.clone()).clock(self.clock())
    }
}
