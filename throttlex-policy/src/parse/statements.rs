//! Runs of statements, and finding the next one after a mistake.

use super::combinator::*;
use super::token::{
    among, between, comment, expected, is_line_end, is_name_part, skip_blank, skip_spaces, statement_end,
};
use crate::fault::Faults;

/// Reads statements up to a `}` or the end of the text, and returns what is left from there.
///
/// A statement that fails is reported and skipped, so that one pass finds independent mistakes.
pub(super) fn statements<'a>(
    mut input: &'a str,
    faults: &mut Faults<'a>,
    mut statement: impl FnMut(&'a str, &mut Faults<'a>) -> Parsed<'a, ()>,
) -> &'a str {
    loop {
        input = skip_blank(input);
        if let Some(rest) = input.strip_prefix(';') {
            input = rest;
            continue;
        }
        if faults.is_full() {
            return &input[input.len()..];
        }
        if input.is_empty() || input.starts_with('}') {
            return input;
        }
        input = match statement(input, faults) {
            Ok((rest, ())) => rest,
            Err(error) => {
                faults.push(match error {
                    nom::Err::Failure(fault) => fault,
                    _ => expected(input, "a statement"),
                });
                skip(input)
            }
        };
    }
}

/// Requires a statement to end here.
pub(super) fn end(input: &str) -> Parsed<'_, ()> {
    let help = |rest| match skip_spaces(rest).get(..2) {
        Some("&&") => "write `and`",
        Some("||") => "write `or`",
        _ => "statements are separated by `;` or a line end",
    };
    statement_end.or_fail(|rest| expected(rest, "the end of the statement").help(help(rest))).parse(input)
}

/// Skips one statement, and its block if it has one, by punctuation alone.
fn skip(mut input: &str) -> &str {
    let (mut brackets, mut braces, mut goes_on) = (0usize, 0usize, false);
    loop {
        input = skip_spaces(input);
        input = comment(input).map_or(input, |(rest, _)| rest);
        let Some(first) = input.chars().next() else { return input };
        let mut rest = &input[first.len_utf8()..];
        match first {
            ';' | '}' if braces == 0 => return input,
            '}' if braces == 1 => return rest,
            '}' => braces -= 1,
            '{' => braces += 1,
            '(' | '[' => brackets += 1,
            ')' | ']' => brackets = brackets.saturating_sub(1),
            '"' => rest = skip_string(rest),
            _ if is_line_end(first) => {
                input = skip_blank(input);
                if goes_on || brackets + braces > 0 || input.starts_with('{') {
                    continue;
                }
                return input;
            }
            _ if is_name_part(first) => rest = rest.trim_start_matches(is_name_part),
            _ => {}
        }
        goes_on = among(&[",", "and", "or"], between(input, rest)).is_some();
        input = rest;
    }
}

/// Skips past the closing quote, or to the end of the line if there is none.
fn skip_string(input: &str) -> &str {
    let mut escaped = false;
    let rest = input.trim_start_matches(|letter| {
        let inside = !is_line_end(letter) && (escaped || letter != '"');
        escaped = !escaped && letter == '\\';
        inside
    });
    rest.strip_prefix('"').unwrap_or(rest)
}
