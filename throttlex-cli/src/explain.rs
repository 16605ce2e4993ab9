//! `throttlex explain`.

use std::io::Write;

use anyhow::Result;
use throttlex::policy::{Finding, Flow, Rule};
use throttlex::{Denied, KeyBytes, Policy, Request};

use crate::args::Explain;
use crate::console::warn;
use crate::key_label::key_label;
use crate::live::Live;
use crate::needs::Needs;
use crate::wording::{list, span};

pub fn run(args: &Explain, out: &mut impl Write) -> Result<()> {
    let policy = Policy::from_file(&args.file)?;
    let (request, functions) = (args.facts.request()?.cost(args.cost), args.facts.functions()?);
    args.facts.doubts(&policy).for_each(warn);
    let explanation = functions.evaluator(&policy)?.explain(&request);
    functions.require_answers()?;
    let live = args.deployment.name.as_ref().map(|_| Live::connect(&args.deployment, &policy, &functions));
    let live = live.transpose()?;
    if explanation.flow != Flow::Rules {
        return Ok(write!(out, "{explanation}")?);
    }

    // Nothing is printed unless Redis has answered everything.
    let (mut text, mut applying) = (Vec::new(), Vec::new());
    for (rule, (name, finding)) in policy.rules().iter().zip(&explanation.rules) {
        writeln!(text, "rule {name} {finding}")?;
        let Finding::Applies { limits, key, .. } = finding else { continue };
        applying.push(rule);
        let label = key_label(rule, key, &request);
        let remarks = [
            (*key != KeyBytes::UNIT && label != key.to_string())
                .then(|| format!("the key stands for {label}")),
            rule.terms().shadow.then(|| "a shadow rule: it reports, and denies nothing".to_owned()),
            rule.terms().ban.map(|ban| format!("going over a rate limit bans the key for {}", span(ban))),
        ];
        remarks.iter().flatten().try_for_each(|remark| writeln!(text, "  {remark}"))?;
        if let Some(live) = &live {
            match live.store(rule) {
                Ok(_) => live.usage(rule, *key, limits)?.write(&mut text)?,
                Err(why) => writeln!(text, "  usage unknown: {why}")?,
            }
        }
    }
    match &live {
        _ if applying.is_empty() => writeln!(text, "no rule applies, so the request is admitted")?,
        Some(live) => writeln!(text, "{}", verdict(live, &request, &applying)?)?,
        None => {}
    }
    Ok(out.write_all(&text)?)
}

fn verdict(live: &Live, request: &Request<'_>, applying: &[&Rule]) -> Result<String> {
    let is_unseen =
        |rule: &Rule| !rule.terms().shadow && (live.store(rule).is_err() || Needs::of(rule).outcomes);
    let unseen: Vec<_> = applying.iter().filter(|rule| is_unseen(rule)).map(|rule| rule.name()).collect();
    let verdict = match live.peek(request)? {
        Ok(_) => "admitted".to_owned(),
        Err(denied) => format!("denied: {}", denial(&denied)),
    };
    let proviso = format!(" (leaving out what Redis does not show of: {})", list(&unseen));
    Ok(format!("a request now would be {verdict}{}", if unseen.is_empty() { "" } else { &proviso }))
}

/// Such as `limited (rule api: 2/min sliding); retry after 58s`, with the wait written as the usage above it is.
fn denial(denied: &Denied) -> String {
    let exceeded = denied.limits().iter().find(|limit| limit.is_deciding() && limit.exceeded());
    let limit = exceeded.map(|status| format!(": {}", status.limit())).unwrap_or_default();
    let rule = denied.rule().map(|rule| format!(" (rule {rule}{limit})")).unwrap_or_default();
    let wait = denied.retry_after().map(|wait| format!("; retry after {}", span(wait))).unwrap_or_default();
    format!("{}{rule}{wait}", denied.reason().as_str())
}
