//! The statements inside a rule, a store's block, or a limiter's text.

use std::time::Duration;

use throttlex_core::{BreakerSettings, MAX_COUNT, OnFailure};

use super::breaker::breaker;
use super::duration::positive_duration;
use super::limit::{Entry, list, unlimited_among_limits};
use super::number::whole;
use super::statements::{end, statements};
use super::token::{Parsed, Spanned, between, expected, keyword, meaning, name, require, spaces, spellings};
use crate::fault::{Fault, Faults};

/// What a body belongs to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Limiter,
}

const RULE_WORDS: &[&str] =
    &["limit", "ban", "shadow", "lease", "breaker", "on", "nodes", "when", "per", "tier", "store"];
const MODES: &[(&[&str], OnFailure)] =
    &[(&["local"], OnFailure::Local), (&["allow"], OnFailure::Allow), (&["deny"], OnFailure::Deny)];

type Slot<'a, T> = Option<Spanned<'a, T>>;

/// Statements as written, each valid by itself.
#[derive(Default)]
pub(super) struct Body<'a> {
    /// All `limit` lines together.
    pub(super) limits: Option<Vec<Entry<'a>>>,
    pub(super) ban: Slot<'a, Duration>,
    pub(super) shadow: Slot<'a, ()>,
    pub(super) lease: Slot<'a, Duration>,
    pub(super) breaker: Slot<'a, BreakerSettings>,
    pub(super) on_failure: Slot<'a, OnFailure>,
    pub(super) nodes: Slot<'a, u64>,
    /// Whether a statement could not be read, so that nothing follows from one being absent.
    pub(super) broken: bool,
}

impl Owner {
    fn words(self) -> &'static [&'static str] {
        match self {
            Self::Limiter => &RULE_WORDS[..7],
        }
    }
}

impl<'a> Body<'a> {
    /// Reads statements up to a `}` or the end of the text.
    pub(super) fn read(input: &'a str, owner: Owner, faults: &mut Faults<'a>) -> (&'a str, Self) {
        let (mut body, before) = (Self::default(), faults.len());
        let rest = statements(input, faults, |input, _| end(body.statement(input, owner)?.0));
        body.broken = faults.len() > before;
        (rest, body)
    }

    fn statement(&mut self, input: &'a str, owner: Owner) -> Parsed<'a, ()> {
        let unnamed = !input.starts_with(char::is_alphabetic) || keyword(input, "unlimited").is_some();
        if unnamed && owner == Owner::Limiter {
            return self.add_limits(input);
        }
        let (rest, found) = name(input)?;
        let Some(word) = owner.words().iter().find(|word| word.eq_ignore_ascii_case(found)) else {
            return misplaced(found, owner).stop();
        };
        let value = spaces(rest);
        match *word {
            "limit" => self.add_limits(value),
            "ban" => once(&mut self.ban, word, input, positive_duration(value, word)?),
            "lease" => once(&mut self.lease, word, input, positive_duration(value, word)?),
            "shadow" => once(&mut self.shadow, word, input, (rest, ())),
            "breaker" => once(&mut self.breaker, word, input, breaker(value)?),
            "on" => once(&mut self.on_failure, "on failure", input, on_failure(value)?),
            _ => once(&mut self.nodes, word, input, nodes(value)?),
        }
    }

    fn add_limits(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let (rest, entries) = list(input)?;
        match &mut self.limits {
            Some(earlier) if earlier.is_empty() || entries.is_empty() => {
                return unlimited_among_limits(between(input, rest)).stop();
            }
            Some(earlier) => earlier.extend(entries),
            None => self.limits = Some(entries),
        }
        Ok((rest, ()))
    }
}

/// The keyword that `word` is, if it starts a statement of a rule.
pub(super) fn statement_word(word: &str) -> Option<&'static str> {
    RULE_WORDS.iter().copied().find(|known| known.eq_ignore_ascii_case(word))
}

fn once<'a, T>(
    slot: &mut Slot<'a, T>,
    word: &str,
    input: &'a str,
    (rest, value): (&'a str, T),
) -> Parsed<'a, ()> {
    let at = between(input, rest);
    if slot.is_some() {
        let help = match word {
            "when" => "join the conditions with `and` or `or`",
            "per" => "to key on both, write `per a, b`",
            _ => "keep one of them",
        };
        return Fault::new(at, format!("`{word}` is given twice")).help(help).stop();
    }
    *slot = Some(Spanned { at, value });
    Ok((rest, ()))
}

fn on_failure(input: &str) -> Parsed<'_, OnFailure> {
    let Some(rest) = keyword(input, "failure") else {
        return expected(input, "`failure`")
            .help("write `on failure` and then `local`, `allow` or `deny`")
            .stop();
    };
    let (rest, mode) = require(spaces(rest), "`local`, `allow` or `deny`", name)?;
    match meaning(MODES, mode) {
        Some(mode) => Ok((rest, mode)),
        None => Fault::unknown("mode", mode, spellings(MODES))
            .or_help("the modes are `local`, `allow` and `deny`")
            .stop(),
    }
}

fn nodes(input: &str) -> Parsed<'_, u64> {
    let (rest, nodes) = whole(input, "the number of nodes")?;
    if !(1..=MAX_COUNT).contains(&nodes.value) {
        return Fault::new(nodes.at, "the number of nodes is from 1 to 10^15").stop();
    }
    Ok((rest, nodes.value))
}

fn misplaced(found: &str, owner: Owner) -> Fault<'_> {
    match statement_word(found) {
        Some(word) => Fault::new(found, format!("`{word}` belongs in a rule of a policy"))
            .help("a limiter gets its key and its store from the program"),
        None => Fault::unknown("word", found, owner.words().iter().copied().chain(["unlimited"]))
            .or_help("a limit starts with its count, as in `10/min`"),
    }
}
