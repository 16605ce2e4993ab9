//! `throttlex block`, `unblock` and `reset`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_lite::future::block_on;
use throttlex::{Policy, Request, StoreError, Usage};

use crate::args::Target;
use crate::key_label::key_label;
use crate::live::{Access, LiveLimiter};
use crate::wording::{list, span};

pub enum KeyAction {
    Block(Duration),
    Unblock,
    Reset,
}

/// Refuses a request with a missing or unknown attribute, so that a typo cannot act on a key that many share.
pub fn run(target: &Target, action: KeyAction, out: &mut impl Write) -> Result<()> {
    let (policy, name) = (Policy::from_file(&target.file)?, &target.rule);
    let (sent, functions) = (target.request.sent()?, target.request.functions()?);
    let evaluator = functions.evaluator(&policy)?;
    let mut request = Request::new();
    sent.read(&evaluator, &mut request)?;
    let position = position(&policy, name)?;
    if let Some(likely_mistake) = target.request.likely_mistakes(&policy).next() {
        bail!(likely_mistake);
    }
    let (rule, key) = (&policy.rules()[position], evaluator.key(position, &request));
    functions.require_answers()?;
    if let Some((missing, per)) = evaluator.missing(position, &request).zip(rule.per()) {
        bail!("rule {name} is keyed per {per}, and `{missing}` is missing");
    }
    ensure!(
        rule.per().is_some() || target.request.attributes().next().is_none(),
        "rule {name} has no `per`, so everybody shares its one key: give no attributes to act on that"
    );

    let live = LiveLimiter::connect(&target.deployment, &policy, &functions, Access::Write)?;
    let limits = evaluator.assume(position, &request).limits;
    let before = match live.usage(rule, &request) {
        // State that cannot be read must not stop a reset, which is how to clear it.
        Err(error)
            if matches!(
                (&action, error.downcast_ref()),
                (KeyAction::Reset, Some(StoreError::BadState(_)))
            ) =>
        {
            None
        }
        usage => Some(usage?),
    };
    let handle = live.limiter.rule(name)?;
    match action {
        KeyAction::Block(duration) => block_on(handle.block(&request, duration)),
        KeyAction::Unblock => block_on(handle.unblock(&request)),
        KeyAction::Reset => block_on(handle.reset(&request)),
    }?;
    let outcome = match (action, before.as_ref().and_then(Usage::banned_for)) {
        (KeyAction::Block(wanted), Some(ban)) if ban > wanted => format!("stays banned for {}", span(ban)),
        (KeyAction::Block(wanted), _) => format!("blocked for {}", span(wanted)),
        (KeyAction::Unblock, Some(ban)) => format!("unblocked, with {} to go", span(ban)),
        (KeyAction::Unblock, None) => "was not banned".to_owned(),
        (KeyAction::Reset, _) if before.as_ref().is_some_and(is_unused) => {
            format!("reset; it had used nothing of {limits}")
        }
        (KeyAction::Reset, _) => "reset".to_owned(),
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
