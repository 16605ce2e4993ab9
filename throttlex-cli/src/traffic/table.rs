//! CSV and TSV with a header.

use super::fields::{FieldPosition, LineFields, TIME};
use super::lines::{Line, Lines, ReadResult, SkipCause};
use super::row::{Row, SEPARATORS};

pub struct CsvTable {
    pub names: Vec<String>,
    pub separator: u8,
    /// For each wanted field, its column.
    places: Vec<Option<FieldPosition>>,
    row: Row,
}

/// A line that names the time, and so may head a table.
pub struct Header {
    /// How many wanted fields it names.
    pub found: usize,
    pub names: Vec<String>,
    pub separator: u8,
}

impl Header {
    /// Splits `line` where that gives most wanted fields.
    pub fn of(line: &Line, fields: &LineFields) -> Option<Self> {
        let split = |separator| {
            let mut row = Row::default();
            row.split(line.bounded().ok()?, separator).ok().filter(|open| !open)?;
            let names = row.cells().take(row.filled()).map(|name| String::from_utf8_lossy(name).into_owned());
            let names: Vec<_> = names.collect();
            let has = |index: &usize| fields.place(*index, names.iter().map(String::as_str)) != Ok(None);
            let found = has(&TIME).then(|| (0..fields.0.len()).filter(has).count())?;
            Some(Self { found, names, separator })
        };
        SEPARATORS.into_iter().filter_map(split).max_by_key(|header| (header.found, header.names.len()))
    }
}

impl CsvTable {
    pub fn new(names: Vec<String>, separator: u8, fields: &LineFields) -> Result<Self, SkipCause> {
        let places = fields.locate(names.iter().map(String::as_str))?;
        Ok(Self { names, separator, places, row: Row::default() })
    }

    /// Fills in `fields` from the row that starts on `line`, and says whether it had anything in it.
    pub fn read(&mut self, line: &Line, lines: &mut Lines, fields: &mut LineFields) -> ReadResult<bool> {
        Ok(self.row.read(line, lines, self.separator, Some(self.names.len()))?.map(|()| {
            let filled = !self.row.is_blank();
            for (index, place) in self.places.iter().enumerate().filter(|_| filled) {
                match place {
                    Some(place) => fields.set(index, place.source, self.row.cell(place.column)),
                    None => fields.clear(index),
                }
            }
            filled
        }))
    }
}
