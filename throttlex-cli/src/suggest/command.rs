//! Runs `throttlex suggest`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use throttlex::{Policy, Request};

use super::peaks::{PeakPeriod, Peaks};
use crate::args::{Share, Suggest};
use crate::console::warn;
use crate::distribution::Distribution;
use crate::functions::Functions;
use crate::needs::PolicyInputs;
use crate::sent_request::SentRequest;
use crate::table::{self, Align};
use crate::traffic::{self, TrafficSummary};
use crate::wording::{counted, number, share};

/// How many round limits are shown beside the suggested one.
const ROUND_LIMITS: usize = 6;

pub fn run(args: &Suggest, out: &mut impl Write) -> Result<()> {
    let policy = rule(args, 1).context("--per, --when or --cost is wrong")?;
    let functions = Functions::load(&args.traffic.reading.tables.files)?;
    functions.require_tables(&policy, "the rule")?;
    let (evaluator, wanted) =
        (functions.evaluator(&policy)?, PolicyInputs::of(&[&policy], args.traffic.is_http()));

    let counted_statuses = policy.rules()[0].counted_statuses();

    let (mut peaks, mut counted_requests, mut keyless, mut invalid) = (Peaks::new(), 0, 0, 0);
    let recording = traffic::read(&args.traffic, &wanted, |entry| {
        let sent = SentRequest::new(wanted.names().zip(entry.values.iter().copied()), wanted.is_http);
        let mut request = Request::new();
        if sent.read(&evaluator, &mut request).is_err() {
            invalid += 1;
            return Ok(());
        }
        let mut found = None;
        evaluator.evaluate(&request, |rule| found = Some((rule.key, rule.missing.is_some())));
        let Some((key, lacks_key)) = found else { return Ok(()) };
        let Some(cost) = args.cost.as_ref().map_or(Some(1), |name| request.named_cost(name)) else {
            invalid += 1;
            return Ok(());
        };
        (counted_requests, keyless) = (counted_requests + 1, keyless + u64::from(lacks_key));
        let is_refunded = counted_statuses
            .zip(entry.outcome.status)
            .is_some_and(|(counted, status)| !counted.contains(&status));
        peaks.count(key, entry.time, cost, is_refunded)
    })?;

    let caveats = [
        (invalid > 0).then(|| {
            format!("left out, as any limit would find them invalid: {}", counted(invalid, "request"))
        }),
        (keyless > 0).then(|| {
            format!(
                "{} of {} lack an attribute of the key",
                number(keyless),
                counted(counted_requests, "request")
            )
        }),
        functions.caveat(),
        (recording.last - recording.first < args.period.length()).then(|| {
            format!("the traffic is shorter than one {}, so the limit may be too low", args.period.name())
        }),
    ];
    recording.caveats.iter().chain(caveats.iter().flatten()).for_each(warn);
    ensure!(counted_requests > 0, "the rule counts none of {}", counted(recording.requests, "request"));

    let peaks = peaks.finish()?;
    let rule =
        rule(args, limit(&peaks[args.period as usize], args.share)).context("no limit is that high")?;
    write_figures(args, &recording, counted_requests, &peaks, out)?;
    Ok(write!(out, "{rule}")?)
}

