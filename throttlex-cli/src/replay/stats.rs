//! Counting what a policy does to the traffic.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use throttlex::policy::Flow;
use throttlex::{Key, Policy, Reason, Request};

use super::headroom::Headroom;
use super::ranking::DenialCounts;
use super::time_series::{Axis, TimeSeries};
use crate::key_label::{key_label, names, values};
use crate::player::{AppliedRule, PlayedRequest, Rejection};
use crate::traffic::{RecordedRequest, TrafficSummary};

/// How many steps a chart has at most.
const TERMINAL_STEPS: usize = 24;
const PAGE_STEPS: usize = 150;

pub struct ReplayStats {
    pub coarse: TimeSeries,
    pub fine: TimeSeries,
    pub exempt: u64,
    pub unmatched: u64,
    pub reasons: BTreeMap<&'static str, u64>,
    /// The line of the first request that lacked a cost.
    pub first_invalid: Option<u64>,
    /// The line of the first request that the HTTP gate refused, and why.
    pub first_unreadable: Option<(u64, String)>,
    pub rules: Vec<RuleStats>,
    pub headroom: Headroom,
    pub denied: DeniedKeys,
    pub shadowed: DeniedKeys,
}

#[derive(Clone)]
pub struct RuleStats {
    pub matched: u64,
    /// How many of those lacked an attribute of the key.
    pub keyless: u64,
    /// Leaves out what other rules denied.
    pub time_series: TimeSeries,
}

/// Who a policy denied.
pub struct DeniedKeys {
    pub policy: Policy,
    pub tally: DenialCounts,
    /// The names in `deny` lines. Such a line has no key, so their values say who it was.
    denied_by: BTreeSet<String>,
}

/// The requests that only one of two policies denies.
pub struct Difference {
    /// Requests that only this policy denies count as denied, and those that both admit as admitted.
    pub time_series: TimeSeries,
    pub denied_keys: DeniedKeys,
}

impl ReplayStats {
    pub fn new(policy: &Policy, recording: &TrafficSummary) -> Self {
        let rule = RuleStats { matched: 0, keyless: 0, time_series: time_series(recording, PAGE_STEPS) };
        Self {
            coarse: time_series(recording, TERMINAL_STEPS),
            fine: time_series(recording, PAGE_STEPS),
            exempt: 0,
            unmatched: 0,
            reasons: BTreeMap::new(),
            first_invalid: None,
            first_unreadable: None,
            headroom: Headroom::new(policy.rules().len()),
            rules: vec![rule; policy.rules().len()],
            denied: DeniedKeys::new(policy),
            shadowed: DeniedKeys::new(policy),
        }
    }

    pub fn count(
        &mut self,
        entry: &RecordedRequest<'_>,
        request: &Request<'_>,
        played: &PlayedRequest<'_>,
    ) -> Result<()> {
        let admitted = played.answer.is_ok();
        self.coarse.count(entry.time, admitted);
        self.fine.count(entry.time, admitted);
        self.exempt += u64::from(played.flow == Flow::Exempt);
        self.unmatched += u64::from(played.flow == Flow::Rules && played.applied.is_empty());
        for applied in played.applied {
            let rule = &mut self.rules[applied.rule];
            rule.matched += 1;
            rule.keyless += u64::from(applied.lacks_key);
            if admitted || applied.denies {
                rule.time_series.count(entry.time, !applied.denies);
            }
            if admitted && applied.denies {
                self.shadowed.count_rule(entry, request, applied)?;
            }
        }
        for one in played.uses {
            let applied = &played.applied[one.applied];
            self.headroom.count(applied.rule, &applied.key, one)?;
        }
        let Err(denied) = &played.answer else { return Ok(()) };
        *self.reasons.entry(denied.reason().as_str()).or_default() += 1;
        if let Rejection::Unreadable(why) = denied {
            self.first_unreadable.get_or_insert_with(|| (entry.line, why.to_string()));
        } else if denied.reason() == Reason::Invalid {
            self.first_invalid.get_or_insert(entry.line);
        }
        self.denied.count(entry, request, played)
    }
}

impl DeniedKeys {
    fn new(policy: &Policy) -> Self {
        let lines: Vec<_> = policy.gates().map(|gate| gate.to_string()).collect();
        let words: BTreeSet<_> =
            lines.iter().filter_map(|line| line.strip_prefix("deny ")).flat_map(names).collect();
        let denied_by = policy.attributes().filter(|name| words.contains(name)).map(str::to_owned).collect();
        Self { policy: policy.clone(), tally: DenialCounts::new(), denied_by }
    }

    /// Counts a denial. One by a `deny` line goes to the position after the last rule.
    fn count(
        &mut self,
        entry: &RecordedRequest<'_>,
        request: &Request<'_>,
        played: &PlayedRequest<'_>,
    ) -> Result<()> {
        if let Some(applied) = played.applied.iter().find(|applied| applied.denies) {
            return self.count_rule(entry, request, applied);
        }
        if played.flow != Flow::Forbidden {
            return Ok(());
        }
        let who = values(self.denied_by.iter().map(String::as_str), request);
        self.tally.count(self.policy.rules().len(), who.to_key_bytes(), entry.line, || who)
    }

    fn count_rule(
        &mut self,
        entry: &RecordedRequest<'_>,
        request: &Request<'_>,
        applied: &AppliedRule,
    ) -> Result<()> {
        let label = || key_label(&self.policy.rules()[applied.rule], &applied.key, request);
        self.tally.count(applied.rule, applied.key, entry.line, label)
    }
}

impl Difference {
    pub fn new(policy: &Policy, recording: &TrafficSummary) -> Self {
        Self { time_series: time_series(recording, PAGE_STEPS), denied_keys: DeniedKeys::new(policy) }
    }

    /// Counts what this policy did with a request that the other one admitted.
    pub fn count(
        &mut self,
        entry: &RecordedRequest<'_>,
        request: &Request<'_>,
        played: &PlayedRequest<'_>,
    ) -> Result<()> {
        self.time_series.count(entry.time, played.answer.is_ok());
        if played.answer.is_ok() { Ok(()) } else { self.denied_keys.count(entry, request, played) }
    }
}

fn time_series(recording: &TrafficSummary, steps: usize) -> TimeSeries {
    TimeSeries::new(Axis::covering(recording.first, recording.last, steps))
}
