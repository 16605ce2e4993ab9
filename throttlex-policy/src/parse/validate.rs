//! Checks of statements against each other.

use throttlex_core::{Algorithm, Name, OnFailure};

use super::block::Block;
use super::combinator::Spanned;
use super::limit::ParsedLimit;
use crate::Set;
use crate::condition::{Condition, Predicate};
use crate::fault::{Fault, Faults, quoted};
use crate::limits::Limits;
use crate::rule::{Rule, StoreSettings};
use crate::terms::{Terms, why_not_leased};

pub(super) fn list<'a>(entries: &[ParsedLimit<'a>], faults: &mut Faults<'a>) -> Limits {
    let limits = Limits::of(entries.iter().map(|entry| (entry.limit, entry.quota)));
    if let Some((first, second)) = limits.repeat() {
        faults.push(
            Fault::new(entries[second].at, limits.describe_repeat(first, second))
                .help("keep the stricter one"),
        );
    }
    limits
}

/// Refuses an `exempt` that a client could earn by sending nothing.
pub(super) fn exemption<'a>(when: &Spanned<'a, Condition>, faults: &mut Faults<'a>) {
    if !when.value.holds(&|test| test.negated) {
        return;
    }
    let mut tested = None;
    when.value.for_each(&mut |test| {
        tested = tested.or((test.predicate != Predicate::Has).then_some(&test.operand))
    });
    let help = match (tested, &when.value) {
        (Some(operand), Condition::Any(_)) => format!("write {}", quoted(&format!("has {operand} and (..)"))),
        (Some(operand), _) => format!("write {}", quoted(&format!("has {operand} and .."))),
        (None, _) => {
            "exempt requests for what they have, or put this condition's opposite in the rules".to_owned()
        }
    };
    faults.push(Fault::new(when.at, "this would exempt a request that has no attributes").help(help));
}

impl<'a> Block<'a> {
    pub(super) fn into_rule(self, name: &'a str, faults: &mut Faults<'a>) -> Rule {
        let terms = self.terms(name, "rule", faults);
        let (mut tiers, mut seen) = (Vec::with_capacity(self.tiers.len()), Set::default());
        for (tier, entries) in &self.tiers {
            if !seen.insert(tier) {
                let message = format!("the rule lists the tier {} twice", quoted(tier));
                faults.push(
                    Fault::new(tier, message).help("put its limits in one list, with commas between them"),
                );
            }
            tiers.push((Name::new(tier), list(entries, faults)));
        }
        Rule {
            name: Name::new(name),
            when: self.when.map(|when| when.value),
            per: self.per.map(|per| per.value).unwrap_or_default(),
            count_when: self.count.map(|count| count.value),
            terms,
            tiers,
            store: self.store.filter(|store| store.value != "default").map(|store| Name::new(store.value)),
        }
    }

    pub(super) fn store_settings(&self, faults: &mut Faults<'a>) -> StoreSettings {
        self.check_nodes(faults);
        StoreSettings {
            timeout: self.timeout.map(|timeout| timeout.value),
            breaker: self.breaker.map(|breaker| breaker.value),
            on_failure: self.on_failure.map(|mode| mode.value),
            nodes: self.nodes.map(|nodes| nodes.value),
        }
    }

    /// The terms of a rule or a limiter. `owner` is blamed if they do nothing.
    pub(super) fn terms(&self, owner: &'a str, what: &str, faults: &mut Faults<'a>) -> Terms {
        let entries = || self.limits.iter().chain(self.tiers.iter().map(|(_, entries)| entries)).flatten();
        if !self.broken && self.limits.is_none() && self.tiers.is_empty() && self.breaker.is_none() {
            let message = format!("the {what} does nothing: it has no limit and no breaker");
            faults.push(Fault::new(owner, message).help("add a limit, such as `limit 10/min`"));
        }
        // An `unlimited` list leaves room for limits that come with the request.
        let may_get_rates = self.limits.as_ref().is_some_and(Vec::is_empty);
        let has_rate = entries().any(|entry| entry.limit.algorithm != Algorithm::Concurrent);
        let has_other = entries().next().is_some() || self.breaker.is_some();
        let lacks_rate = !self.broken && has_other && !has_rate && !may_get_rates;
        if let Some(count) = self.count.as_ref().filter(|_| lacks_rate) {
            faults.push(
                Fault::new(count.at, "only a rate limit counts by status")
                    .help("add a rate such as `10/min`, or remove this"),
            );
        }
        if let Some(ban) = self.ban {
            if self.lease.is_some() {
                let help = "remove one: a leased limit is decided in the process, and a ban in the store";
                faults.push(Fault::new(ban.at, "a rule with `ban` cannot be leased").help(help));
            } else if lacks_rate {
                faults.push(
                    Fault::new(ban.at, "only a rate limit starts a ban")
                        .help("add a rate such as `10/min`, or remove the ban"),
                );
            }
        }
        if let Some(warn) = &self.warn {
            let fills = |entry: &ParsedLimit<'_>| {
                !matches!(entry.limit.algorithm, Algorithm::Concurrent | Algorithm::Leaky)
            };
            if self.lease.is_some() {
                let help = "remove one: a lease takes slices ahead of the requests that spend them";
                faults.push(Fault::new(warn.at, "a rule with `warn` cannot be leased").help(help));
            } else if !self.broken && has_other && !may_get_rates && !entries().any(fills) {
                let help = "add a limit such as `1000/day fixed`, or remove this";
                faults
                    .push(Fault::new(warn.at, "only a window or a token bucket has a threshold").help(help));
            }
        }
        if self.lease.is_some() {
            for (at, cause) in entries().filter_map(|entry| Some((entry.at, why_not_leased(&entry.limit)?))) {
                faults
                    .push(Fault::new(at, cause).help("remove `lease`, or give this limit a rule of its own"));
            }
        }
        self.check_nodes(faults);
        Terms {
            limits: list(self.limits.as_deref().unwrap_or_default(), faults),
            ban: self.ban.map(|ban| ban.value),
            warn: self.warn.as_ref().map(|warn| warn.value.clone()).unwrap_or_default(),
            shadow: self.shadow.is_some(),
            lease: self.lease.map(|lease| lease.value),
            breaker: self.breaker.map(|breaker| breaker.value),
            on_failure: self.on_failure.map(|mode| mode.value),
            nodes: self.nodes.map(|nodes| nodes.value),
        }
    }

    fn check_nodes(&self, faults: &mut Faults<'a>) {
        if let (Some(nodes), Some(mode)) = (self.nodes, self.on_failure)
            && mode.value != OnFailure::Local
        {
            let message = format!("`nodes` has no effect with `on failure {}`", mode.value);
            faults.push(Fault::new(nodes.at, message).help("remove it, or write `on failure local`"));
        }
    }
}