/// A server knows a request's status only once it has answered, so tests of `status` move to `count when`.
fn rule(args: &Suggest, count: u64) -> Result<Policy> {
    let cost = args.cost.as_ref().map(|cost| format!(" cost {cost}")).unwrap_or_default();
    let (per, unit) = (&args.per, args.period.unit());
    let with = |conditions: &str| {
        format!("rule suggested {{\n{conditions}per {per}\nlimit {count}/{unit}{cost}\n}}").parse::<Policy>()
    };
    let reads_status = |policy: &Policy| policy.attributes().any(|name| name == "status");

    let as_written = with(&args.when.as_ref().map(|when| format!("when {when}\n")).unwrap_or_default())?;
    if !args.traffic.is_http() || !reads_status(&as_written) {
        return Ok(as_written);
    }
    let (mut of_request, mut of_status) = (Vec::new(), Vec::new());
    for part in as_written.rules()[0].condition_parts() {
        let parts = if reads_status(&format!("deny when {part}").parse()?) {
            &mut of_status
        } else {
            &mut of_request
        };
        parts.push(format!("({part})"));
    }
    let statement = |(start, parts): (&str, Vec<String>)| match parts.is_empty() {
        true => String::new(),
        false => format!("{start} {}\n", parts.join(" and ")),
    };
    let conditions = [("when", of_request), ("count when", of_status)].map(statement).concat();
    with(&conditions).ok().filter(|policy| !reads_status(policy)).context(
        "a server knows `status` only after it has answered, so a rule can only compare it with status codes, joined to \
         other tests by `and`, as in --when 'path == \"/login\" and status == 401'; if `status` is your own attribute, \
         pass --no-http",
    )
}

/// The lowest count that denies at most `share` of the keys.
fn limit(peaks: &Distribution, share: Share) -> u64 {
    peaks.lowest_with_at_most(share.of(peaks.keys())).max(1)
}

/// Everything but the rule is a comment, so that the whole output is a policy.
fn write_figures(
    args: &Suggest,
    recording: &TrafficSummary,
    counted_requests: u64,
    peaks: &[Distribution; 4],
    out: &mut impl Write,
) -> io::Result<()> {
    let (chosen, unit) = (&peaks[args.period as usize], args.period.unit());
    let (keys, suggested) = (chosen.keys(), limit(chosen, args.share));
    let matching = format!(" in the {} that the rule counts", number(counted_requests));
    let mut lines = vec![
        format!("{}: {}", recording.source, recording.summary()),
        format!(
            "{}{}",
            counted(keys, "key"),
            if counted_requests < recording.requests { &matching } else { "" }
        ),
        String::new(),
        "Peak use of a key".to_owned(),
    ];

    let mut rows =
        vec![["in any"].into_iter().chain(Distribution::COLUMNS).map(String::from).collect::<Vec<_>>()];
    for (period, peaks) in PeakPeriod::ALL.into_iter().zip(peaks) {
        rows.push([period.name().to_owned()].into_iter().chain(peaks.percentiles().map(number)).collect());
    }
    lines.extend(table::lines(
        &[Align::Left, Align::Right, Align::Right, Align::Right, Align::Right],
        rows.iter(),
    ));

    let mut counts = round_limits(chosen.lowest_with_at_most(0));
    counts.push(suggested);
    counts.sort_unstable();
    counts.dedup();
    let mut rows = vec![["limit", "keys", "share", ""].map(String::from).to_vec()];
    for count in counts {
        let (denied, mark) = (chosen.keys_above(count), if count == suggested { "suggested" } else { "" });
        rows.push(vec![format!("{count}/{unit}"), number(denied), share(denied, keys), mark.into()]);
    }
    lines.extend([String::new(), "Keys that a limit would deny at least once".to_owned()]);
    lines.extend(table::lines(&[Align::Right, Align::Right, Align::Right, Align::Left], rows.iter()));
    lines.extend([
        String::new(),
        format!("The lowest limit for one {} that denies at most {} of keys", args.period.name(), args.share),
    ]);
    lines.iter().try_for_each(|line| writeln!(out, "{}", format!("# {line}").trim_end()))
}

/// The last few of 1, 2, 3, 5, 10, 20 and so on, up to the first that is at least `highest`.
fn round_limits(highest: u64) -> Vec<u64> {
    let all: Vec<_> = (0..16).flat_map(|power| [1, 2, 3, 5].map(|digit| digit * 10_u64.pow(power))).collect();
    let end = all.len().min(all.partition_point(|count| *count < highest) + 1);
    all[end.saturating_sub(ROUND_LIMITS)..end].to_vec()
}
