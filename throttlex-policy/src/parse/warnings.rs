//! What is valid but looks unintended.

use throttlex_core::{Limit, Name};

use super::body::Body;
use super::limit::Entry;
use crate::fault::{Fault, Faults, quoted};
use crate::policy::Statements;
use crate::{Map, Set};

/// A tier replaces the whole list, so one that was meant to raise a rate can drop a daily quota or a
/// concurrency limit by accident. Points out a tier with fewer limits of some kind than the base list.
pub(super) fn dropped_limits<'a>(rule: &Body<'a>, warnings: &mut Faults<'a>) {
    let Some(base) = rule.limits.as_deref().filter(|_| !rule.tiers.is_empty()) else { return };
    let base_kinds = kinds(base);
    for (tier, entries) in rule.tiers.iter().filter(|(_, entries)| !entries.is_empty()) {
        let own_kinds = kinds(entries);
        let is_short = |kind: &Kind| own_kinds.get(kind) < base_kinds.get(kind);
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
    let mut unused: Vec<_> =
        declarations.filter(|declared| declared.0 != "rule" && !used.contains(declared)).collect();
    unused.sort_unstable_by_key(|(_, name)| name.as_ptr());
    for (kind, name) in unused {
        warnings.push_with(|| Fault::new(name, format!("no rule uses the {kind} {}", quoted(name))));
    }
}

/// Whether a limit is a rate, and what it counts.
type Kind = (bool, Option<Name>);

fn kind(limit: &Limit) -> Kind {
    (limit.period.is_some(), limit.cost_name())
}

fn kinds(entries: &[Entry<'_>]) -> Map<Kind, usize> {
    let mut counts = Map::default();
    entries.iter().for_each(|entry| *counts.entry(kind(&entry.limit)).or_default() += 1);
    counts
}
