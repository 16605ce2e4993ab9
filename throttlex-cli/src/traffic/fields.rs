//! The fields that a replay wants from each line, and their values on the line at hand.

use super::lines::Cause;
use crate::wording::{NOT_UTF_8, excerpt};

/// The fields that a replay reads for itself. The policies' attributes follow them.
pub const OWN: [&str; 4] = ["time", "duration", "failed", "status"];
pub const TIME: usize = 0;
pub const DURATION: usize = 1;
pub const FAILED: usize = 2;
pub const STATUS: usize = 3;

pub struct Fields(pub Vec<Field>);

pub struct Field {
    /// Its name in the traffic.
    pub source: String,
    /// Empty if it is missing.
    pub value: Vec<u8>,
    /// Whether any line has had a place for it.
    pub exists: bool,
    /// Whether its value comes from the command line, whatever the traffic says.
    pub is_constant: bool,
}

impl Fields {
    /// `renamed` has the source of each name that is not its own.
    pub fn new(attributes: &[String], renamed: &[(String, String)]) -> Self {
        let field = |name: &str| {
            let source =
                renamed.iter().rfind(|(renamed, _)| renamed == name).map_or(name, |(_, source)| source);
            Field { source: source.to_owned(), value: Vec::new(), exists: false, is_constant: false }
        };
        Self(OWN.into_iter().chain(attributes.iter().map(String::as_str)).map(field).collect())
    }

    /// Gives the field at `index` one value for every line.
    pub fn fix(&mut self, index: usize, value: &str) {
        let field = &mut self.0[index];
        (field.value, field.is_constant) = (value.into(), true);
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

    pub fn text(&self, index: usize) -> Result<&str, Cause> {
        let Field { source, value, .. } = &self.0[index];
        str::from_utf8(value).map_err(|_| format!("`{source}` {NOT_UTF_8}"))
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|letter| !letter.is_whitespace() && !matches!(letter, '_' | '-'))
        .flat_map(char::to_lowercase)
}
