//! A replay from its arguments to its output.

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

use super::player::Player;
use super::report::Report;
use super::score::{Difference, Score};
use super::{decision_line, page, terminal};
use crate::args::Replay;
use crate::console::{Output, warn};
use crate::functions::Functions;
use crate::needs::Needs;
use crate::progress;
use crate::traffic::{Census, Entry, Recording};
use crate::wording::{counted, list, number};

pub fn run(args: &Replay, out: &mut Output) -> Result<()> {
    args.html.iter().try_for_each(|html| {
        check_destination(html, args).with_context(|| format!("cannot write {}", html.display()))
    })?;
    let functions = Functions::load(&args.tables.files)?;
    let load = |file| Player::new(file, &functions, args.redis.as_deref());
    let (mut player, other) = (load(&args.file)?, args.against.as_deref().map(load).transpose()?);
    let mut attributes: Vec<_> = other
        .iter()
        .chain([&player])
        .flat_map(|player| player.policy().attributes())
        .map(str::to_owned)
        .collect();
    attributes.sort();
    attributes.dedup();

    let Recording { census, mut entries } = Recording::read(args, &attributes)?;
    let mut score = Score::new(player.policy(), &census);
    let mut rival = other.map(|other| {
        let differences = [player.policy(), other.policy()].map(|policy| Difference::new(policy, &census));
        (other, differences)
    });
    let (interrupted, bar) = (interruption(args)?, bar(args, &census));
    while let Some((_, entry)) = entries.pop::<Entry<'_>>()? {
        let request = entry.request(&attributes);
        let stopped = || format!("the replay stopped at line {}", entry.line);
        let played = player.play(&entry, &request).with_context(stopped)?;
        score.count(&entry, &request, &played)?;
        if let Some((other, [only_here, only_there])) = &mut rival {
            let otherwise = other.play(&entry, &request).with_context(stopped)?;
            if otherwise.answer.is_ok() {
                only_here.count(&entry, &request, &played)?;
            }
            if played.answer.is_ok() {
                only_there.count(&entry, &request, &otherwise)?;
            }
        }
        if args.decisions {
            decision_line::write(entry.line, &played.answer, out)?;
        }
        if out.is_closed() && args.html.is_none() {
            return Ok(());
        }
        ensure!(!interrupted.load(Relaxed), "{}: interrupted", stopped());
        if score.fine.total.all().is_multiple_of(1_024) {
            bar.set_position(score.fine.total.all());
        }
    }
    drop(bar);

    let players: Vec<_> = [&player].into_iter().chain(rival.as_ref().map(|(other, _)| other)).collect();
    let caveats = caveats(&players, &census, &score, &functions);
    let mut report = Report::new(&player.name, &census, score, caveats, args.top)?;
    if let Some((other, [only_here, only_there])) = rival {
        report.compare([(&player.name, only_here), (&other.name, only_there)], args.top)?;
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

/// What makes the figures mean less than they seem to. The score is the first player's.
fn caveats(players: &[&Player], census: &Census, score: &Score, functions: &Functions) -> Vec<String> {
    let rules = || players.iter().flat_map(|player| player.policy().rules());
    let needs = |needed: fn(Needs) -> bool| rules().any(|rule| needed(Needs::of(rule)));
    let is_timeless = !census.has_durations;
    let general = [
        census.may_be_serial_dates().then(|| {
            "the times look like a spreadsheet's serial dates, which count days, but were read as seconds in 1970: \
             if they are dates, this result is wrong; write them as epoch seconds, (date - 25569) * 86400"
                .into()
        }),
        (census.unreadable > 0).then(|| format!("{} could not be read", counted(census.unreadable, "line"))),
        (!census.always_missing.is_empty())
            .then(|| format!("no request has a value for: {}", list(&census.always_missing))),
        (is_timeless && needs(|needs| needs.slots))
            .then(|| "no request has a `duration`, so concurrency limits never fill".into()),
        (is_timeless && !census.has_outcomes && needs(|needs| needs.outcomes)).then(|| {
            "no request has a `duration`, `failed` or `status`, so breakers and adaptive limits learn nothing".into()
        }),
        score.first_invalid.map(|line| format!("a cost is missing or not a whole number, first on line {line}")),
        functions.unanswered().map(|call| format!("calls that no table has a row for give nothing, first {call}")),
    ];
    let keyless = rules().zip(&score.rules).filter(|(_, score)| score.keyless > 0).map(|(rule, score)| {
        let (name, keyless, matched) =
            (rule.name(), number(score.keyless), counted(score.matched, "request"));
        format!("under rule {name}, {keyless} of {matched} lack an attribute of the key, and count together")
    });
    general.into_iter().flatten().chain(keyless).collect()
}

/// Finds out before a long run that its page would have nowhere to go, or would replace an input.
fn check_destination(html: &Path, args: &Replay) -> Result<()> {
    ensure!(!html.is_dir(), "it is a folder");
    ensure!(std::path::absolute(html)?.parent().is_some_and(Path::is_dir), "its folder does not exist");
    let Ok(existing) = html.canonicalize() else { return Ok(()) };
    let traffic = args.traffic_file().unwrap_or(Path::new("/dev/stdin"));
    let tables = args.tables.files.iter().map(|(_, file)| Path::new(file));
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

fn bar(args: &Replay, census: &Census) -> ProgressBar {
    let bar = progress::replaying(census.requests);
    if args.decisions && io::stdout().is_terminal() {
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    bar
}
