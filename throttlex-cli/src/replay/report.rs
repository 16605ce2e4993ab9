//! What a replay has found, in the form that the terminal and the page both show.

use anyhow::Result;
use throttlex::Policy;

use super::chart::Chart;
use super::headroom::LimitPeaks;
use super::ranking::Ranking;
use super::stats::{DeniedKeys, Difference, ReplayStats};
use super::time_series::{Counts, TimeSeries};
use crate::table::Align;
use crate::traffic::TrafficSummary;
use crate::wording::{number, share};

/// How many rules get a chart of their own on the page.
const RULE_CHARTS: usize = 24;

/// All its text is safe in a terminal.
pub struct Report {
    pub title: String,
    pub subtitle: String,
    pub totals: Vec<Total>,
    /// What to know before trusting the figures.
    pub caveats: Vec<String>,
    pub coarse: TimeSeries,
    pub fine: TimeSeries,
    pub sections: Vec<Section>,
}

/// A count of requests.
pub struct Total {
    pub name: &'static str,
    pub count: String,
    pub share: String,
    /// What it is made of.
    pub detail: String,
}

pub struct Section {
    pub heading: String,
    pub columns: &'static [(&'static str, Align)],
    pub rows: Vec<Vec<String>>,
    /// Only the page has room for them.
    pub charts: Vec<Chart>,
}

impl Report {
    /// `top` is the length of each ranking.
    pub fn new(
        policy_name: &str,
        recording: &TrafficSummary,
        stats: ReplayStats,
        caveats: Vec<String>,
        top: usize,
    ) -> Result<Self> {
        let Counts { admitted, denied } = stats.fine.total;
        let total = |name, count, parts: &mut dyn Iterator<Item = (&str, u64)>| {
            let parts = parts
                .filter(|(_, count)| *count > 0)
                .map(|(what, count)| format!("{} {what}", number(count)));
            let detail = parts.collect::<Vec<_>>().join(", ");
            Total { name, count: number(count), share: share(count, recording.requests), detail }
        };
        let totals = vec![
            total(
                "admitted",
                admitted,
                &mut [("exempt", stats.exempt), ("under no rule", stats.unmatched)].into_iter(),
            ),
            total("denied", denied, &mut stats.reasons.iter().map(|(reason, count)| (*reason, *count))),
        ];

        let policy = stats.denied.policy;
        let (denied, shadowed) = (stats.denied.tally.rank(top)?, stats.shadowed.tally.rank(top)?);
        let (mut rows, mut charts) = (Vec::new(), Vec::new());
        for (index, rule) in stats.rules.into_iter().enumerate() {
            let (name, counts) = (rule_name(&policy, index), rule.time_series.total);
            let keys = denied.keys.get(&index).or(shadowed.keys.get(&index)).copied().unwrap_or(0);
            let figures = [rule.matched, counts.admitted, counts.denied, rule.matched - counts.all(), keys];
            rows.push([name.clone()].into_iter().chain(figures.map(number)).collect());
            charts.extend((counts.all() > 0 && policy.rules().len() > 1).then_some((name, rule.time_series)));
        }
        charts.sort_by_key(|(_, time_series)| std::cmp::Reverse(time_series.total.denied));
        let charts = charts
            .into_iter()
            .take(RULE_CHARTS)
            .map(|(name, time_series)| Chart::over_time(name, &time_series));
        let columns = &[
            ("rule", Align::Left),
            ("matched", Align::Right),
            ("admitted", Align::Right),
            ("denied", Align::Right),
            ("denied by others", Align::Right),
            ("keys denied", Align::Right),
        ];
        let mut sections = vec![
            Section { heading: "Rules".into(), columns, rows, charts: charts.collect() },
            Section::headroom(&policy, stats.headroom.finish()?),
            Section::ranking("Keys denied most".into(), &policy, denied),
            Section::ranking("Keys that shadow rules would deny most".into(), &policy, shadowed),
        ];
        sections.retain(|section| !section.rows.is_empty());

        Ok(Self {
            title: format!("{policy_name} on {}", recording.source),
            subtitle: recording.summary(),
            totals,
            caveats,
            coarse: stats.coarse,
            fine: stats.fine,
            sections,
        })
    }

