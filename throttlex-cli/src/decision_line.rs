//! A decision as JSON, as `replay --decisions` prints it.

use std::time::Duration;

use serde::Serialize;
use throttlex::{Allowed, Denied};

use crate::player::Rejection;

#[derive(Serialize)]
pub struct DecisionLine {
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    allowed: bool,
    rule: Option<&'static str>,
    reason: Option<&'static str>,
    remaining: Option<u64>,
    retry_after_us: Option<u64>,
    reset_after_us: Option<u64>,
}

impl DecisionLine {
    pub fn new(line: Option<u64>, answer: &Result<Allowed, Rejection>) -> Self {
        let (rule, limits, remaining, reset_after) = match answer {
            Ok(allowed) => (allowed.rule(), allowed.limits(), allowed.remaining(), allowed.reset_after()),
            Err(Rejection::Denied(denied)) => {
                (denied.rule(), denied.limits(), denied.remaining(), denied.reset_after())
            }
            Err(Rejection::Unreadable(_)) => Default::default(),
        };
        let (refusal, limited) = (answer.as_ref().err(), !limits.is_empty());
        let micros = |duration: Duration| duration.as_micros() as u64;
        Self {
            line,
            allowed: answer.is_ok(),
            rule,
            reason: refusal.map(|refusal| refusal.reason().as_str()),
            remaining: limited.then_some(remaining),
            retry_after_us: refusal.and_then(Rejection::denied).and_then(Denied::retry_after).map(micros),
            reset_after_us: limited.then(|| micros(reset_after)),
        }
    }
}
