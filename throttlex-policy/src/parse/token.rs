//! Spaces, comments, words and names.

use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_while1};
use nom::character::complete::{alpha1, one_of, satisfy};
use nom::combinator::{recognize, verify};
use nom::multi::many0_count;
use nom::{IResult, Offset, Parser};

use crate::fault::{Fault, quoted};

pub(super) type Parsed<'a, T> = IResult<&'a str, T, Fault<'a>>;

/// A value and the text that it was read from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spanned<'a, T> {
    pub(super) at: &'a str,
    pub(super) value: T,
}

/// Runs `parser` and keeps what it read.
pub(super) fn spanned<'a, T>(
    input: &'a str,
    mut parser: impl Parser<&'a str, Output = T, Error = Fault<'a>>,
) -> Parsed<'a, Spanned<'a, T>> {
    let (rest, value) = parser.parse(input)?;
    Ok((rest, Spanned { at: between(input, rest), value }))
}

/// The text from the start of `input` to the start of `rest`.
pub(super) fn between<'a>(input: &'a str, rest: &str) -> &'a str {
    &input[..input.offset(rest)]
}

pub(super) fn is_line_end(letter: char) -> bool {
    matches!(letter, '\n' | '\r')
}

/// Skips spaces within a line, such as the no-break spaces of text copied from a web page.
pub(super) fn spaces(input: &str) -> &str {
    input.trim_start_matches(|letter: char| letter.is_whitespace() && !is_line_end(letter))
}

/// Skips spaces, line ends and comments.
pub(super) fn blank(mut input: &str) -> &str {
    loop {
        // A byte-order mark is in the middle where files have been joined.
        input = input.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        match comment(input) {
            Ok((rest, _)) => input = rest,
            Err(_) => return input,
        }
    }
}

pub(super) fn comment(input: &str) -> Parsed<'_, &str> {
    recognize((alt((tag("#"), tag("//"))), take_till(is_line_end))).parse(input)
}

pub(super) fn at_statement_end(input: &str) -> bool {
    let input = spaces(input);
    input.is_empty() || input.starts_with(['\n', '\r', ';', '}', '#']) || input.starts_with("//")
}

/// Letters alone. Within a limit, `10r/s` and `1h30m` are several words.
pub(super) fn word(input: &str) -> Parsed<'_, &str> {
    alpha1(input)
}

/// A word that is one of `choices`, in any letter case.
pub(super) fn word_in<'a>(input: &'a str, choices: &[&str]) -> Option<&'a str> {
    let (rest, found) = word(input).ok()?;
    among(choices, found).map(|_| rest)
}

/// The one of `choices` that `word` is, in any letter case.
pub(super) fn among<'c>(choices: &[&'c str], word: &str) -> Option<&'c str> {
    choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(word))
}

/// What `word` means in a table of spellings, in any letter case.
pub(super) fn meaning<T: Copy>(table: &[(&[&str], T)], word: &str) -> Option<T> {
    table.iter().find_map(|(spellings, meaning)| among(spellings, word).map(|_| *meaning))
}

pub(super) fn spellings<T>(table: &'static [(&[&str], T)]) -> impl Iterator<Item = &'static str> {
    table.iter().flat_map(|(spellings, _)| spellings.iter().copied())
}

pub(super) fn is_name_part(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// A letter, then letters, digits and `_`, with dots and hyphens inside.
pub(super) fn name(input: &str) -> Parsed<'_, &str> {
    let part = (many0_count(one_of(".-")), take_while1(is_name_part));
    let (rest, name) =
        recognize((satisfy(|first| first.is_ascii_alphabetic()), many0_count(part))).parse(input)?;
    if rest.starts_with(char::is_alphanumeric) {
        let whole = between(input, rest.trim_start_matches(char::is_alphanumeric));
        return Fault::new(whole, format!("the name {} has a letter outside ASCII", quoted(whole))).stop();
    }
    Ok((rest, name))
}

/// Whether all of `text` is one [`name`].
pub(crate) fn is_name(text: &str) -> bool {
    matches!(name(text), Ok(("", _)))
}

/// What follows `keyword`, if that is the whole of the next name in any letter case.
pub(super) fn keyword<'a>(input: &'a str, keyword: &str) -> Option<&'a str> {
    input.get(..keyword.len()).filter(|start| start.eq_ignore_ascii_case(keyword))?;
    verify(name, |found: &str| found.len() == keyword.len()).parse(input).ok().map(|(rest, _)| rest)
}

/// Runs `parser`, and fails for good if `what` it reads is not there.
pub(super) fn require<'a, T>(
    input: &'a str,
    what: &str,
    mut parser: impl Parser<&'a str, Output = T, Error = Fault<'a>>,
) -> Parsed<'a, T> {
    match parser.parse(input) {
        Err(nom::Err::Error(_)) => expected(input, what).stop(),
        other => other,
    }
}

/// Says that `what` should stand at the start of `input`, and what does.
pub(super) fn expected<'a>(input: &'a str, what: &str) -> Fault<'a> {
    let input = spaces(input);
    let found = match input.chars().next() {
        None => return Fault::new(input, format!("expected {what}, found the end of the text")),
        Some(first) if is_line_end(first) || comment(input).is_ok() => {
            return Fault::new(&input[..0], format!("expected {what}, found the end of the line"));
        }
        Some(first) if first.is_alphanumeric() => {
            between(input, input.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_'))
        }
        Some(first) => &input[..first.len_utf8()],
    };
    Fault::new(found, format!("expected {what}, found {}", quoted(found)))
}
