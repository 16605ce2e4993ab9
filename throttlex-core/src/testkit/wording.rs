//! Requests, answers and their differences, in words.

use std::time::Duration;

use crate::algorithm::Fit;
use crate::amendment::{Action, Refund};
use crate::key_bytes::KeyBytes;
use crate::name::Name;
use crate::quota::Quota;
use crate::request::{Charge, Mode, Outcome, Part, Ruling, Scope};
use crate::store::StoreError;
use crate::time::{Micros, SECOND, Written};

pub(super) const UNSHARED: &str = "warning: the stores that `open` gave the ThrottleX test kit share no state, \
    so no calls raced between them, and a swap that does not compare would pass. Make the map or the \
    database once, outside `open`.";

pub(super) const OTHER_CLOCK: &str = "\nIts time does not seem to follow the kit's clock. Pass the clock that \
    `open` is handed to the store, as in `CasStore::new(backend).clock(clock)`.";

/// A request and its verdict have the same lines: one for each part, and under it one for each charge.
pub(super) fn request(mode: Mode, parts: &[Part]) -> String {
    let verb = match mode {
        Mode::Peek => "peek".into(),
        Mode::Denied => "check, denied elsewhere,".into(),
        Mode::Check => "check".into(),
        Mode::Hold { ttl: None, .. } => "hold".into(),
        Mode::Hold { ttl: Some(ttl), .. } => format!("hold for {}", span(ttl)),
    };
    let parts = parts.iter().map(|part| {
        let ban = part.ban.map(|ban| format!(", ban {}", span(ban))).unwrap_or_default();
        format!(
            "{}{ban}{}",
            subject(part.scope, part.key),
            String::from_iter(part.charges.iter().map(charge))
        )
    });
    format!("{verb} {}", parts.collect::<Vec<_>>().join("\nand "))
}

pub(super) fn verdict(verdict: &[Ruling]) -> String {
    let admitted = verdict.iter().all(Ruling::admits);
    let rulings = verdict.iter().map(|ruling| {
        let head = match ruling.banned_for {
            0 if admitted => "admit".into(),
            0 => "deny".into(),
            left => format!("banned for {}", span(left)),
        };
        head + &String::from_iter(ruling.outcomes.iter().map(outcome))
    });
    rulings.collect::<Vec<_>>().join("\n")
}

/// `permit` is the row that made the permit which the action is for.
pub(super) fn amendment(scope: Scope, key: KeyBytes, action: &Action, permit: Option<usize>) -> String {
    let (verb, lines) = match action {
        Action::Add { charges, .. } => ("add to".into(), charges.iter().map(charge).collect()),
        Action::GiveBack(refunds) => ("give back to".into(), refunds.iter().map(refund).collect()),
        Action::Undo { refunds, .. } => ("undo".into(), refunds.iter().map(refund).collect()),
        Action::Release(_) => ("release".into(), String::new()),
        Action::Renew { ttl, .. } => (format!("renew for {}", span(*ttl)), String::new()),
        Action::Block(length) => (format!("block for {}", span(*length)), String::new()),
        Action::Unblock => ("unblock".into(), String::new()),
        Action::Reset => ("reset".into(), String::new()),
    };
    let permit = permit.map(|row| format!(" (#{row})")).unwrap_or_default();
    format!("{verb} {}{permit}{lines}", subject(scope, key))
}

pub(super) fn receipts(count: usize) -> String {
    if count == 0 { "done".into() } else { format!("receipts: {count}") }
}

pub(super) fn error(error: &StoreError) -> String {
    let hint = match error {
        StoreError::QueueFull => {
            "\nFrom a `CasStore`, this means that `swap` kept returning false. Check that it compares with what \
             `load` returns: a row that `load` hides as expired must be absent for `swap` too."
        }
        _ => "",
    };
    format!("The call ended in an error: {error}.{hint}")
}

/// What is wrong with `actual`, if anything. Receipts are the store's own business.
pub(super) fn difference(expected: &[Ruling], actual: &[Ruling]) -> Option<&'static str> {
    let rulings = || expected.iter().zip(actual);
    if expected.len() != actual.len()
        || rulings().any(|(ought, is)| ought.outcomes.len() != is.outcomes.len())
    {
        return Some("The verdict does not have one ruling for each part and one outcome for each charge.");
    }
    let outcomes = || rulings().flat_map(|(ought, is)| ought.outcomes.iter().zip(&is.outcomes));
    let any = |differs: fn(&Outcome, &Outcome) -> bool| outcomes().any(|(ought, is)| differs(ought, is));
    let admitted = (expected.iter().all(Ruling::admits), actual.iter().all(Ruling::admits));
    Some(if admitted == (false, true) {
        "The store admitted a request that it should have denied."
    } else if admitted == (true, false) {
        "The store denied a request that it should have admitted."
    } else if rulings().any(|(ought, is)| ought.banned_for != is.banned_for) {
        "The store has the ban wrong."
    } else if any(|ought, is| ought.taken != is.taken) {
        "The store took another amount than it should have."
    } else if any(|ought, is| ought.standing.remaining > is.standing.remaining) {
        "The store counts more usage than there is: it charged what it should not have, or kept it too long."
    } else if any(|ought, is| ought.standing.remaining < is.standing.remaining) {
        "The store counts less usage than there is: it lost a charge, or forgot it too early."
    } else if any(|ought, is| ought.fit != is.fit) {
        "The store gave the wrong wait."
    } else if any(|ought, is| ought.standing != is.standing) {
        "The store gave the wrong time until nothing is used."
    } else {
        return None;
    })
}

/// Exact to the microsecond.
pub(super) fn span(length: Micros) -> String {
    let duration = Duration::from_micros(length);
    if length.is_multiple_of(SECOND) { Written(duration).to_string() } else { format!("{duration:?}") }
}

fn subject(scope: Scope, key: KeyBytes) -> String {
    let mut shown = key.to_string();
    if !shown.is_ascii() {
        shown = key.as_bytes().escape_ascii().to_string();
    }
    let limiter = scope.limiter().as_str().escape_default();
    format!("{limiter}/{} <{shown}>", scope.rule().as_str().escape_default())
}

fn charge(charge: &Charge) -> String {
    let up_to = if charge.up_to > 0 { format!(" up to {}", charge.up_to) } else { String::new() };
    format!("\n  {}{up_to} of {}", charge.cost, limit(&charge.quota, charge.cost_name))
}

fn refund(refund: &Refund) -> String {
    format!("\n  {} of {} to {}", refund.amount, refund.charged, limit(&refund.quota, refund.cost_name))
}

fn limit(quota: &Quota, cost_name: Option<Name>) -> String {
    format!("{quota:?}{}", cost_name.map(|name| format!(" cost {name}")).unwrap_or_default())
}

fn outcome(outcome: &Outcome) -> String {
    let took = if outcome.taken > 0 { format!("took {}", outcome.taken) } else { "fits".into() };
    let fit = match outcome.fit {
        Fit::Now => took,
        Fit::After(wait) => format!("wait {}", span(wait)),
        Fit::Busy => "busy".into(),
        Fit::Never => "never".into(),
    };
    format!("\n  {fit}, {} left, reset {}", outcome.standing.remaining, span(outcome.standing.reset_after))
}
