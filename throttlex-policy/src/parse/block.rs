//! The statements inside a rule, a store's block, or a limiter's text.

use std::time::Duration;

use throttlex_core::{BreakerSettings, MAX_COUNT, OnFailure};

use super::breaker::breaker;
use super::combinator::*;
use super::condition::{Notes, condition, key};
use super::count::count_when;
use super::duration::positive_duration;
use super::file::FILE_WORDS;
use super::limit::{ParsedLimit, list, unlimited_among_limits};
use super::number::{whole, whole_up_to};
use super::statements::{end, statements};
use super::token::{among, between, choose, expected, keyword, name, skip_spaces, spaced, spaces};
use crate::condition::{Condition, Operand};
use crate::fault::{Fault, Faults, quoted};
use crate::policy::Need;
use crate::rule::CountWhen;

/// Whose statements a [`Block`] holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BlockKind {
    Limiter,
    Rule,
    Store,
}

/// A statement that may be given at most once.
type Once<'a, T> = Option<Spanned<'a, T>>;

/// Statements as written, each valid by itself.
#[derive(Default)]
pub(super) struct Block<'a> {
    pub(super) when: Once<'a, Condition>,
    pub(super) per: Once<'a, Vec<Vec<Operand>>>,
    pub(super) count: Once<'a, CountWhen>,
    pub(super) tiers: Vec<(&'a str, Vec<ParsedLimit<'a>>)>,
    pub(super) store: Once<'a, &'a str>,
    /// All `limit` lines together.
    pub(super) limits: Option<Vec<ParsedLimit<'a>>>,
    pub(super) ban: Once<'a, Duration>,
    pub(super) warn: Once<'a, Vec<u8>>,
    pub(super) shadow: Once<'a, ()>,
    pub(super) lease: Once<'a, Duration>,
    pub(super) breaker: Once<'a, BreakerSettings>,
    pub(super) on_failure: Once<'a, OnFailure>,
    pub(super) nodes: Once<'a, u64>,
    pub(super) timeout: Once<'a, Duration>,
    /// Whether a statement could not be read, in which case one that is absent is not reported as missing.
    pub(super) broken: bool,
}

impl BlockKind {
    /// The words that start its statements.
    fn words(self) -> &'static [&'static str] {
        match self {
            Self::Limiter => &["limit", "ban", "warn", "shadow", "lease", "breaker", "on", "nodes"],
            Self::Rule => &[
                "when", "per", "tier", "store", "limit", "count", "ban", "warn", "shadow", "lease",
                "breaker", "on", "nodes",
            ],
            Self::Store => &["breaker", "on", "nodes", "timeout"],
        }
    }

    /// Explains a word that starts none of its statements.
    fn misplaced(self, found: &str) -> Fault<'_> {
        let is = |words: &[&str]| among(words, found).is_some();
        let belongs = |place| Fault::new(found, format!("{} belongs {place}", quoted(found)));
        let unknown = |kind, more: &[&'static str]| {
            Fault::unknown(kind, found, self.words().iter().chain(more).copied())
        };
        match self {
            _ if is(&["timeout"]) => belongs("in a store's block").help("in a policy, write `store default { timeout 50ms }`"),
            Self::Limiter if is(Self::Rule.words()) || is(&FILE_WORDS) => {
                belongs("in a policy").help("a limiter gets its key and its store from the program")
            }
            Self::Limiter => unknown("word", &["unlimited"]).or_help("a limit starts with its count, as in `10/min`"),
            _ if is(&["rule", "exempt", "deny"]) => belongs("outside any block").help("is a `}` missing before it?"),
            Self::Store if is(Self::Rule.words()) => belongs("in a rule"),
            Self::Store => unknown("statement", &[]).or_help("a store takes `timeout`, `breaker`, `on failure` and `nodes`"),
            Self::Rule if is(&["and", "or"]) => {
                Fault::new(found, format!("a line cannot start with {}", quoted(found))).help("put it at the end of the line before")
            }
            Self::Rule => unknown("statement", &[]).or_help(
                "a rule takes `when`, `per`, `limit`, `tier`, `count when`, `ban`, `warn`, `shadow`, `lease`, `breaker`, `store`, `on failure` and `nodes`",
            ),
        }
    }
}

impl<'a> Block<'a> {
    /// Reads statements up to a `}` or the end of the text.
    pub(super) fn read(
        input: &'a str,
        block_kind: BlockKind,
        notes: &mut Notes<'a>,
        faults: &mut Faults<'a>,
    ) -> (&'a str, Self) {
        let (mut body, before) = (Self::default(), faults.len());
        let rest = statements(input, faults, |input, _| end(body.statement(input, block_kind, notes)?.0));
        body.broken = faults.len() > before;
        (rest, body)
    }

