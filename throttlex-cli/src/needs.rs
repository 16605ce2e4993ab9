//! What a policy needs to be told of a request.

use std::net::IpAddr;

use throttlex::http::parse_address;
use throttlex::policy::Rule;
use throttlex::{Algorithm, Policy};

use crate::wording::{excerpt, list};

/// The reasons why a rule needs a permit and not just a check.
#[derive(Clone, Copy, Default)]
pub struct PermitNeeds {
    /// It has a concurrency limit.
    pub slots: bool,
    /// It has a breaker or an adaptive limit.
    pub outcomes: bool,
    /// It counts a request by the status of its response.
    pub status: bool,
}

/// All that some policies need of a request.
pub struct PolicyInputs {
    /// Each once: those of the policies, and then those that these are derived from.
    pub attributes: Vec<Attribute>,
    pub needs: PermitNeeds,
    /// Whether the HTTP gate reads the attributes that it supplies.
    pub is_http: bool,
}

pub struct Attribute {
    pub name: String,
    pub is_in_policy: bool,
    /// Whether no request can be decided rightly without knowing it.
    pub is_needed: bool,
    pub is_cost: bool,
    /// Whether it is compared with `<` or `>`.
    pub is_compared: bool,
}

impl PermitNeeds {
    pub fn of(rule: &Rule) -> Self {
        let limits = || rule.lists().flat_map(|limits| limits.iter());
        Self {
            slots: limits().any(|limit| limit.algorithm == Algorithm::Concurrent),
            outcomes: rule.terms().breaker.is_some() || limits().any(|limit| limit.adaptive.is_some()),
            status: rule.counts_by_status(),
        }
    }

    /// Whether it matters how long a request takes.
    pub fn permits(self) -> bool {
        self.slots || self.outcomes || self.status
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            slots: self.slots || other.slots,
            outcomes: self.outcomes || other.outcomes,
            status: self.status || other.status,
        }
    }
}

impl PolicyInputs {
    pub fn of(policies: &[&Policy], is_http: bool) -> Self {
        let rules = || policies.iter().flat_map(|policy| policy.rules());
        let limits = rules().flat_map(Rule::lists).flat_map(|limits| limits.iter());
        let costs: Vec<_> = limits.filter_map(|limit| Some(limit.cost_name()?.as_str())).collect();
        let compared: Vec<_> = policies.iter().flat_map(|policy| policy.compared_attributes()).collect();

        let own = || policies.iter().flat_map(|policy| policy.attributes());
        let sources = own().flat_map(|name| if name == "host" { &["path"] } else { Self::sources_of(name) });
        // A key that lacks its attribute falls back to the client's address.
        let fallback = rules().any(|rule| rule.per().is_some()).then_some(("ip", false, false));
        // In JSON, `query` may be the object that holds `query.NAME`.
        let derived =
            sources.filter(|_| is_http).map(|name| (*name, false, *name != "query")).chain(fallback);
        let mut seen = std::collections::HashSet::new();
        let attributes = (own().map(|name| (name, true, true)).chain(derived))
            .filter(|(name, ..)| seen.insert(*name))
            .map(|(name, is_in_policy, is_needed)| Attribute {
                name: name.to_owned(),
                is_in_policy,
                is_needed,
                is_cost: costs.contains(&name),
                is_compared: compared.contains(&name),
            });
        let needs = rules().map(PermitNeeds::of).fold(PermitNeeds::default(), PermitNeeds::and);
        Self { attributes: attributes.collect(), needs, is_http }
    }

    /// What the HTTP gate reads the attribute `name` from, where that is not given itself.
    pub fn sources_of(name: &str) -> &'static [&'static str] {
        match name {
            "bearer" => &["header.authorization"],
            _ if name.starts_with("query.") => &["path", "query"],
            _ => &[],
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.attributes.iter().map(|attribute| attribute.name.as_str())
    }

    pub fn policy_names(&self) -> impl Iterator<Item = &str> {
        self.attributes.iter().filter(|attribute| attribute.is_in_policy).map(|it| it.name.as_str())
    }

    /// Describes a likely typo in an attribute from the command line or a test.
    pub fn likely_mistake(&self, name: &str, value: &str) -> Option<String> {
        if self.names().all(|known| known != name) {
            let known = list(self.policy_names());
            return Some(format!("the policy reads no attribute `{}` (it reads: {known})", excerpt(name)));
        }
        match value.split_once('/') {
            Some((address, bits)) if address.parse::<IpAddr>().is_ok() && bits.parse::<u8>().is_ok() => {
                Some(format!("{value} is a range, and a request has one address, such as {name}={address}"))
            }
            _ if name == "ip" && self.is_http && !value.is_empty() && parse_address(value).is_none() => {
                Some(format!("`ip` is `{}`, which is no address", excerpt(value)))
            }
            _ => None,
        }
    }
}
