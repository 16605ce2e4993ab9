//! Errors and warnings during parsing. Each points at a slice of the text, and later becomes a [`Diagnostic`].

use nom::Offset;
use nom::error::{ErrorKind, ParseError};

use crate::diagnostic::{Cursor, Diagnostic, shortened};
use crate::error::Error;

/// The most mistakes, and the most warnings, that are reported for one text.
const MAX_FAULTS: usize = 50;

#[derive(Debug)]
pub(crate) struct Fault<'a> {
    at: &'a str,
    /// `None` in nom's own errors. Boxed, as every parser's result has room for a fault.
    wording: Option<Box<Wording>>,
}

#[derive(Debug, Default)]
struct Wording {
    message: String,
    help: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Faults<'a>(Vec<Fault<'a>>);

impl<'a> Fault<'a> {
    pub(crate) fn new(at: &'a str, message: impl Into<String>) -> Self {
        Self { at, wording: Some(Box::new(Wording { message: message.into(), help: None })) }
    }

    /// `word` is no known `kind`. Suggests the nearest that is.
    pub(crate) fn unknown<'k>(kind: &str, word: &'a str, known: impl IntoIterator<Item = &'k str>) -> Self {
        let help = nearest(word, known).map(|near| format!("did you mean `{near}`?"));
        help.into_iter().fold(Self::new(word, format!("unknown {kind} {}", quoted(word))), Self::help)
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.wording.get_or_insert_default().help = Some(help.into());
        self
    }

    /// Gives help unless there is some already.
    pub(crate) fn or_help(mut self, help: impl Into<String>) -> Self {
        self.wording.get_or_insert_default().help.get_or_insert_with(|| help.into());
        self
    }

    /// Ends parsing of the statement: no other reading of it is tried.
    pub(crate) fn stop<T>(self) -> Result<T, nom::Err<Self>> {
        Err(nom::Err::Failure(self))
    }
}

/// nom's own errors only steer between alternatives, so they carry no text and cost no allocation.
impl<'a> ParseError<&'a str> for Fault<'a> {
    fn from_error_kind(input: &'a str, _: ErrorKind) -> Self {
        Self { at: input, wording: None }
    }

    fn append(_: &'a str, _: ErrorKind, other: Self) -> Self {
        other
    }
}

impl<'a> Faults<'a> {
    pub(crate) fn push(&mut self, fault: Fault<'a>) {
        self.push_with(|| fault);
    }

    /// For faults that take work to describe: past the most that are reported, the work is not done.
    pub(crate) fn push_with(&mut self, fault: impl FnOnce() -> Fault<'a>) {
        if !self.is_full() {
            self.0.push(fault());
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= MAX_FAULTS
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Places the faults in `text`, of which each must point at a slice.
    pub(crate) fn into_diagnostics(mut self, file: Option<&str>, text: &str) -> Vec<Diagnostic> {
        self.0.sort_by_key(|fault| text.offset(fault.at));
        let mut cursor = Cursor::new(text);
        let place = |Fault { at, wording }| {
            let Wording { message, help } = *wording.unwrap_or_default();
            let start = text.offset(at);
            Diagnostic::new(&message, help.as_deref()).at(file, &mut cursor, start..start + at.len())
        };
        self.0.into_iter().map(place).collect()
    }

    pub(crate) fn into_result(self, file: Option<&str>, text: &str) -> Result<(), Error> {
        if self.0.is_empty() { Ok(()) } else { Err(Error::of(self.into_diagnostics(file, text))) }
    }
}

/// Users' text as a message quotes it.
pub(crate) fn quoted(text: &str) -> String {
    format!("`{}`", shortened(text, 80))
}

fn nearest<'k>(word: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    // Edit distance is quadratic, and nobody mistypes a word this long.
    if word.len() > 64 {
        return None;
    }
    let (word, most_edits) = (word.to_lowercase(), (word.len() / 3).max(1));
    known
        .into_iter()
        .filter(|near| near.len().abs_diff(word.len()) <= most_edits)
        .map(|near| (strsim::osa_distance(&word, &near.to_lowercase()), near))
        .filter(|(edits, _)| *edits <= most_edits && *edits < word.len())
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, near)| near)
}
