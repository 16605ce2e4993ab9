//! The cells of a CSV or TSV row.
//!
//! The `csv` crate accepts any quoting, so one stray quote swallows the requests that follow it, and it keeps
//! the quotes of a cell that follows `, `. Here a row that is quoted wrongly costs one line, with a cause.

use super::lines::{Line, Lines, MAX_LINE, ReadResult, SkipCause};

/// What may stand between cells, the least likely to be plain text first.
pub const SEPARATORS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// How many lines a row with quoted line breaks may go on for.
const MAX_BREAKS: usize = 200;

#[derive(Default)]
pub struct Row {
    bytes: Vec<u8>,
    /// Where each cell ends.
    ends: Vec<usize>,
}

impl Row {
    /// Reads the row that starts on `first`. Unless it is blank it must have `width` cells, or more that are
    /// empty. If it cannot be read, the lines after the first are still to come.
    pub fn read(
        &mut self,
        first: &Line,
        lines: &mut Lines,
        separator: u8,
        width: Option<usize>,
    ) -> ReadResult<()> {
        let (mut open, mut further) =
            (first.bounded().and_then(|text| self.split(text, separator)), Vec::new());
        while open == Ok(true) && further.len() < MAX_BREAKS && self.bytes.len() <= MAX_LINE {
            let Some(line) = lines.next_line()? else { break };
            self.bytes.push(b'\n');
            open = line.bounded().and_then(|text| self.extend(text, separator, true));
            further.push(line);
        }
        let read = match open {
            Ok(false) => self.fits(width),
            Err(cause) if further.is_empty() => Err(cause),
            _ => Err("a quote is never closed".into()),
        };
        if read.is_ok() {
            return Ok(read);
        }
        lines.put_back(further);
        if separator != b'\t' || first.bounded().is_err() {
            return Ok(read);
        }
        // Many programs write TSV with no quoting at all.
        self.clear();
        first.text.split(|byte| *byte == separator).for_each(|cell| self.end_cell(cell));
        Ok(self.fits(width))
    }

    /// Starts a row with one line, and says whether a quote is still open.
    pub fn split(&mut self, text: &[u8], separator: u8) -> Result<bool, SkipCause> {
        self.clear();
        self.extend(text, separator, false)
    }

    pub fn cell(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[index]]
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> + Clone {
        (0..self.ends.len()).map(|index| self.cell(index))
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.is_empty()
    }

    /// How many cells there are up to the last that is not empty.
    pub fn filled(&self) -> usize {
        self.ends.iter().position(|end| *end == self.bytes.len()).map_or(0, |last| last + 1)
    }

    fn extend(&mut self, mut rest: &[u8], separator: u8, mut quoted: bool) -> Result<bool, SkipCause> {
        loop {
            if quoted {
                let quote = memchr::memchr(b'"', rest);
                self.bytes.extend_from_slice(&rest[..quote.unwrap_or(rest.len())]);
                let Some(quote) = quote else { return Ok(true) };
                rest = &rest[quote + 1..];
                if let [b'"', after @ ..] = rest {
                    self.bytes.push(b'"');
                    rest = after;
                    continue;
                }
            }
            let end = memchr::memchr(separator, rest);
            let cell = rest[..end.unwrap_or(rest.len())].trim_ascii();
            if quoted && !cell.is_empty() {
                return Err("a cell goes on after its closing quote".into());
            }
            quoted = cell.starts_with(b"\"");
            if quoted {
                rest = &rest.trim_ascii_start()[1..];
                continue;
            }
            self.end_cell(cell);
            let Some(end) = end else { return Ok(false) };
            rest = &rest[end + 1..];
        }
    }

    fn end_cell(&mut self, cell: &[u8]) {
        self.bytes.extend_from_slice(cell.trim_ascii());
        self.ends.push(self.bytes.len());
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    fn fits(&self, width: Option<usize>) -> Result<(), SkipCause> {
        match width {
            Some(width) if !self.is_blank() && (self.ends.len() < width || self.filled() > width) => {
                Err(format!("the header has {width} cells, and this row {}", self.ends.len()))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &'static str, separator: u8) -> Vec<String> {
        let (mut lines, mut row, mut rows) = (Lines::new(text.as_bytes()), Row::default(), Vec::new());
        while let Some(line) = lines.next_filled().unwrap() {
            let read = row.read(&line, &mut lines, separator, Some(2)).unwrap();
            let cells: Vec<_> = row.cells().map(String::from_utf8_lossy).collect();
            rows.push(format!("{} {}", line.number, read.err().unwrap_or(cells.join("|"))));
        }
        rows
    }

    #[test]
    fn quotes_keep_separators_spaces_and_line_breaks() {
        let text = "a , \" b,\"\"c\"\" \" \n\"d\r\n\r\ne\",5\" disk\n\"\",x,";
        assert_eq!(rows(text, b','), ["1 a| b,\"c\" ", "2 d\n\ne|5\" disk", "5 |x|"]);
    }

    #[test]
    fn a_stray_quote_costs_one_line() {
        let read = rows("1,\"a\n2,b\n3,\"c\"\n4,\"d\"e\n5\n6,\"f\n7,g", b',');
        let wanted = [
            "1 a quote is never closed",
            "2 2|b",
            "3 3|c",
            "4 a cell goes on after its closing quote",
            "5 the header has 2 cells, and this row 1",
            "6 a quote is never closed",
            "7 7|g",
        ];
        assert_eq!(read, wanted);
    }

    #[test]
    fn tsv_may_be_quoted_or_not() {
        assert_eq!(rows("1\t\"a\tb\"\n2\t\"c\n\t\"d\" e", b'\t'), ["1 1|a\tb", "2 2|\"c", "3 |\"d\" e"]);
    }
}
