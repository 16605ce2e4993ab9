//! Keys as an operator knows them.

use throttlex::policy::Rule;
use throttlex::{KeyBytes, Request};

use crate::wording::{excerpt, list};

/// The key of `request` under `rule`, safe to print. A key that is stored as a digest is spelled out.
pub fn key_label(rule: &Rule, key: &KeyBytes, request: &Request<'_>) -> String {
    let Some(per) = rule.per() else { return "(everybody)".into() };
    match key.to_string() {
        _ if *key == KeyBytes::UNIT => format!("(no {per})"),
        digest if digest.starts_with("sha256:") => values(names(&per.to_string()), request),
        label => label,
    }
}

/// The words in a piece of policy text that can be names of attributes.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', ',', '(', ')']).filter(|word| word.starts_with(char::is_alphabetic))
}

/// `name=value` for each of these attributes that `request` has, safe to print.
pub fn values<'a>(names: impl Iterator<Item = &'a str>, request: &Request<'_>) -> String {
    list(names.filter_map(|name| Some(format!("{name}={}", excerpt(&request.get(name)?.to_string())))))
}
