//! Recorded traffic: access logs, W3C logs, CSV, TSV and JSON Lines, read into requests.
//!
//! A [`Format`](format::Format) turns each line into the [`LineFields`](fields::LineFields) that the policies need, under
//! the names that a [`Preset`](presets::Preset) or the command line gives. An [`RequestReader`](entry::RequestReader)
//! checks their values and makes an [`RecordedRequest`] of them.

mod access_log;
mod entry;
mod fields;
mod format;
mod input;
mod json_lines;
mod lines;
mod presets;
mod recording;
mod row;
mod summary;
mod table;
mod template;
mod time;
mod values;
mod w3c;

pub use entry::{RecordedOutcome, RecordedRequest};
pub use format::NamedFormat;
pub use lines::Lines;
pub use recording::read;
pub use row::{Row, SEPARATORS};
pub use summary::TrafficSummary;
pub use time::{DAY, HOUR, MINUTE, SECOND, duration};
pub use values::{failed, status};
