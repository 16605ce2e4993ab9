//! A failure, and its table.

use std::fmt;

use super::property::Property;
use super::timeline::Timeline;
use super::wording::span;

/// How many of a long timeline's last rows are printed.
const MAX_ROWS: usize = 40;

/// A timeline on which a store was wrong. `Display` and `Debug` both print the report.
#[derive(Clone)]
#[non_exhaustive]
pub struct Failure {
    /// The property and the seed that generated it. `None` for a timeline that was given.
    pub origin: Option<(Property, u64)>,
    /// What the store did wrong, in a sentence or two.
    pub finding: String,
    /// The shortest timeline found that fails.
    pub timeline: Timeline,
    /// Its calls. The last is the one that was wrong.
    pub rows: Vec<Row>,
}

/// One call in a [`Failure`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// Microseconds from the timeline's start.
    pub time: i64,
    /// Which of the stores that `open` gave was called, counting from 1. `None` if it was all of them.
    pub handle: Option<usize>,
    /// What the store was asked.
    pub request: String,
    /// What it should have answered.
    pub expected: String,
    /// What it answered.
    pub actual: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((property, _)) = self.origin {
            writeln!(f, "The store fails `{property}`: {}", property.promise())?;
        }
        writeln!(f, "{}\n", self.finding)?;
        let mut table = vec![["#", "time", "handle", "request", "expected", "actual"].map(String::from)];
        for (index, row) in self.rows.iter().enumerate().skip(self.rows.len().saturating_sub(MAX_ROWS)) {
            let mark = if index + 1 == self.rows.len() { "> " } else { "" };
            let time = format!("{}{}", if row.time < 0 { "-" } else { "" }, span(row.time.unsigned_abs()));
            let Row { handle, request, expected, actual, .. } = row.clone();
            let handle = handle.map_or_else(|| "all".into(), |handle| handle.to_string());
            table.push([format!("{mark}{}", index + 1), time, handle, request, expected, actual]);
        }
        let [number, time, handle, request, expected] = [0, 1, 2, 3, 4].map(|column| {
            table
                .iter()
                .flat_map(|row| row[column].lines())
                .map(|line| line.chars().count())
                .max()
                .unwrap_or(0)
        });
        for row in &table {
            for line in 0..row.iter().map(|cell| cell.lines().count()).max().unwrap_or(0) {
                let [a, b, c, d, e, g] = row.each_ref().map(|cell| cell.lines().nth(line).unwrap_or(""));
                writeln!(f, "{a:>number$} | {b:>time$} | {c:>handle$} | {d:request$} | {e:expected$} | {g}")?;
            }
        }
        write!(f, "\nTime counts from {} microseconds after the Unix epoch.", self.timeline.start)?;
        match self.origin {
            Some((_, seed)) => write!(f, " Repeat with THROTTLEX_SEED={seed} or `Kit::seed({seed})`."),
            None => Ok(()),
        }
    }
}

/// The report again, so that `unwrap` prints something readable.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Failure {}
