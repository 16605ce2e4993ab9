//! Strings, numbers and addresses in conditions.

use std::net::IpAddr;

use ipnet::IpNet;

use super::combinator::*;
use super::number::{decimal, decimal_text, digits, scale};
use super::token::{between, expected, is_line_end, is_name_part, keyword, name};
use crate::condition::Literal;
use crate::fault::{Fault, quoted};

pub(super) fn literal(input: &str) -> Parsed<'_, Literal> {
    let truth = |word| keyword(word).map(move |_| Literal::Bare(word.into()));
    alt((string.map(Literal::Quoted), address, number, truth("true"), truth("false"))).parse(input)
}

pub(super) fn required_literal(input: &str) -> Parsed<'_, Literal> {
    literal.or_fail(|input| no_literal(input, "a string, a number or an address")).parse(input)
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
    let plain = take_till1(|letter| matches!(letter, '"' | '\\') || is_line_end(letter));
    let piece = alt((plain.map(|plain| (plain, None)), escape.map(|letter| ("", letter))));
    let text = fold_many0(piece, String::new, |mut text, (plain, letter)| {
        text.push_str(plain);
        text.extend(letter);
        text
    });
    let closer = char('"').or_fail(|rest| {
        Fault::new(between(input, rest), "the string is not closed").help("end it with `\"` on the same line")
    });
    delimited(char('"'), text.map(Box::from), closer).parse(input)
}

/// A backslash and what follows it. Before a line end it joins the lines, and stands for nothing.
fn escape(input: &str) -> Parsed<'_, Option<char>> {
    let (_, at) = recognize((char('\\'), anychar)).parse(input)?;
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
    let line_end = value(None, (one_of("\r\n"), multispace0));
    preceded(char('\\'), letter.map(Some).or(line_end))
        .or_fail(|_| {
            Fault::new(at, format!("invalid escape {}", quoted(at))).help("for a backslash write `\\\\`")
        })
        .parse(input)
}

/// An address or a range. Whatever has a colon, or a digit and then two dots, is taken to be meant as one.
fn address(input: &str) -> Parsed<'_, Literal> {
    let host = take_while1(|letter| is_name_part(letter) || matches!(letter, ':' | '.'));
    let is_address = |text: &str| {
        text.contains(':')
            || text.starts_with(|first: char| first.is_ascii_digit()) && text.matches(['.', '/']).count() > 1
    };
    let (rest, text) = verify(recognize((host, opt((char('/'), digit1)))), is_address).parse(input)?;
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
    let (rest, Spanned { at, value: (minus, text, scale) }) =
        (recognize(opt(char('-'))), decimal_text(digits), scale).spanned().parse(input)?;
    if matches!(text.as_bytes(), [b'0', b'0'..=b'9' | b'_', ..]) {
        return Fault::new(at, format!("the number {} has a leading zero", quoted(at)))
            .help("commas separate values here, so write thousands as `1000` or `1_000`")
            .stop();
    }
    let magnitude = match scale {
        None => text.replace('_', ""),
        Some(scale) => match decimal(text)?.1.times(scale).whole().filter(|whole| *whole < u64::MAX) {
            Some(whole) => whole.to_string(),
            None => {
                return Fault::new(at, format!("{} is not a whole number of 64 bits", quoted(at)))
                    .help("write out its digits")
                    .stop();
            }
        },
    };
    Ok((rest, Literal::Bare(format!("{minus}{magnitude}").into())))
}
