//! `throttlex bans` and `throttlex top`.

use std::io::Write;

use anyhow::Result;
use serde_json::json;
use throttlex::policy::Rule;
use throttlex::{KeyBytes, Limit, Policy, Usage};

use crate::admin::position;
use crate::args::Listing;
use crate::console::{printable, warn};
use crate::functions::Functions;
use crate::live::{Access, LiveLimiter, usage_json};
use crate::table::{self, Align};
use crate::wording::{list, number, span};

/// Lists the `top` keys of each rule, or else those that are banned.
pub fn run(args: &Listing, top: Option<usize>, out: &mut impl Write) -> Result<()> {
    let policy = Policy::from_file(&args.file)?;
    let rules = match &args.rule {
        Some(name) => std::slice::from_ref(&policy.rules()[position(&policy, name)?]),
        None => policy.rules(),
    };
    let live = LiveLimiter::connect(&args.deployment, &policy, &Functions::default(), Access::Read)?;
    // It is an error if there is nothing to look at.
    if let Some(first) = rules.first().filter(|_| rules.iter().all(|rule| live.store(rule).is_err())) {
        live.store(first)?;
    }
    for rule in rules {
        if let Err(why) = live.store(rule) {
            warn(why);
            continue;
        }
        let keys = live.read(rule, async |rule| match top {
            Some(most) => rule.top(most).await,
            None => rule.bans().await,
        })?;
        if args.json {
            for usage in &keys {
                let mut line = usage_json(usage);
                (line["rule"], line["key"]) = (json!(rule.name().as_str()), json!(label(rule, usage.key())));
                writeln!(out, "{line}")?;
            }
            continue;
        }
        let none = if top.is_some() { ": no key has used anything" } else { ": nobody is banned" };
        writeln!(out, "rule {}{}", rule.name(), if keys.is_empty() { none } else { "" })?;
        let rows: Vec<_> =
            keys.iter().map(|usage| vec![printable(&label(rule, usage.key())), figures(usage)]).collect();
        table::lines(&[Align::Left, Align::Left], rows.iter())
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(())
}

fn label(rule: &Rule, key: &KeyBytes) -> String {
    if rule.per().is_some() { key.to_string() } else { "(everybody)".into() }
}

/// With no counts, as Redis does not know a key's tier.
fn figures(usage: &Usage) -> String {
    let used = usage.limits().iter().filter(|limit| limit.used() > 0).map(|it| {
        let limit: &Limit = it.limit();
        let unit = limit.cost_name().map(|name| format!(" {name}")).unwrap_or_default();
        let period = limit.period.map_or_else(|| " held".into(), |period| format!("/{period}"));
        format!("{}{unit}{period}", number(it.used()))
    });
    list(used.chain(usage.banned_for().map(|ban| format!("banned for {}", span(ban)))))
}
