//! The fields that are wanted from each line, where the traffic has them, and their values on the line at hand.

use anyhow::{Result, ensure};

use super::lines::SkipCause;
use super::presets::Preset;
use super::time::TimeUnit;
use crate::args::ReadingArgs;
use crate::needs::PolicyInputs;
use crate::wording::{NOT_UTF_8, excerpt, list};

/// The fields that are read for the command itself. The wanted attributes follow them.
const OWN: [&str; 6] = ["time", "date", "duration", "failed", "status", "header.x-forwarded-for"];
pub const TIME: usize = 0;
pub const DATE: usize = 1;
pub const DURATION: usize = 2;
pub const FAILED: usize = 3;
pub const STATUS: usize = 4;
pub const FORWARDED_FOR: usize = 5;
pub const FIRST_ATTRIBUTE: usize = OWN.len();

/// The command's own fields, at the indices above, and then one for each attribute.
pub struct LineFields(pub Vec<Field>);

pub struct Field {
    /// Its name in the policy and on the command line.
    pub name: String,
    /// Where it may be, the likeliest first. There are none if it is a constant or of no use.
    pub sources: Vec<FieldSource>,
    /// Whether the command line names its source.
    is_named: bool,
    /// Whether a line is unreadable if this value is.
    pub is_needed: bool,
    /// Whether the traffic must have it.
    is_required: bool,
    /// Whether any line has had a place for it.
    pub exists: bool,
    /// Which of the sources the value is from.
    source: usize,
    /// Empty if it is missing.
    value: String,
    /// Whether the value is missing because it is not UTF-8.
    is_garbled: bool,
}

/// A field of the traffic, as in `--field duration=Duration:ns`.
#[derive(Clone)]
pub struct FieldSource {
    pub name: String,
    pub meaning: Option<Meaning>,
}

/// What may follow the name of a source, after a colon.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    TimeUnit(TimeUnit),
    /// For a duration: the field holds the time at which the request ended.
    End,
    /// For an address: the field holds a list, and the last of it is the peer.
    Last,
}

/// Where a format has a field.
#[derive(Clone, Copy, PartialEq)]
pub struct FieldPosition {
    pub column: usize,
    /// Which of the field's sources that is.
    pub source: usize,
}

impl LineFields {
    /// A `--field` or `--set` that would have no effect is refused.
    pub fn new(wanted: &PolicyInputs, reading: &ReadingArgs) -> Result<Self> {
        let ReadingArgs { fields: renamed, constants, .. } = reading;
        for (option, pairs) in [("--field", renamed), ("--set", constants)] {
            for (name, _) in pairs {
                ensure!(
                    OWN.contains(&name.as_str()) || wanted.names().any(|known| known == name),
                    "{option} names `{name}`, which the policy does not read (it reads: {})",
                    list(wanted.policy_names())
                );
                let mentions = renamed.iter().chain(constants).filter(|(other, _)| other == name);
                ensure!(mentions.count() == 1, "`{name}` is given twice, by --set or --field");
            }
        }
        ensure!(
            constants.iter().all(|(name, _)| name != "time"),
            "--set cannot give the time, which each request has for itself"
        );
        let field = |name: &str, is_read: bool, is_needed: bool, is_required: bool| {
            let [source, constant] = [renamed, constants]
                .map(|pairs| pairs.iter().find(|(given, _)| given == name).map(|(_, text)| text.as_str()));
            let is_read = constant.is_none() && (is_read || source.is_some());
            Field {
                name: name.to_owned(),
                sources: Vec::from_iter(is_read.then(|| FieldSource::new(name, source.unwrap_or(name)))),
                is_named: source.is_some(),
                is_needed,
                is_required: is_read && (is_required || source.is_some()),
                exists: constant.is_some(),
                source: 0,
                is_garbled: false,
                value: constant.unwrap_or_default().into(),
            }
        };
        let needs = wanted.needs;
        let needed = [
            true,
            false,
            needs.permits(),
            needs.outcomes,
            needs.outcomes || needs.status,
            reading.trust.is_some(),
        ];
        let own = OWN
            .into_iter()
            .zip(needed)
            .map(|(name, needed)| field(name, needed || name == "date", needed, false));
        let attributes =
            wanted.attributes.iter().map(|it| field(&it.name, true, it.is_needed, it.is_in_policy));
        Ok(Self(own.chain(attributes).collect()))
    }

    /// Also looks for each field where `preset` has it. A source that the command line names comes first.
    pub fn adopt(&mut self, preset: &Preset) {
        for field in &mut self.0 {
            let Some(given) = field.sources.pop() else { continue };
            let pairs = || preset.pairs().map(|(name, source)| (name, FieldSource::new(name, source)));
            let mut sources: Vec<_> =
                pairs().filter(|(name, _)| *name == given.name).map(|(_, it)| it).collect();
            sources.extend(given.name.strip_prefix("header.").map(|header| FieldSource {
                name: format!("{}{header}{}", preset.header.0, preset.header.1),
                meaning: None,
            }));
            sources.iter_mut().for_each(|source| source.meaning = given.meaning.or(source.meaning));
            let known = pairs().find(|(name, source)| *name == field.name && source.name == given.name);
            let meaning = given.meaning.or(known.and_then(|(_, source)| source.meaning));
            sources.insert(if field.is_named { 0 } else { sources.len() }, FieldSource { meaning, ..given });
            field.sources = sources;
        }
    }

