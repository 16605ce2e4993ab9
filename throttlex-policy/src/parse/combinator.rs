//! The combinators that the grammar is written in: nom's, and a few that add places and messages to them.

use nom::IResult;
pub(super) use nom::branch::alt;
pub(super) use nom::bytes::complete::{is_a, tag, take_till, take_till1, take_while_m_n, take_while1};
pub(super) use nom::character::complete::{anychar, char, digit1, multispace0, one_of, satisfy};
use nom::combinator::consumed;
pub(super) use nom::combinator::{cond, eof, fail, map_opt, not, opt, peek, recognize, value, verify};
pub(super) use nom::multi::{fold_many0, many_till, many0_count, many1_count, separated_list1};
pub(super) use nom::sequence::{delimited, preceded, separated_pair, terminated};
pub(super) use nom::{Offset, Parser};

use super::token::expected;
use crate::fault::Fault;

pub(super) type Parsed<'a, T> = IResult<&'a str, T, Fault<'a>>;

/// A value and the text that it was read from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spanned<'a, T> {
    pub(super) at: &'a str,
    pub(super) value: T,
}

/// A parser of policy text.
pub(super) trait Parse<'a, T>: Parser<&'a str, Output = T, Error = Fault<'a>> + Sized {
    fn spanned(self) -> impl Parse<'a, Spanned<'a, T>> {
        consumed(self).map(|(at, value)| Spanned { at, value })
    }

    /// nom's `cut`, with a message that `fault` makes of the input.
    fn or_fail(mut self, fault: impl Fn(&'a str) -> Fault<'a>) -> impl Parse<'a, T> {
        move |input| match self.parse(input) {
            Err(nom::Err::Error(_)) => fault(input).stop(),
            other => other,
        }
    }

    /// Fails with "expected `what`, found ..".
    fn required(self, what: &str) -> impl Parse<'a, T> {
        self.or_fail(move |input| expected(input, what))
    }

    fn required_with_help(self, what: &str, help: &str) -> impl Parse<'a, T> {
        self.or_fail(move |input| expected(input, what).help(help))
    }

    /// nom's `map_res`, except that no other alternative is tried after an error.
    fn try_map<U>(mut self, mut convert: impl FnMut(T) -> Result<U, Fault<'a>>) -> impl Parse<'a, U> {
        move |input| {
            let (rest, value) = self.parse(input)?;
            convert(value).map(|value| (rest, value)).or_else(Fault::stop)
        }
    }
}

impl<'a, T, P: Parser<&'a str, Output = T, Error = Fault<'a>>> Parse<'a, T> for P {}

/// Reads nothing, but fails if a known mistake comes next. `fault` gets the input and what `mistake` has read.
pub(super) fn reject<'a, T>(
    mut mistake: impl Parse<'a, T>,
    fault: impl Fn(&'a str, T) -> Fault<'a>,
) -> impl Parse<'a, ()> {
    move |input| match mistake.parse(input) {
        Ok((_, found)) => fault(input, found).stop(),
        Err(_) => Ok((input, ())),
    }
}
