//! The W3C extended log format: a table whose header is the latest `#LineFields:` line.

use super::fields::LineFields;
use super::lines::{Line, Lines, ReadResult};
use super::presets::{IIS, Preset, W3C};
use super::table::CsvTable;

#[derive(Default)]
pub struct W3cLog {
    pub table: Option<CsvTable>,
}

impl W3cLog {
    /// The preset for a log that starts with these lines, if it is one.
    pub fn recognize(head: &[Line]) -> Option<&'static Preset> {
        let has = |directive: &str| {
            let mut directives =
                head.iter().take_while(|line| line.text.first().is_none_or(|first| *first == b'#'));
            directives.any(|line| line.text.starts_with(directive.as_bytes()))
        };
        has("#Fields:").then(|| if has("#Software: Microsoft") { &IIS } else { &W3C })
    }

    /// Fills in `fields` from `line`, and says whether it was a request.
    pub fn read(&mut self, line: &Line, lines: &mut Lines, fields: &mut LineFields) -> ReadResult<bool> {
        if let Some(names) = line.text.strip_prefix(b"#Fields:") {
            let names = String::from_utf8_lossy(names).split_whitespace().map(str::to_owned).collect();
            self.table = None;
            return Ok(CsvTable::new(names, b' ', fields)
                .map(|table| self.table = Some(table))
                .map(|()| false));
        }
        match &mut self.table {
            _ if line.text.starts_with(b"#") => Ok(Ok(false)),
            Some(table) => {
                table.separator = if line.text.contains(&b'\t') { b'\t' } else { b' ' };
                table.read(line, lines, fields)
            }
            None => Ok(Err("no `#Fields:` line says what it holds".into())),
        }
    }
}