    /// The fields of the wanted attributes.
    pub fn attributes(&self) -> &[Field] {
        &self.0[FIRST_ATTRIBUTE..]
    }

    /// The fields that the traffic must have, and that no line so far has had a place for.
    pub fn absent(&self) -> impl Iterator<Item = &Field> {
        let exists = |name: &&str| self.attributes().iter().any(|field| field.name == *name && field.exists);
        let is_derived =
            move |field: &Field| !field.is_named && PolicyInputs::sources_of(&field.name).iter().any(exists);
        self.0.iter().filter(move |field| field.is_required && !field.exists && !is_derived(field))
    }

    /// The [`place`](Self::place) of every field.
    pub fn locate<'a>(
        &self,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Vec<Option<FieldPosition>>, SkipCause> {
        (0..self.0.len()).map(|index| self.place(index, names.clone())).collect()
    }

    /// Which of `names` holds the field at `index`.
    pub fn place<'a>(
        &self,
        index: usize,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Option<FieldPosition>, SkipCause> {
        for (source, FieldSource { name, .. }) in self.0[index].sources.iter().enumerate() {
            match self.find(name, names.clone()) {
                Ok(Some(column)) => return Ok(Some(FieldPosition { column, source })),
                Err(cause) if self.0[index].is_needed => return Err(cause),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Which of `names` is `wanted`: the one spelled the same, or else the one that differs only in letter case
    /// and word breaks, unless another field is spelled so.
    pub fn find<'a>(
        &self,
        wanted: &str,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Option<usize>, SkipCause> {
        let only = |matches: &dyn Fn(&str) -> bool| {
            let mut found = names.clone().enumerate().filter(|(_, name)| matches(name));
            match (found.next(), found.next()) {
                (_, Some(_)) => Err(format!("two fields are named `{}`", excerpt(wanted))),
                (first, None) => Ok(first.map(|(index, _)| index)),
            }
        };
        let is_taken = |name: &str| self.0.iter().any(|field| field.asked_for() == name);
        match only(&|name| name == wanted)? {
            None => only(&|name| letters(name).eq(letters(wanted)) && !is_taken(name)),
            exact => Ok(exact),
        }
    }

    /// Servers write a dash for a value that a request does not have.
    pub fn set(&mut self, index: usize, source: usize, value: &[u8]) {
        let field = &mut self.0[index];
        (field.exists, field.source) = (true, source);
        let text = str::from_utf8(value);
        field.replace(text.ok().filter(|text| *text != "-").unwrap_or_default());
        field.is_garbled = text.is_err();
    }

    /// Says that the line has no place for the field.
    pub fn clear(&mut self, index: usize) {
        if !self.0[index].sources.is_empty() {
            self.0[index].replace("");
        }
    }
}

impl Field {
    /// Its value on the line at hand.
    pub fn text(&self) -> Result<&str, SkipCause> {
        if self.is_garbled && self.is_needed {
            Err(format!("{} {NOT_UTF_8}", self.label()))
        } else {
            Ok(&self.value)
        }
    }

    pub fn replace(&mut self, value: &str) {
        self.value.clear();
        self.value.push_str(value);
        self.is_garbled = false;
    }

    /// The name of the source that its value is from.
    pub fn source_name(&self) -> &str {
        self.sources.get(self.source).map_or(&self.name, |source| &source.name)
    }

    pub fn meaning(&self) -> Option<Meaning> {
        self.sources.get(self.source)?.meaning
    }

    /// Its name for a message, with that of its source if the two differ.
    pub fn label(&self) -> String {
        match self.source_name() {
            source if source == self.name => format!("`{source}`"),
            source => format!("`{}` (from `{source}`)", self.name),
        }
    }

    /// What the command line calls it, or else its own name.
    pub fn asked_for(&self) -> &str {
        if self.is_named { &self.sources[0].name } else { &self.name }
    }
}

impl FieldSource {
    /// `text` is a field's name, perhaps with a meaning that suits the attribute `name`. Any other colon is
    /// part of the name, as in `client:port`.
    fn new(name: &str, text: &str) -> Self {
        let split = text.rsplit_once(':').and_then(|(source, word)| match (name, word) {
            ("duration", "end") => Some((source, Meaning::End)),
            ("ip", "last") => Some((source, Meaning::Last)),
            ("time" | "duration", _) => Some((source, Meaning::TimeUnit(TimeUnit::named(word)?))),
            _ => None,
        });
        Self { name: split.map_or(text, |(source, _)| source).to_owned(), meaning: split.map(|(_, it)| it) }
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|letter| !letter.is_whitespace() && !matches!(letter, '_' | '-'))
        .flat_map(char::to_lowercase)
}
