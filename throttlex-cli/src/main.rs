//! The `throttlex` command: check, test, explain and replay rate-limit policies, suggest limits, and act on live keys.

mod admin;
mod args;
mod blocking_store;
mod check;
mod console;
mod decision_line;
mod distribution;
mod explain;
mod functions;
mod key_label;
mod listing;
mod live;
mod needs;
mod player;
mod progress;
mod replay;
mod request_args;
mod sent_request;
mod sorter;
mod suggest;
mod table;
mod test;
mod traffic;
mod wording;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use admin::KeyAction;
use args::Command;
use console::Output;

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(wrong) if wrong.use_stderr() => {
            console::tell(wrong.render().to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    run(command).unwrap_or_else(|error| {
        console::error(error);
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    let (mut out, mut code) = (Output::new(), ExitCode::SUCCESS);
    match command {
        Command::Check(args) => code = check::run(&args, &mut out)?,
        Command::Test(args) => code = test::run(&args, &mut out)?,
        Command::Suggest(args) => suggest::run(&args, &mut out)?,
        Command::Explain(args) => explain::run(&args, &mut out)?,
        Command::Block { target, duration } => admin::run(&target, KeyAction::Block(duration), &mut out)?,
        Command::Unblock(target) => admin::run(&target, KeyAction::Unblock, &mut out)?,
        Command::Reset(target) => admin::run(&target, KeyAction::Reset, &mut out)?,
        Command::Bans(args) => listing::run(&args, None, &mut out)?,
        Command::Top { listing, most } => listing::run(&listing, Some(most), &mut out)?,
        Command::Replay(args) => replay::run(&args, &mut out)?,
    }
    out.flush()?;
    Ok(code)
}
