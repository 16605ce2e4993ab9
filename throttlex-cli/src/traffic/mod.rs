//! Recorded traffic: access logs, CSV, TSV and JSON Lines, read into requests in time order.
//!
//! A [`Format`](format::Format) turns each line into the [`Fields`](fields::Fields) that the policies need,
//! which become an [`Entry`]. Entries are sorted outside memory, so a file of any size and order fits.

mod access_log;
mod entry;
mod fields;
mod format;
mod input;
mod json_lines;
mod lines;
mod recording;
mod row;
mod table;
mod time;

pub use entry::Entry;
pub use lines::Lines;
pub use recording::{Census, Recording};
pub use row::{Row, SEPARATORS};
pub use time::SECOND;
