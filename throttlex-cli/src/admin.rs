//! `throttlex block`, `unblock` and `reset`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_lite::future::block_on;
use throttlex::{Policy, Request, StoreError, Usage};

use crate::args::Target;
use crate::key_label::key_label;
use crate::live::{Access, Live};
use crate::wording::{list, span};

pub enum Order {
    Block(Duration),
    Unblock,
    Reset,
}

/// Acts only once it is sure of the key: a slip must not hit a key that many share.
pub fn run(target: &Target, order: Order, out: &mut impl Write) -> Result<()> {
    let (policy, name) = (Policy::from_file(&target.file)?, &target.rule);
    let (sent, functions) = (target.facts.sent()?, target.facts.functions()?);
    let evaluator = functions.evaluator(&policy)?;
    let mut request = Request::new();
    sent.read(&evaluator, &mut request)?;
    let position = position(&policy, name)?;
    if let Some(doubt) = target.facts.doubts(&policy).next() {
        bail!(doubt);
    }
    let (rule, key) = (&policy.rules()[position], evaluator.key(position, &request));
    functions.require_answers()?;
    if let Some((missing, per)) = evaluator.missing(position, &request).zip(rule.per()) {
        bail!("rule {name} is keyed per {per}, and `{missing}` is missing");
    }
    ensure!(
        rule.per().is_some() || target.facts.attributes().next().is_none(),
        "rule {name} has no `per`, so everybody shares its one key: give no attributes to act on that"
    );

    let live = Live::connect(&target.deployment, &policy, &functions, Access::Write)?;
    let limits = evaluator.assume(position, &request).limits;
    let before = match live.usage(rule, &request) {
        // A reset is the cure for state that cannot be read.
        Err(error)
            if matches!((&order, error.downcast_ref()), (Order::Reset, Some(StoreError::BadState(_)))) =>
        {
            None
        }
        usage => Some(usage?),
    };
    let handle = live.limiter.rule(name)?;
    match order {
        Order::Block(duration) => block_on(handle.block(&request, duration)),
        Order::Unblock => block_on(handle.unblock(&request)),
        Order::Reset => block_on(handle.reset(&request)),
    }?;
    let outcome = match (order, before.as_ref().and_then(Usage::banned_for)) {
        (Order::Block(wanted), Some(ban)) if ban > wanted => format!("stays banned for {}", span(ban)),
        (Order::Block(wanted), _) => format!("blocked for {}", span(wanted)),
        (Order::Unblock, Some(ban)) => format!("unblocked, with {} to go", span(ban)),
        (Order::Unblock, None) => "was not banned".to_owned(),
        (Order::Reset, _) if before.as_ref().is_some_and(is_unused) => {
            format!("reset; it had used nothing of {limits}")
        }
        (Order::Reset, _) => "reset".to_owned(),
    };
    let shadow = if rule.terms().shadow { " (a shadow rule, which denies nothing)" } else { "" };
    Ok(writeln!(out, "rule {name}{shadow}, key {}: {outcome}", key_label(rule, &key, &request))?)
}

/// Where the rule with this name is in `policy`.
pub fn position(policy: &Policy, name: &str) -> Result<usize> {
    let names = || policy.rules().iter().map(|rule| rule.name());
    (names().position(|rule| rule.as_str() == name))
        .with_context(|| format!("the policy has no rule `{name}` (it has: {})", list(names())))
}

fn is_unused(usage: &Usage) -> bool {
    usage.banned_for().is_none() && usage.limits().iter().all(|limit| limit.used() == 0)
}
