//! CSV and TSV with a header.

use super::fields::{Fields, TIME};
use super::lines::{Cause, Line, Lines, Parsed};
use super::row::{Row, SEPARATORS};

pub struct Table {
    pub names: Vec<String>,
    separator: u8,
    /// For each wanted field, its column.
    columns: Vec<Result<Option<usize>, Cause>>,
    row: Row,
}

impl Table {
    /// The table that `line` heads, if it names the time. It is split where that gives most wanted fields.
    pub fn under(line: &Line, fields: &Fields) -> Option<Self> {
        let split = |separator| {
            let mut row = Row::default();
            row.split(line.bounded().ok()?, separator).ok().filter(|open| !open)?;
            let names = row.cells().take(row.filled()).map(|name| String::from_utf8_lossy(name).into_owned());
            let names: Vec<_> = names.collect();
            let find = |source| fields.find(source, names.iter().map(String::as_str));
            (find(&fields.0[TIME].source) != Ok(None)).then_some(())?;
            let columns = fields.0.iter().map(|field| find(&field.source)).collect();
            Some(Self { names, separator, columns, row })
        };
        SEPARATORS.into_iter().filter_map(split).max_by_key(|table| (table.found(), table.names.len()))
    }

    /// How many wanted fields it has.
    pub fn found(&self) -> usize {
        self.columns.iter().filter(|column| **column != Ok(None)).count()
    }

    /// Why no row can be read, if none can.
    pub fn ambiguity(&self) -> Option<&Cause> {
        self.columns.iter().find_map(|column| column.as_ref().err())
    }

    /// Fills in `fields` from the row that starts on `line`, and says whether it had anything in it.
    pub fn read(&mut self, line: &Line, lines: &mut Lines, fields: &mut Fields) -> Parsed<bool> {
        Ok(self.row.read(line, lines, self.separator, Some(self.names.len()))?.map(|()| {
            let filled = !self.row.is_blank();
            for (index, column) in self.columns.iter().enumerate().filter(|_| filled) {
                fields.set(index, column.iter().flatten().next().map(|column| self.row.cell(*column)));
            }
            filled
        }))
    }
}
