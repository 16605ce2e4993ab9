//! Whole texts: a duration, a list of limits, a limiter's terms.

use std::time::Duration;

use super::block::{Block, BlockKind};
use super::combinator::Parsed;
use super::condition::Notes;
use super::duration::duration;
use super::limit::list;
use super::token::{expected, skip_blank};
use super::validate;
use crate::error::Error;
use crate::fault::{Fault, Faults};
use crate::limits::Limits;
use crate::terms::Terms;

/// The longest text that is read: 4 MiB.
pub(crate) const MAX_TEXT: usize = 4 << 20;

/// Reads a length of time as limits and policies write it: `250ms`, `1.5s`, `1h30m`, `2 days`.
///
/// # Errors
///
/// If the text is anything else, is finer than a microsecond, or is longer than 100 years.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    whole_text(text, "duration", |input, _| duration(input))
}

pub(crate) fn limits(text: &str) -> Result<Limits, Error> {
    whole_text(text, "limit", |input, faults| {
        let (rest, entries) = list(input)?;
        if !skip_blank(rest).is_empty() {
            let help = "this is a list of limits, with commas between them and no other statement";
            return expected(skip_blank(rest), "`,` or the end of the list").help(help).stop();
        }
        Ok((rest, validate::list(&entries, faults)))
    })
}

/// Where a list of limits names plug-in algorithms.
pub(crate) fn plugin_calls(text: &str) -> Result<Vec<&str>, Error> {
    whole_text(text, "limit", |input, _| {
        list(input)
            .map(|(rest, entries)| (rest, entries.iter().filter_map(|entry| entry.plugin_call).collect()))
    })
}

pub(crate) fn terms(text: &str) -> Result<Terms, Error> {
    whole_text(text, "limit", |input, faults| {
        let (rest, block) = Block::read(input, BlockKind::Limiter, &mut Notes::default(), faults);
        Ok((rest, block.terms(input.trim_end(), "limiter", faults)))
    })
}

pub(crate) fn check_length(length: usize, what: &str) -> Result<(), Error> {
    if length > MAX_TEXT { Err(Error::new(format!("{what} is above the bound of 4 MiB"))) } else { Ok(()) }
}

fn whole_text<'a, T: Default>(
    text: &'a str,
    what: &str,
    parser: impl FnOnce(&'a str, &mut Faults<'a>) -> Parsed<'a, T>,
) -> Result<T, Error> {
    check_length(text.len(), "the text")?;
    let (input, mut faults) = (skip_blank(text), Faults::default());
    let parsed = match input {
        "" => Fault::new(&text[..0], format!("the {what} is empty")).stop(),
        _ => parser(input, &mut faults),
    };
    let mut value = T::default();
    match parsed {
        Ok((rest, parsed)) if skip_blank(rest).is_empty() => value = parsed,
        Ok((rest, _)) => faults.push(expected(skip_blank(rest), &format!("the end of the {what}"))),
        Err(nom::Err::Failure(fault)) => faults.push(fault),
        Err(_) => faults.push(expected(input, &format!("a {what}"))),
    }
    faults.into_result(None, text).map(|()| value)
}
