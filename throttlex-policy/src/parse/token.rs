//! Spaces, comments, words and names.

use super::combinator::*;
use crate::fault::{Fault, quoted};

/// The text from the start of `input` to the start of `rest`.
pub(super) fn between<'a>(input: &'a str, rest: &str) -> &'a str {
    &input[..input.offset(rest)]
}

pub(super) fn is_line_end(letter: char) -> bool {
    matches!(letter, '\n' | '\r')
}

/// Skips spaces within a line, such as the no-break spaces of text copied from a web page.
pub(super) fn skip_spaces(input: &str) -> &str {
    match input.as_bytes() {
        // The usual cases, which need no decoding.
        [b'!'..=b'~', ..] => input,
        [b' ', b'!'..=b'~', ..] => &input[1..],
        _ => input.trim_start_matches(|letter: char| letter.is_whitespace() && !is_line_end(letter)),
    }
}

/// Skips spaces, line ends and comments.
pub(super) fn skip_blank(mut input: &str) -> &str {
    while !input.starts_with(is_name_part) {
        // A byte-order mark is in the middle where files have been joined.
        input = input.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        match comment(input) {
            Ok((rest, _)) => input = rest,
            Err(_) => break,
        }
    }
    input
}

pub(super) fn spaces(input: &str) -> Parsed<'_, ()> {
    Ok((skip_spaces(input), ()))
}

pub(super) fn blank(input: &str) -> Parsed<'_, ()> {
    Ok((skip_blank(input), ()))
}

pub(super) fn spaced<'a, T>(parser: impl Parse<'a, T>) -> impl Parse<'a, T> {
    delimited(spaces, parser, spaces)
}

/// A statement goes on after a line that ends in a comma.
pub(super) fn comma(input: &str) -> Parsed<'_, ()> {
    value((), (spaces, char(','), blank)).parse(input)
}

/// Items with commas between them, over any number of lines, and then `closer`.
pub(super) fn items<'a, T>(item: impl Parse<'a, T>, closer: char) -> impl Parse<'a, Vec<T>> {
    let separator = (blank, char(',').or(peek(char(closer))))
        .or_fail(move |rest| expected(rest, &format!("`,` or `{closer}`")));
    many_till(delimited(blank, item, separator), (blank, char(closer))).map(|(items, _)| items)
}

pub(super) fn comment(input: &str) -> Parsed<'_, &str> {
    recognize((alt((tag("#"), tag("//"))), take_till(is_line_end))).parse(input)
}

/// Reads nothing.
pub(super) fn statement_end(input: &str) -> Parsed<'_, ()> {
    let mark = satisfy(|next| matches!(next, '\n' | '\r' | ';' | '}' | '#'));
    value((), peek((spaces, alt((recognize(mark), tag("//"), eof))))).parse(input)
}

/// Letters alone. Within a limit, `10r/s` and `1h30m` are several words.
pub(super) fn word(input: &str) -> Parsed<'_, &str> {
    ascii_while(|letter| letter.is_ascii_alphabetic()).parse(input)
}

/// nom's `take_while1` for a set of ASCII characters. It does not decode UTF-8, which makes loading faster.
pub(super) fn ascii_while<'a>(is_in_set: impl Fn(char) -> bool) -> impl Parse<'a, &'a str> {
    move |input: &'a str| match input.bytes().take_while(|byte| is_in_set(char::from(*byte))).count() {
        0 => fail().parse(input),
        length => Ok((&input[length..], &input[..length])),
    }
}

/// A word that is one of `choices`, in any letter case.
pub(super) fn word_in<'a>(choices: &[&str]) -> impl Parse<'a, &'a str> {
    verify(word, |found: &str| among(choices, found).is_some())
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

/// The one of `choices` that is called `word`, in any letter case. `kind` and `help` are for the message.
pub(super) fn choose<'a, T: Copy>(
    word: &'a str,
    choices: &[(&str, T)],
    kind: &str,
    help: &str,
) -> Result<T, Fault<'a>> {
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        Some((_, choice)) => Ok(*choice),
        None => Err(Fault::unknown(kind, word, choices.iter().map(|(name, _)| *name)).or_help(help)),
    }
}

pub(super) fn is_name_part(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// A letter, then letters, digits and `_`, with dots and hyphens inside.
pub(super) fn name(input: &str) -> Parsed<'_, &str> {
    if !input.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return fail().parse(input);
    }
    let (_, run) = ascii_while(|letter| is_name_part(letter) || matches!(letter, '.' | '-')).parse(input)?;
    let (name, rest) = input.split_at(run.trim_end_matches(['.', '-']).len());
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

/// A whole [`name`] that is `keyword`, in any letter case.
pub(super) fn keyword<'a>(keyword: &str) -> impl Parse<'a, &'a str> {
    let goes_on = |rest: &str| {
        rest.starts_with(char::is_alphanumeric)
            || rest.trim_start_matches(['.', '-']).starts_with(is_name_part)
    };
    move |input: &'a str| match input.split_at_checked(keyword.len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case(keyword) && !goes_on(rest) => Ok((rest, start)),
        _ => fail().parse(input),
    }
}

/// Says that `what` should stand at the start of `input`, and what does.
pub(super) fn expected<'a>(input: &'a str, what: &str) -> Fault<'a> {
    let input = skip_spaces(input);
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
