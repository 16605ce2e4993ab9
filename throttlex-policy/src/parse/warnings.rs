//! What is valid but looks unintended.

use std::net::IpAddr;

use ipnet::IpNet;
use throttlex_core::{Algorithm, Limit, Name};

use super::block::Block;
use super::limit::ParsedLimit;
use crate::condition::{Literal, Operand, Predicate, TextTest};
use crate::fault::{Fault, Faults, quoted};
use crate::policy::Statements;
use crate::{Map, Set};

/// A tier replaces the whole list, so one that was meant to raise a rate can drop a daily quota or a
/// concurrency limit by accident. Points out a tier with fewer limits of some kind than the base list.
pub(super) fn dropped_limits<'a>(rule: &Block<'a>, warnings: &mut Faults<'a>) {
    let Some(base) = rule.limits.as_deref().filter(|_| !rule.tiers.is_empty()) else { return };
    let base_kinds = kinds(base);
    for (tier, entries) in rule.tiers.iter().filter(|(_, entries)| !entries.is_empty()) {
        let own_kinds = kinds(entries);
        let is_short = |kind: &LimitKind| own_kinds.get(kind) < base_kinds.get(kind);
        if base_kinds.keys().any(is_short) {
            warnings.push_with(|| {
                let kept: Set<_> =
                    entries.iter().map(|entry| (kind(&entry.limit), entry.limit.period)).collect();
                let dropped = (base.iter().filter(|entry| is_short(&kind(&entry.limit))))
                    .min_by_key(|entry| kept.contains(&(kind(&entry.limit), entry.limit.period)));
                let dropped = quoted(dropped.map_or("", |entry| entry.at));
                Fault::new(tier, format!("the tier {} has no limit like {dropped}", quoted(tier)))
                    .help("a tier replaces the whole list, so repeat each limit that should still apply")
            });
        }
    }
}

/// nginx's `rate=10r/m` spaces requests evenly, and its `burst=5` comes on top of the first request. Points out
/// a limit that was copied from there, and so admits something else here.
pub(super) fn nginx_spellings<'a>(rule: &Block<'a>, warnings: &mut Faults<'a>) {
    let entries = rule.limits.iter().chain(rule.tiers.iter().map(|(_, entries)| entries)).flatten();
    for ParsedLimit { at, limit, .. } in entries.filter(|entry| entry.looks_like_nginx) {
        let (mut same, mut message) = (*limit, String::from("in nginx this spelling "));
        match limit.burst {
            Some(burst) => {
                same.burst = Some(burst + 1);
                message += &format!("admits {} requests at once, and here it admits {burst}", burst + 1);
            }
            None => {
                same.algorithm = Algorithm::Leaky;
                message += &format!("spaces requests evenly, and here it admits {} at once", limit.count);
            }
        }
        let help = format!("for nginx's meaning write `{same}`, and for this one `{limit}`");
        warnings.push(Fault::new(at, message).help(help));
    }
}

/// Points out tiers and store blocks that no rule uses. A declaration is a keyword and a name.
pub(super) fn unused<'a>(
    statements: &Statements,
    declarations: impl Iterator<Item = (&'static str, &'a str)>,
    warnings: &mut Faults<'a>,
) {
    let mut used = Set::default();
    for rule in &statements.rules {
        used.extend(rule.tiers().map(|(tier, _)| ("tier", tier.as_str())));
        used.insert(("store", rule.store().unwrap_or("default")));
    }
    let mut unused: Vec<_> = declarations
        .filter(|declared| matches!(declared.0, "tier" | "store") && !used.contains(declared))
        .collect();
    unused.sort_unstable_by_key(|(_, name)| name.as_ptr());
    for (kind, name) in unused {
        warnings.push_with(|| Fault::new(name, format!("no rule uses the {kind} {}", quoted(name))));
    }
}

/// Points out a test, written `at`, of an HTTP attribute against a spelling that the attribute does not have.
/// Its rule would load, and limit nobody.
pub(super) fn never_in_a_request<'a>(
    at: &'a str,
    operand: &Operand,
    predicate: &Predicate,
    warnings: &mut Faults<'a>,
) {
    let Operand::Attribute(name) = operand else { return };
    let (name, is_pattern) = (name.as_str(), matches!(predicate, Predicate::Text(TextTest::Matches, _)));
    let advice = |text: &str| match name {
        "method" if METHODS.iter().any(|method| method.eq_ignore_ascii_case(text) && *method != text) => {
            Some("HTTP methods are in upper case")
        }
        "host" if text.parse::<IpAddr>().is_ok() => None,
        "host" if text.contains(|letter: char| letter == ':' || letter.is_ascii_uppercase()) => {
            Some("the HTTP layer gives a host in lower case, with no scheme and no port")
        }
        "route" if text.contains("/:") => Some("axum writes a parameter in braces, as in `/users/{id}`"),
        "path" | "route" | "host"
            if !is_pattern && text.len() > 1 && text.replace("{*", "").contains('*') =>
        {
            Some("`*` is a wildcard only after `matches`")
        }
        _ => None,
    };
    let help = match predicate {
        Predicate::Equals(value) => advice(&value.text()),
        Predicate::In(values) => values.iter().find_map(|value| match value {
            Literal::Quoted(text) if text.parse::<IpNet>().is_err() => advice(text),
            _ => None,
        }),
        Predicate::Text(_, text) => advice(text),
        Predicate::Has | Predicate::Compares(..) => None,
    };
    if let Some(help) = help {
        warnings
            .push_with(|| Fault::new(at, format!("a request's `{name}` is not written this way")).help(help));
    }
}

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

/// Whether a limit is a rate, and what it counts.
type LimitKind = (bool, Option<Name>);

fn kind(limit: &Limit) -> LimitKind {
    (limit.period.is_some(), limit.cost_name())
}

fn kinds(entries: &[ParsedLimit<'_>]) -> Map<LimitKind, usize> {
    let mut counts = Map::default();
    entries.iter().for_each(|entry| *counts.entry(kind(&entry.limit)).or_default() += 1);
    counts
}
