//! One mistake or warning, and how it is shown.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// How many characters of a long line are shown before a mistake, within it, and after it.
const CONTEXT: usize = 100;

/// One mistake or warning: its cause, its place and, where there is one, a suggestion.
///
/// `Display` draws the line with the text underlined. Control characters other than tabs are shown as
/// escapes, there and in [`message`](Self::message) and [`help`](Self::help), so all three are safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    message: String,
    help: Option<String>,
    place: Option<Place>,
    warning: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Place {
    file: Option<String>,
    span: Range<usize>,
    line: usize,
    column: usize,
    excerpt: String,
    underlined: Range<usize>,
}

impl Diagnostic {
    /// The cause.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to write instead.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The bytes of the parsed text that are at fault. The range is empty where something is missing.
    pub fn span(&self) -> Option<Range<usize>> {
        self.place.as_ref().map(|place| place.span.clone())
    }

    /// The line on which the span starts, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.line)
    }

    /// The character of that line at which the span starts, counted from 1.
    pub fn column(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.column)
    }

    pub(crate) fn new(message: &str, help: Option<&str>) -> Self {
        Self { message: printable(message), help: help.map(printable), place: None, warning: false }
    }

    pub(crate) fn into_warning(self) -> Self {
        Self { warning: true, ..self }
    }

    /// Places it at `span`, which starts no earlier than any that `cursor` has been used for.
    pub(crate) fn at(self, file: Option<&str>, cursor: &mut Cursor<'_>, span: Range<usize>) -> Self {
        cursor.advance(span.start);
        let Cursor { text, line, line_start, column, .. } = *cursor;
        let head = &text[line_start..span.start];
        let shown_from = head.char_indices().nth_back(CONTEXT).map_or(0, |(at, _)| at);
        let rest: String = text[span.start..]
            .chars()
            .take_while(|letter| !matches!(letter, '\n' | '\r'))
            .take(2 * CONTEXT + 1)
            .collect();
        let (marked, tail) = rest.split_at(span.len().min(rest.len()));

        let mut excerpt = String::from(if shown_from > 0 { "..." } else { "" });
        excerpt += &printable(&head[shown_from..]);
        let start = excerpt.len();
        excerpt += &printable(&shortened(marked, CONTEXT));
        let underlined = start..excerpt.len();
        excerpt += &printable(&shortened(tail, CONTEXT));

        let place = Place { file: file.map(printable), span, line, column, excerpt, underlined };
        Self { place: Some(place), ..self }
    }

    pub(crate) fn render(&self, with_level: bool) -> String {
        let level = if self.warning { Level::WARNING } else { Level::ERROR };
        let level = if with_level { level } else { level.no_name() };
        let mut group = Group::with_title(level.primary_title(&self.message));
        if let Some(Place { line, excerpt, underlined, .. }) = &self.place {
            let underline = AnnotationKind::Primary.span(underlined.clone());
            group = group.element(Snippet::source(excerpt).line_start(*line).annotation(underline));
        }
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let drawn = Renderer::plain().render(&[group.elements(help)]);
        let Some(Place { file: Some(file), line, column, .. }) = &self.place else { return drawn };
        // The renderer would count the column in the excerpt, where escapes and cuts have moved it.
        let gutter = " ".repeat(line.to_string().len());
        drawn.replacen('\n', &format!("\n{gutter}--> {file}:{line}:{column}\n"), 1)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(true))
    }
}

/// Counts lines and columns in one pass over a text. LF, CRLF and CR each end a line.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
    line_start: usize,
    column: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1, line_start: 0, column: 1 }
    }

    fn advance(&mut self, to: usize) {
        for letter in self.text[self.offset..to].chars() {
            self.offset += letter.len_utf8();
            match letter {
                '\r' if self.text[self.offset..].starts_with('\n') => {}
                '\n' | '\r' => (self.line, self.line_start, self.column) = (self.line + 1, self.offset, 1),
                '\u{feff}' if self.column == 1 => self.line_start = self.offset,
                _ => self.column += 1,
            }
        }
    }
}

/// The line, counted from 1, that holds the byte at `offset`.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    let mut cursor = Cursor::new(text);
    cursor.advance(offset);
    cursor.line
}

/// `text`, cut after `most` characters.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// `text` with whatever a terminal would obey or hide written as an escape.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '"' | '\'' | '\\' | '\t' => shown.push(letter),
            _ => shown.extend(letter.escape_debug()),
        }
    }
    shown
}
