//! The fields that a replay wants from each line, and their values on the line at hand.

use anyhow::{Result, ensure};

use super::lines::Cause;
use crate::wording::{NOT_UTF_8, excerpt, list};

/// The fields that a replay reads for itself. The policies' attributes follow them.
const OWN: [&str; 4] = ["time", "duration", "failed", "status"];
pub const TIME: usize = 0;
pub const DURATION: usize = 1;
pub const FAILED: usize = 2;
pub const STATUS: usize = 3;

/// The replay's own fields, at the indices above, and then one for each attribute.
pub struct Fields(pub Vec<Field>);

pub struct Field {
    /// Its name in the policy and on the command line.
    pub name: String,
    /// Its name in the traffic.
    pub source: String,
    /// Whether its value comes from the command line, whatever the traffic says.
    pub is_constant: bool,
    /// Whether any line has had a place for it.
    pub exists: bool,
    /// Whether the traffic must have it, as it must an attribute and a field that was renamed.
    is_required: bool,
    /// Empty if it is missing.
    value: Vec<u8>,
}

impl Fields {
    /// `renamed` has the pairs of `--field`, and `constants` those of `--set`. One that would have no effect is
    /// refused.
    pub fn new(
        attributes: &[String],
        renamed: &[(String, String)],
        constants: &[(String, String)],
    ) -> Result<Self> {
        for (option, pairs) in [("--field", renamed), ("--set", constants)] {
            for (name, _) in pairs {
                ensure!(
                    OWN.contains(&name.as_str()) || attributes.contains(name),
                    "{option} names `{name}`, which the policy does not read (it reads: {})",
                    list(attributes)
                );
                let mentions = renamed.iter().chain(constants).filter(|(other, _)| other == name);
                ensure!(mentions.count() == 1, "`{name}` is given twice, by --set or --field");
            }
        }
        let field = |(index, name): (usize, &str)| {
            let [source, constant] = [renamed, constants]
                .map(|pairs| pairs.iter().find(|(given, _)| given == name).map(|(_, text)| text.as_str()));
            Field {
                name: name.to_owned(),
                source: source.unwrap_or(name).to_owned(),
                is_constant: constant.is_some(),
                exists: false,
                is_required: constant.is_none() && (index >= OWN.len() || source.is_some()),
                value: constant.unwrap_or_default().into(),
            }
        };
        let names = OWN.into_iter().chain(attributes.iter().map(String::as_str));
        let fields: Vec<_> = names.enumerate().map(field).collect();
        ensure!(!fields[TIME].is_constant, "--set cannot give the time, which each request has for itself");
        Ok(Self(fields))
    }

    /// The fields of the policies' attributes.
    pub fn attributes(&self) -> &[Field] {
        &self.0[OWN.len()..]
    }

    /// The fields that the traffic must have, and that no line so far has had a place for.
    pub fn absent(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().filter(|field| field.is_required && !field.exists)
    }

    /// Which of `names` is `wanted`: the one spelled the same, or else the one that differs only in letter case
    /// and word breaks, unless another field is spelled so.
    pub fn find<'a>(
        &self,
        wanted: &str,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Option<usize>, Cause> {
        let only = |matches: &dyn Fn(&str) -> bool| {
            let mut found = names.clone().enumerate().filter(|(_, name)| matches(name));
            match (found.next(), found.next()) {
                (_, Some(_)) => Err(format!("two fields are named `{}`", excerpt(wanted))),
                (first, None) => Ok(first.map(|(index, _)| index)),
            }
        };
        match only(&|name| name == wanted)? {
            None => only(&|name| {
                letters(name).eq(letters(wanted)) && self.0.iter().all(|field| field.source != name)
            }),
            exact => Ok(exact),
        }
    }

    /// `None` means that the line has no place for the field.
    pub fn set(&mut self, index: usize, value: Option<&[u8]>) {
        let field = &mut self.0[index];
        if field.is_constant {
            return;
        }
        field.exists |= value.is_some();
        field.value.clear();
        field.value.extend_from_slice(value.unwrap_or_default());
    }
}

impl Field {
    /// Its value on the line at hand.
    pub fn text(&self) -> Result<&str, Cause> {
        str::from_utf8(&self.value).map_err(|_| format!("`{}` {NOT_UTF_8}", self.source))
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|letter| !letter.is_whitespace() && !matches!(letter, '_' | '-'))
        .flat_map(char::to_lowercase)
}
