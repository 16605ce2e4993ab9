//! Strings, numbers and addresses in conditions.

use std::net::IpAddr;

use ipnet::IpNet;
use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{take_till, take_while_m_n, take_while1};
use nom::character::complete::{char, digit1, multispace0, one_of};
use nom::combinator::{map_opt, opt, recognize, value};
use nom::sequence::{delimited, preceded};

use super::number::{decimal, decimal_text, digits, scale};
use super::token::{Parsed, between, expected, is_line_end, is_name_part, keyword, name};
use crate::condition::Literal;
use crate::fault::{Fault, quoted};

pub(super) fn literal(input: &str) -> Parsed<'_, Literal> {
    alt((string.map(Literal::Quoted), address, number, truth)).parse(input)
}

/// Says that `what` is needed, with a guess at what was meant.
pub(super) fn no_literal<'a>(input: &'a str, what: &str) -> Fault<'a> {
    let fault = expected(input, what);
    match name(input) {
        Ok((_, word)) => fault.help(format!("text goes in quotes: {}", quoted(&format!("{word:?}")))),
        _ if input.starts_with(['\'', '“', '”', '‘', '’', '„', '/', '`']) => {
            fault.help("text goes in straight double quotes")
        }
        _ => fault,
    }
}

/// Text in double quotes, with Rust's escapes.
pub(super) fn string(input: &str) -> Parsed<'_, Box<str>> {
    let (mut rest, _) = char('"')(input)?;
    let mut text = String::new();
    loop {
        let (after, plain) = take_till(|letter| matches!(letter, '"' | '\\') || is_line_end(letter))(rest)?;
        text.push_str(plain);
        if let Some(rest) = after.strip_prefix('"') {
            return Ok((rest, text.into()));
        }
        let Some(code) = after.strip_prefix('\\').filter(|code| !code.is_empty()) else {
            return Fault::new(between(input, after), "the string is not closed")
                .help("end it with `\"` on the same line")
                .stop();
        };
        let Ok((after, letter)) = escape(code) else {
            let at = &after[..1 + code.chars().next().map_or(0, char::len_utf8)];
            return Fault::new(at, format!("invalid escape {}", quoted(at)))
                .help("for a backslash write `\\\\`")
                .stop();
        };
        text.extend(letter);
        rest = after;
    }
}

/// What follows a backslash. Before a line end it joins the lines, and stands for nothing.
fn escape(input: &str) -> Parsed<'_, Option<char>> {
    let hex = |least, most| {
        let digits = take_while_m_n(least, most, |letter: char| letter.is_ascii_hexdigit());
        map_opt(digits, |digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?))
    };
    let letter = alt((
        one_of("\\\"'"),
        value('\n', char('n')),
        value('\r', char('r')),
        value('\t', char('t')),
        value('\0', char('0')),
        preceded(char('x'), map_opt(hex(2, 2), |letter| letter.is_ascii().then_some(letter))),
        delimited((char('u'), char('{')), hex(1, 6), char('}')),
    ));
    alt((letter.map(Some), value(None, (one_of("\r\n"), multispace0)))).parse(input)
}

/// An address or a range. Whatever has a colon, or a digit and then two dots, is taken to be meant as one.
fn address(input: &str) -> Parsed<'_, Literal> {
    let host = take_while1(|letter| is_name_part(letter) || matches!(letter, ':' | '.'));
    let (rest, text) = recognize((host, opt((char('/'), digit1)))).parse(input)?;
    let dotted =
        text.starts_with(|first: char| first.is_ascii_digit()) && text.matches(['.', '/']).count() > 1;
    if !dotted && !text.contains(':') {
        return Err(nom::Err::Error(Fault::new(text, String::new())));
    }
    match (text.parse::<IpAddr>(), text.parse::<IpNet>()) {
        (Ok(address), _) => Ok((rest, Literal::Bare(address.to_canonical().to_string().into()))),
        (_, Ok(range)) if range == range.trunc() => Ok((rest, Literal::Range(range))),
        (_, Ok(range)) => {
            Fault::new(text, format!("the range {} does not start at its first address", quoted(text)))
                .help(format!("write `{}`, or `{}` for one address", range.trunc(), range.addr()))
                .stop()
        }
        _ => Fault::new(text, format!("{} is not an address or a range", quoted(text)))
            .help("write it like `192.0.2.1`, `10.0.0.0/8` or `2001:db8::/32`, and put text in quotes")
            .stop(),
    }
}

fn number(input: &str) -> Parsed<'_, Literal> {
    let unsigned = input.strip_prefix('-').unwrap_or(input);
    let (after, text) = decimal_text(unsigned, digits)?;
    let (rest, scale) = scale(after)?;
    let at = between(input, rest);
    if matches!(text.as_bytes(), [b'0', b'0'..=b'9' | b'_', ..]) {
        return Fault::new(at, format!("the number {} has a leading zero", quoted(at)))
            .help("commas separate values here, so write thousands as `1000` or `1_000`")
            .stop();
    }
    let magnitude = match scale {
        None => text.replace('_', ""),
        Some(scale) => match decimal(unsigned)?.1.times(scale).whole().filter(|whole| *whole < u64::MAX) {
            Some(whole) => whole.to_string(),
            None => {
                return Fault::new(at, format!("{} is not a whole number of 64 bits", quoted(at)))
                    .help("write out its digits")
                    .stop();
            }
        },
    };
    Ok((rest, Literal::Bare(format!("{}{magnitude}", between(input, unsigned)).into())))
}

fn truth(input: &str) -> Parsed<'_, Literal> {
    (["true", "false"].into_iter())
        .find_map(|truth| Some((keyword(input, truth)?, Literal::Bare(truth.into()))))
        .ok_or_else(|| nom::Err::Error(Fault::new(input, String::new())))
}
