//! Telling a file's format from its first lines.

use anyhow::{Result, bail};

use super::access_log::{self, AccessLog};
use super::fields::{Fields, TIME};
use super::json_lines;
use super::lines::{Line, Lines, MAX_LINE, Parsed};
use super::table::Table;
use crate::console::warn;
use crate::wording::{NOT_UTF_8, excerpt};

/// How many lines are searched for a header or a first request.
const HEAD: usize = 200;

pub enum Format {
    AccessLog(AccessLog),
    /// With the keys of the first object.
    JsonLines(Vec<String>),
    Table(Table),
}

impl Format {
    /// Leaves `lines` at the first that may be a request.
    pub fn detect(lines: &mut Lines, fields: &Fields) -> Result<Self> {
        let (mut head, mut bytes) = (Vec::from_iter(lines.next_filled()?), 0);
        while head.len() < HEAD
            && bytes <= 2 * MAX_LINE
            && let Some(line) = lines.next_line()?
        {
            bytes += line.text.len();
            head.push(line);
        }
        if head
            .iter()
            .flat_map(|line| &line.text)
            .filter(|byte| !byte.is_ascii_whitespace())
            .take(2)
            .eq(b"[{")
        {
            bail!("it is one JSON array: write one object on each line, as `jq -c '.[]'` does");
        }
        // Export details above a table can name a time too, so the line that names most is its header.
        let tables = head.iter().enumerate().filter_map(|(at, line)| Some((at, Table::under(line, fields)?)));
        let header = tables.min_by_key(|(_, table)| std::cmp::Reverse(table.found()));
        let above = &head[..header.as_ref().map_or(head.len(), |(at, _)| at + 1)];
        let format = match (above.iter().find_map(|line| Self::headless(line, fields)), header) {
            (Some(format), _) => format,
            (None, Some((at, table))) => {
                if let Some(cause) = table.ambiguity() {
                    bail!("line {}: {cause}", head[at].number);
                }
                if at > 0 {
                    warn(format_args!(
                        "the header is on line {}, and what is above it is skipped",
                        head[at].number
                    ));
                }
                head.drain(..=at);
                Self::Table(table)
            }
            (None, None) => bail!(why_unknown(&head, &fields.0[TIME].source)),
        };
        lines.put_back(head);
        Ok(format)
    }

    /// Fills in `fields` from the request that starts on `line`, and says whether there was one.
    pub fn read(&mut self, line: &Line, lines: &mut Lines, fields: &mut Fields) -> Parsed<bool> {
        let read = match self {
            Self::Table(table) => return table.read(line, lines, fields),
            Self::AccessLog(log) => line.bounded().and_then(|text| log.read(text, fields)),
            Self::JsonLines(_) => line.bounded().and_then(|text| json_lines::read(text, fields)),
        };
        Ok(read.map(|()| true))
    }

    /// Says which fields there are to choose from.
    pub fn offer(&self) -> String {
        match self {
            Self::AccessLog(_) => {
                let (common, combined) = access_log::NAMES.split_at(7);
                format!(
                    "an access log has {}, and a Combined one {}",
                    common.join(", "),
                    combined.join(" and ")
                )
            }
            Self::JsonLines(names) => format!("the first object has: {}", excerpt(&names.join(", "))),
            Self::Table(table) => {
                let names = table.names.join(", ");
                let is_garbled = names.contains(char::REPLACEMENT_CHARACTER);
                let help = if is_garbled { format!("\n  the header {NOT_UTF_8}") } else { String::new() };
                format!("the columns are: {}{help}", excerpt(&names))
            }
        }
    }

    fn headless(line: &Line, fields: &Fields) -> Option<Self> {
        if json_lines::recognizes(&line.text) {
            return Some(Self::JsonLines(json_lines::names(&line.text)));
        }
        AccessLog::recognizes(&line.text).then(|| Self::AccessLog(AccessLog::new(fields)))
    }
}

fn why_unknown(head: &[Line], time: &str) -> String {
    let Some(first) = head.first() else { return "it is empty".into() };
    match first.bounded().map(str::from_utf8) {
        Err(cause) => format!("line {}: {cause}", first.number),
        Ok(Ok(text)) if !text.contains('\0') => format!(
            "it is not an access log or JSON Lines, and no header names a `{time}` column (name another with \
             --field time=COLUMN); line {} is `{}`",
            first.number,
            excerpt(text)
        ),
        Ok(_) => format!("it {NOT_UTF_8}, plain or gzipped"),
    }
}
