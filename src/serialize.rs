//! Decisions as serde sees them. Times are whole microseconds, so that nothing is rounded.

use serde::{Serialize, Serializer};
use throttlex_core::Reason;
use throttlex_core::time::micros;

use crate::decision::{Allowed, Denied};
use crate::status::LimitStatus;

#[derive(Serialize)]
struct DecisionData<'a> {
    allowed: bool,
    rule: Option<&'a str>,
    reason: Option<Reason>,
    remaining: Option<u64>,
    retry_after_us: Option<u64>,
    reset_after_us: u64,
    degraded: bool,
    limits: &'a [LimitStatus],
}

#[derive(Serialize)]
struct Status<'a> {
    rule: &'a str,
    limit: String,
    remaining: u64,
    reset_after_us: u64,
    exceeded: bool,
}

/// As a map of `allowed`, `rule`, `reason`, `remaining`, `retry_after_us`, `reset_after_us`, `degraded` and
/// `limits`. `remaining` is null if nothing limits the request.
impl Serialize for Allowed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let answer = DecisionData {
            allowed: true,
            rule: self.rule(),
            reason: None,
            remaining: (!self.limits().is_empty()).then(|| self.remaining()),
            retry_after_us: None,
            reset_after_us: micros(self.reset_after()),
            degraded: self.degraded(),
            limits: self.limits(),
        };
        answer.serialize(serializer)
    }
}

/// With the same fields as [`Allowed`].
impl Serialize for Denied {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let answer = DecisionData {
            allowed: false,
            rule: self.rule(),
            reason: Some(self.reason()),
            remaining: Some(self.remaining()),
            retry_after_us: self.retry_after().map(micros),
            reset_after_us: micros(self.reset_after()),
            degraded: self.degraded(),
            limits: self.limits(),
        };
        answer.serialize(serializer)
    }
}

/// As a map of `rule`, `limit` (as text), `remaining`, `reset_after_us` and `exceeded`.
impl Serialize for LimitStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let status = Status {
            rule: self.rule(),
            limit: self.limit().to_string(),
            remaining: self.remaining(),
            reset_after_us: micros(self.reset_after()),
            exceeded: self.exceeded(),
        };
        status.serialize(serializer)
    }
}
