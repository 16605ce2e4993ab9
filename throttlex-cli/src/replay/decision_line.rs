//! What `--decisions` prints.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use throttlex::{Allowed, Denied};

#[derive(Serialize)]
struct DecisionLine {
    line: u64,
    allowed: bool,
    rule: Option<&'static str>,
    reason: Option<&'static str>,
    remaining: Option<u64>,
    retry_after_us: Option<u64>,
    reset_after_us: Option<u64>,
}

pub fn write(line: u64, answer: &Result<Allowed, Denied>, out: &mut impl Write) -> io::Result<()> {
    let (rule, limits, remaining, reset_after) = match answer {
        Ok(allowed) => (allowed.rule(), allowed.limits(), allowed.remaining(), allowed.reset_after()),
        Err(denied) => (denied.rule(), denied.limits(), denied.remaining(), denied.reset_after()),
    };
    let (denied, limited) = (answer.as_ref().err(), !limits.is_empty());
    let micros = |duration: Duration| duration.as_micros() as u64;
    let decision = DecisionLine {
        line,
        allowed: answer.is_ok(),
        rule,
        reason: denied.map(|denied| denied.reason().as_str()),
        remaining: limited.then_some(remaining),
        retry_after_us: denied.and_then(Denied::retry_after).map(micros),
        reset_after_us: limited.then(|| micros(reset_after)),
    };
    serde_json::to_writer(&mut *out, &decision)?;
    out.write_all(b"\n")
}
