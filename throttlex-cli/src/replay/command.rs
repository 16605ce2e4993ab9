//! Runs `throttlex replay`.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use throttlex::{Policy, Request};

use super::report::Report;
use super::stats::{Difference, ReplayStats};
use super::{page, terminal};
use crate::args::Replay;
use crate::console::{Output, warn};
use crate::decision_line::DecisionLine;
use crate::functions::Functions;
use crate::needs::PolicyInputs;
use crate::player::{Player, RequestTiming};
use crate::progress;
use crate::sent_request::SentRequest;
use crate::sorter::Sorter;
use crate::traffic::{self, RecordedRequest, TrafficSummary};
use crate::wording::{counted, list, number, path};

pub fn run(args: &Replay, out: &mut Output) -> Result<()> {
    args.html.iter().try_for_each(|html| {
        check_destination(html, args).with_context(|| format!("cannot write {}", html.display()))
    })?;
    let functions = Functions::load(&args.traffic.reading.tables.files)?;
    let load = |file| {
        let policy = Policy::from_file(file)?;
        functions.require_tables(&policy, &path(file))?;
        Player::new(policy, &functions, args.redis.as_deref())
    };
    let (mut player, other) = (load(&*args.file)?, args.against.as_deref().map(load).transpose()?);
    let policies: Vec<_> = [&player].into_iter().chain(&other).map(Player::policy).collect();
    let (wanted, mut sorter) = (PolicyInputs::of(&policies, args.traffic.is_http()), Sorter::new());
    let recording = traffic::read(&args.traffic, &wanted, |entry| sorter.push(entry.order(), entry))?;

    let (mut entries, mut stats) = (sorter.finish()?, ReplayStats::new(player.policy(), &recording));
    let mut rival = other.map(|other| {
        let differences = [player.policy(), other.policy()].map(|policy| Difference::new(policy, &recording));
        (other, differences)
    });
    let (interrupted, bar) = (interruption(args)?, bar(args, &recording));
    let is_set = |name: &str| args.traffic.reading.constants.iter().any(|(set, _)| set == name);
    let mut always_missing: Vec<_> = wanted.policy_names().filter(|name| !is_set(name)).collect();
    while let Some((_, entry)) = entries.pop::<RecordedRequest<'_>>()? {
        let sent = SentRequest::new(wanted.names().zip(entry.values.iter().copied()), wanted.is_http);
        let call = RequestTiming { time: entry.time, number: entry.line, outcome: entry.outcome };
        let stopped = || format!("the replay stopped at line {}", entry.line);
        let mut request = Request::new();
        let played = player.play(&call, &sent, &mut request).with_context(stopped)?;
        stats.count(&entry, &request, &played)?;
        always_missing.retain(|name| request.get(name).is_none());
        if let Some((other, [only_here, only_there])) = &mut rival {
            let mut other_request = Request::new();
            let otherwise = other.play(&call, &sent, &mut other_request).with_context(stopped)?;
            always_missing.retain(|name| other_request.get(name).is_none());
            if otherwise.answer.is_ok() {
                only_here.count(&entry, &request, &played)?;
            }
            if played.answer.is_ok() {
                only_there.count(&entry, &other_request, &otherwise)?;
            }
        }
        if args.decisions {
            serde_json::to_writer(&mut *out, &DecisionLine::new(Some(entry.line), &played.answer))?;
            out.write_all(b"\n")?;
        }
        if out.is_closed() && args.html.is_none() {
            return Ok(());
        }
        ensure!(!interrupted.load(Relaxed), "{}: interrupted", stopped());
        if stats.fine.total.all().is_multiple_of(1_024) {
            bar.set_position(stats.fine.total.all());
        }
    }
    drop(bar);

    let (name, mut caveats) =
        (path(&args.file), caveats(player.policy(), &wanted, &recording, &stats, &functions));
    if !always_missing.is_empty() {
        caveats.push(format!("no request has a value for: {}", list(always_missing)));
    }
    let mut report = Report::new(&name, &recording, stats, caveats, args.top)?;
    if let Some(((_, [only_here, only_there]), other)) = rival.zip(args.against.as_deref()) {
        report.compare([(&name, only_here), (&path(other), only_there)], args.top)?;
    }
    show(&report, args, out)
}

fn show(report: &Report, args: &Replay, out: &mut Output) -> Result<()> {
    if !args.decisions {
        terminal::write(report, out)?;
    }
    out.flush()?;
    report.caveats.iter().for_each(warn);
    let Some(html) = &args.html else { return Ok(()) };
    let mut page = Vec::new();
    page::write(report, &mut page)?;
    fs::write(html, page).with_context(|| format!("cannot write {}", html.display()))
}

/// Warnings about the figures in `stats`, which are those of `policy`.
fn caveats(
    policy: &Policy,
    wanted: &PolicyInputs,
    recording: &TrafficSummary,
    stats: &ReplayStats,
    functions: &Functions,
) -> Vec<String> {
    let (needs, is_timeless) = (wanted.needs, !recording.has_durations);
    let general = [
        (is_timeless && needs.slots).then(|| "no request has a `duration`, so concurrency limits never fill".into()),
        (is_timeless && !recording.has_outcomes && needs.outcomes).then(|| {
            "no request has a `duration`, `failed` or `status`, so breakers and adaptive limits learn nothing".into()
        }),
        (needs.status && !recording.has_statuses).then(|| "no request has a `status`, so `count when` counts them all".into()),
        stats.first_invalid.map(|line| format!("a cost is missing or not a whole number, first on line {line}")),
        (stats.first_unreadable.as_ref())
            .map(|(line, why)| format!("requests that a server would refuse count as invalid, first on line {line}: {why}")),
        functions.caveat(),
    ];
    let keyless = policy.rules().iter().zip(&stats.rules).filter(|(_, stats)| stats.keyless > 0).map(|(rule, stats)| {
        let (name, keyless, matched) = (rule.name(), number(stats.keyless), counted(stats.matched, "request"));
        format!(
            "under rule {name}, {keyless} of {matched} lack an attribute of the key, and count by their address, or \
             together where they have none"
        )
    });
    recording.caveats.iter().cloned().chain(general.into_iter().flatten()).chain(keyless).collect()
}

/// Finds out before a long run that its page would have nowhere to go, or would replace an input.
fn check_destination(html: &Path, args: &Replay) -> Result<()> {
    ensure!(!html.is_dir(), "it is a folder");
    ensure!(std::path::absolute(html)?.parent().is_some_and(Path::is_dir), "its folder does not exist");
    let Ok(existing) = html.canonicalize() else { return Ok(()) };
    let traffic = args.traffic.file().unwrap_or(Path::new("/dev/stdin"));
    let tables = args.traffic.reading.tables.files.iter().map(|(_, file)| Path::new(file));
    let mut inputs = [&args.file, traffic].into_iter().chain(args.against.as_deref()).chain(tables);
    ensure!(!inputs.any(|input| input.canonicalize().is_ok_and(|input| input == existing)), "it is an input");
    Ok(())
}

/// With keys in Redis to remove, a first signal only sets the flag. A second ends the process.
fn interruption(args: &Replay) -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM].into_iter().filter(|_| args.redis.is_some()) {
        flag::register_conditional_default(signal, interrupted.clone())?;
        flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

fn bar(args: &Replay, recording: &TrafficSummary) -> ProgressBar {
    let bar = progress::replaying(recording.requests);
    if args.decisions && io::stdout().is_terminal() {
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    bar
}