    /// Adds the comparison with another policy. Each policy comes with what only it denies, this one first.
    pub fn compare(&mut self, sides: [(&str, Difference); 2], top: usize) -> Result<()> {
        let requests = self.fine.total.all();
        let (mut rows, mut rankings) = (Vec::new(), Vec::new());
        let heading = format!("Against {}", sides[1].0);
        let both_deny = self.fine.total.denied - sides[0].1.time_series.total.denied;
        for (name, Difference { time_series, denied_keys: DeniedKeys { policy, tally, .. } }) in sides {
            let (only, ranking) = (time_series.total.denied, tally.rank(top)?);
            let figures = [requests - both_deny - only, both_deny + only, only, ranking.all_keys()];
            rows.push([name.to_owned()].into_iter().chain(figures.map(number)).collect());
            if only > 0 {
                let caption = format!("Of what the other policy admits, {name} denies {}", number(only));
                let section = Section::ranking(format!("Denied only by {name}"), &policy, ranking);
                rankings.push(Section { charts: vec![Chart::over_time(caption, &time_series)], ..section });
            }
        }
        let columns = &[
            ("policy", Align::Left),
            ("admitted", Align::Right),
            ("denied", Align::Right),
            ("denied only by it", Align::Right),
            ("keys", Align::Right),
        ];
        let heading =
            if rankings.is_empty() { format!("{heading}: nobody is treated differently") } else { heading };
        self.sections.push(Section { heading, columns, rows, charts: Vec::new() });
        self.sections.extend(rankings);
        Ok(())
    }
}

impl Section {
    fn headroom(policy: &Policy, mut limits: Vec<LimitPeaks>) -> Self {
        let row = |LimitPeaks { rule, limit, capacity, peaks }: &LimitPeaks| {
            let [median, high, _, highest] = peaks.percentiles();
            let peak = |peak: u64| if peak > *capacity { "over".into() } else { number(peak) };
            let headroom =
                if highest < *capacity { share(capacity - highest, *capacity) } else { "none".into() };
            let (keys, over) = (number(peaks.keys()), number(peaks.keys_above(*capacity)));
            vec![
                rule_name(policy, *rule),
                limit.to_string(),
                keys,
                peak(median),
                peak(high),
                peak(highest),
                over,
                headroom,
            ]
        };
        let rows = limits.iter().map(row).collect();
        limits.retain(|limit| policy.rules()[limit.rule].per().is_some());
        limits.sort_by_key(|limit| std::cmp::Reverse(limit.peaks.keys_above(limit.capacity)));
        let chart =
            |it: &LimitPeaks| Chart::headroom(format!("{}: {}", rule_name(policy, it.rule), it.limit), it);
        let columns = &[
            ("rule", Align::Left),
            ("limit", Align::Left),
            ("keys", Align::Right),
            ("median", Align::Right),
            ("99th", Align::Right),
            ("highest", Align::Right),
            ("keys over", Align::Right),
            ("headroom", Align::Right),
        ];
        let charts = limits.iter().take(RULE_CHARTS).map(chart).collect();
        Self { heading: "Headroom, by each key's peak use".into(), columns, rows, charts }
    }

    fn ranking(heading: String, policy: &Policy, ranking: Ranking) -> Self {
        let rows = ranking.top.into_iter().map(|denials| {
            vec![
                number(denials.count),
                denials.line.to_string(),
                rule_name(policy, denials.rule),
                denials.key,
            ]
        });
        let columns = &[
            ("denied", Align::Right),
            ("first line", Align::Right),
            ("rule", Align::Left),
            ("key", Align::Left),
        ];
        Self { heading, columns, rows: rows.collect(), charts: Vec::new() }
    }
}

fn rule_name(policy: &Policy, position: usize) -> String {
    match policy.rules().get(position) {
        Some(rule) if rule.terms().shadow => format!("{} (shadow)", rule.name()),
        Some(rule) => rule.name().to_string(),
        None => "(deny line)".into(),
    }
}