    fn statement(&mut self, input: &'a str, block_kind: BlockKind, notes: &mut Notes<'a>) -> Parsed<'a, ()> {
        let unnamed = !input.starts_with(char::is_alphabetic) || keyword("unlimited").parse(input).is_ok();
        match block_kind {
            BlockKind::Limiter if unnamed => return self.add_limits(input, notes),
            BlockKind::Rule if unnamed && list(input).is_ok() => {
                return expected(input, "a statement").help("put the word `limit` before it").stop();
            }
            _ => {}
        }
        let (rest, found) = name(input)?;
        let Some(word) = among(block_kind.words(), found) else {
            return block_kind.misplaced(found).stop();
        };
        let value = skip_spaces(rest);
        if value.starts_with([':', '=']) {
            return Fault::new(&value[..1], format!("`{word}` takes no `{}`", &value[..1]))
                .help("remove it")
                .stop();
        }
        match word {
            "when" => once(&mut self.when, word, input, condition(notes).parse(value)?),
            "per" => once(&mut self.per, word, input, key(value, notes)?),
            "count" => once(&mut self.count, "count when", input, count_when(value)?),
            "tier" => self.add_tier(value, notes),
            "store" => {
                let (rest, store) = name.required("the name of a store").parse(value)?;
                notes.needs.push((Need::Store, store));
                once(&mut self.store, word, input, (rest, store))
            }
            "limit" => self.add_limits(value, notes),
            "ban" => once(&mut self.ban, word, input, positive_duration(word).parse(value)?),
            "warn" => once(&mut self.warn, word, input, thresholds(value)?),
            "shadow" => once(&mut self.shadow, word, input, (rest, ())),
            "lease" => once(&mut self.lease, word, input, positive_duration(word).parse(value)?),
            "breaker" => once(&mut self.breaker, word, input, breaker(value)?),
            "on" => once(&mut self.on_failure, "on failure", input, on_failure(value)?),
            "nodes" => once(&mut self.nodes, word, input, nodes(value)?),
            _ => once(&mut self.timeout, word, input, positive_duration(word).parse(value)?),
        }
    }

    fn add_limits(&mut self, input: &'a str, notes: &mut Notes<'a>) -> Parsed<'a, ()> {
        let (rest, entries) = list_with_costs(input, notes)?;
        match &mut self.limits {
            Some(earlier) if earlier.is_empty() || entries.is_empty() => {
                return unlimited_among_limits(between(input, rest)).stop();
            }
            Some(earlier) => earlier.extend(entries),
            None => self.limits = Some(entries),
        }
        Ok((rest, ()))
    }

    fn add_tier(&mut self, input: &'a str, notes: &mut Notes<'a>) -> Parsed<'a, ()> {
        let help = "in a rule, write `tier NAME: LIMITS`; `tier NAME when ..` goes outside any block";
        let (rest, (tier, _, entries)) = (
            name.required("the name of a tier"),
            spaced(char(':')).required_with_help("`:`", help),
            |input| list_with_costs(input, notes),
        )
            .parse(input)?;
        self.tiers.push((tier, entries));
        Ok((rest, ()))
    }
}

/// The keyword that `word` is, if it starts a statement inside a block.
pub(super) fn statement_word(word: &str) -> Option<&'static str> {
    among(BlockKind::Rule.words(), word).or_else(|| among(BlockKind::Store.words(), word))
}

fn list_with_costs<'a>(input: &'a str, notes: &mut Notes<'a>) -> Parsed<'a, Vec<ParsedLimit<'a>>> {
    let (rest, entries) = list(input)?;
    let attributes = entries.iter().flat_map(|entry| entry.attributes).flatten();
    notes.needs.extend(attributes.map(|name| (Need::Attribute, name)));
    notes.needs.extend(entries.iter().filter_map(|entry| Some((Need::Algorithm, entry.plugin_call?))));
    Ok((rest, entries))
}

fn once<'a, T>(
    slot: &mut Once<'a, T>,
    word: &str,
    input: &'a str,
    (rest, value): (&'a str, T),
) -> Parsed<'a, ()> {
    let at = between(input, rest);
    if slot.is_some() {
        let help = match word {
            "when" | "count when" => "join the conditions with `and` or `or`",
            "warn" => "for several thresholds, write `warn 80%, 100%`",
            "per" => "to key on both, write `per a, b`",
            _ => "keep one of them",
        };
        return Fault::new(at, format!("`{word}` is given twice")).help(help).stop();
    }
    *slot = Some(Spanned { at, value });
    Ok((rest, ()))
}

/// What follows `on`.
fn on_failure(input: &str) -> Parsed<'_, OnFailure> {
    let help = "write `on failure` and then `local`, `allow` or `deny`";
    let modes = [("local", OnFailure::Local), ("allow", OnFailure::Allow), ("deny", OnFailure::Deny)];
    let mode = name
        .required("`local`, `allow` or `deny`")
        .try_map(|mode| choose(mode, &modes, "mode", "the modes are `local`, `allow` and `deny`"));
    preceded(spaced(keyword("failure")).required_with_help("`failure`", help), mode).parse(input)
}

/// `80%, 100%`.
fn thresholds(input: &str) -> Parsed<'_, Vec<u8>> {
    let mut seen = [false; 101];
    let sign = (spaces, char('%')).required_with_help("`%`", "write a share of the limit, as in `warn 80%`");
    let threshold =
        terminated(whole("the threshold"), sign).try_map(move |Spanned { at, value }| match value {
            0 | 101.. => Err(Fault::new(at, "a threshold is from 1% to 100%")),
            _ if std::mem::replace(&mut seen[value as usize], true) => {
                Err(Fault::new(at, "the threshold is given twice"))
            }
            _ => Ok(value as u8),
        });
    separated_list1(spaced(char(',')), threshold).parse(input)
}

fn nodes(input: &str) -> Parsed<'_, u64> {
    whole_up_to("the number of nodes", MAX_COUNT, "10^15").parse(input)
}
