//! Numbers, times and lists as people read them.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use indicatif::HumanCount;
use jiff::{SignedDuration, Timestamp};
use throttlex::store::Micros;

use crate::console::printable;

/// What is said of text that cannot be decoded, after its name.
pub const NOT_UTF_8: &str = "is not UTF-8 text: save the file as UTF-8";

/// `30,969`.
pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// `1 line`, `2 lines`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `3.3%`. Only none is `0%`, and only all is `100%`.
pub fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if part == 0 => "0%".into(),
        _ if part == whole => "100%".into(),
        ..0.1 => "<0.1%".into(),
        99.9.. => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// `1h 30m`, rounded up to a second, or below a minute to a millisecond.
pub fn span(duration: Duration) -> String {
    let unit = if duration.as_secs() < 60 { 1_000 } else { 1_000_000 };
    format!("{:#}", SignedDuration::from_micros((duration.as_micros().div_ceil(unit) * unit) as i64))
}

/// A time in UTC, by a `strftime` pattern.
pub fn moment(time: Micros, pattern: &str) -> String {
    Timestamp::from_microsecond(time as i64)
        .map_or_else(|_| time.to_string(), |at| at.strftime(pattern).to_string())
}

/// `a, b, c`, or `none`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// Somebody else's text, safe to print and of bounded length.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}...", text[..end].escape_debug()),
        None => text.escape_debug().to_string(),
    }
}

pub fn path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_never_rounds_to_none_or_all() {
        let shares = [0, 1, 3_333, 99_999, 100_000].map(|part| share(part, 100_000));
        assert_eq!(shares, ["0%", "<0.1%", "3.3%", ">99.9%", "100%"]);
    }

    #[test]
    fn a_span_is_never_shorter_than_the_wait() {
        let spans = [1, 1_500_001, 3_599_000_001].map(|micros| span(Duration::from_micros(micros)));
        assert_eq!(spans, ["1ms", "1s 501ms", "1h"]);
    }
}
