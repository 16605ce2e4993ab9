//! What a file of traffic turned out to hold.

use std::time::Duration;

use throttlex::store::Micros;

use super::entry::RecordedRequest;
use crate::wording::{counted, moment, span};

pub struct TrafficSummary {
    /// The file's name, safe to print.
    pub source: String,
    pub requests: u64,
    pub first: Micros,
    pub last: Micros,
    pub has_durations: bool,
    pub has_outcomes: bool,
    pub has_statuses: bool,
    /// Warnings about how the traffic was read.
    pub caveats: Vec<String>,
}

impl TrafficSummary {
    pub(super) fn new(source: String) -> Self {
        Self {
            source,
            requests: 0,
            first: Micros::MAX,
            last: 0,
            has_durations: false,
            has_outcomes: false,
            has_statuses: false,
            caveats: Vec::new(),
        }
    }

    pub(super) fn count(&mut self, entry: &RecordedRequest<'_>) {
        self.requests += 1;
        (self.first, self.last) = (self.first.min(entry.time), self.last.max(entry.time));
        self.has_durations |= entry.outcome.duration.is_some();
        self.has_outcomes |= entry.outcome.is_failure().is_some();
        self.has_statuses |= entry.outcome.status.is_some();
    }

    /// `5 requests from 2026-01-05 09:00:00 to 2026-01-05 09:00:03 UTC (3s)`.
    pub fn summary(&self) -> String {
        let [first, last] = [self.first, self.last].map(|time| moment(time, "%Y-%m-%d %H:%M:%S"));
        let length = span(Duration::from_micros(self.last - self.first));
        format!("{} from {first} to {last} UTC ({length})", counted(self.requests, "request"))
    }
}
