//! What follows `using`: a plug-in algorithm and its arguments.

use throttlex_core::Plugin;

use super::combinator::*;
use super::token::{between, is_name_part, items, name, spaced, spaces};
use crate::fault::{Fault, quoted};

/// The longest name with arguments. That text is stored with each key's state.
const MAX_BYTES: usize = 256;

pub(crate) struct PluginCall<'a> {
    pub(crate) name: &'a str,
    pub(crate) arguments: Vec<Argument<'a>>,
    pub(crate) plugin: Plugin,
}

#[derive(Clone, Copy)]
pub(crate) struct Argument<'a> {
    pub(crate) name: &'a str,
    /// As written, with any quotes.
    pub(crate) value: &'a str,
}

/// `NAME`, or `NAME(NAME = VALUE, ..)`. Calls that differ only in spacing or in the order of
/// the arguments name the same plug-in.
pub(crate) fn plugin_call(input: &str) -> Parsed<'_, PluginCall<'_>> {
    let (rest, algorithm) = name.required("the name of an algorithm").parse(input)?;
    let too_long =
        || Fault::new(algorithm, "the algorithm and its arguments are above the bound of 256 bytes");
    if algorithm.len() > MAX_BYTES {
        return too_long().stop();
    }
    let (mut seen, mut bytes) = (Vec::new(), algorithm.len());
    let new_argument = argument.try_map(move |new| {
        if seen.contains(&new.name) {
            return Err(Fault::new(new.name, format!("the argument {} is given twice", quoted(new.name))));
        }
        seen.push(new.name);
        bytes += new.name.len() + " = ".len() + new.value.len() + ", ".len();
        if bytes > MAX_BYTES { Err(too_long()) } else { Ok(new) }
    });
    let (rest, arguments) = opt(preceded((spaces, char('(')), items(new_argument, ')'))).parse(rest)?;
    let mut arguments = arguments.unwrap_or_default();
    arguments.sort_by_key(|argument| argument.name);
    let list: Vec<_> = arguments.iter().map(|Argument { name, value }| format!("{name} = {value}")).collect();
    let text = if list.is_empty() { algorithm.into() } else { format!("{algorithm}({})", list.join(", ")) };
    match Plugin::new(&text) {
        Ok(plugin) => Ok((rest, PluginCall { name: algorithm, arguments, plugin })),
        Err(cause) => Fault::new(between(input, rest), cause.to_string()).stop(),
    }
}

fn argument(input: &str) -> Parsed<'_, Argument<'_>> {
    let help = "an argument is a name, `=` and a value, as in `over = 30s`";
    let text = recognize((
        char('"'),
        take_till(|letter: char| letter.is_control() || matches!(letter, '"' | '\\')),
        char('"').required_with_help("the closing quote", "an argument's text has no escapes"),
    ));
    let bare = take_while1(|letter| is_name_part(letter) || ".+-%".contains(letter));
    separated_pair(
        name.required_with_help("an argument", help),
        spaced(char('=')).required_with_help("`=`", help),
        text.or(bare).required_with_help("a value", help),
    )
    .map(|(name, value)| Argument { name, value })
    .parse(input)
}
