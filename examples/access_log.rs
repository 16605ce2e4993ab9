//! How many requests of an access log some limits admit, for each client apart, at the logged times.
//!
//! `cargo run --release --example access_log -- access.log "10/min sliding"`
//!
//! The log is in Common or Combined Log Format. `throttlex replay` does the same for whole policies.

use std::collections::HashSet;
use std::error::Error;
use std::net::IpAddr;
use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use jiff::Timestamp;
use throttlex::{Key, KeyBytes, Limiter, ManualClock};

/// How many unreadable lines are shown.
const SHOWN: usize = 5;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [file, limits] = &arguments[..] else {
        eprintln!("usage: access_log FILE LIMITS, as in: access_log access.log \"10/min sliding\"");
        return ExitCode::from(2);
    };
    let replayed = replay(file.as_ref(), &limits.to_string_lossy());
    replayed
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn replay(file: &Path, limits: &str) -> Result<(), Box<dyn Error>> {
    let clock = ManualClock::new();
    let limiter = Limiter::builder(limits).clock(clock.clone()).build()?;
    let mut requests = read(file)?;
    // Servers log a request when it ends, so the lines are not always in order of arrival.
    requests.sort_by_key(|(time, _)| *time);

    let (mut denied, mut clients) = (0, HashSet::new());
    for (time, client) in &requests {
        clock.set(*time);
        if limiter.check(client).blocking().is_err() {
            denied += 1;
            clients.insert(client);
        }
    }
    println!("requests        {}", requests.len());
    println!("admitted        {}", requests.len() - denied);
    println!("denied          {denied}");
    println!("clients denied  {}", clients.len());
    Ok(())
}

fn read(file: &Path) -> Result<Vec<(SystemTime, KeyBytes)>, String> {
    let bytes = std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let text = String::from_utf8_lossy(&bytes);
    let (mut requests, mut unread) = (Vec::new(), 0);
    for (number, line) in (1..).zip(text.lines()) {
        // Logs that were joined can have a byte-order mark on any line.
        let line = line.trim_start_matches('\u{feff}').trim();
        match parse(line) {
            Ok(request) => requests.push(request),
            Err(_) if line.is_empty() => {}
            Err(cause) => {
                unread += 1;
                if unread <= SHOWN {
                    eprintln!("line {number}: {cause}");
                }
            }
        }
    }
    if requests.is_empty() {
        return Err(format!("{} has no line in Common Log Format, as UTF-8 text", file.display()));
    }
    if unread > 0 {
        eprintln!("lines that could not be read, and are left out: {unread}");
    }
    Ok(requests)
}

/// Reads the start of `192.0.2.7 - - [01/Aug/1995:06:00:00 +0000] "GET / HTTP/1.0" 200 1713`.
fn parse(line: &str) -> Result<(SystemTime, KeyBytes), &'static str> {
    let (head, rest) = line.split_once('[').ok_or("there is no time in brackets")?;
    let (time, rest) = rest.split_once(']').ok_or("there is no time in brackets")?;
    let [client, _identity, _user] = head.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("the time does not follow a client, an identity and a user");
    };
    if rest.contains('\r') {
        return Err("it holds a carriage return, and lines must end in LF or CRLF");
    }
    let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time)
        .map_err(|_| "the time is not written as 01/Aug/1995:06:00:00 +0000")?;
    let key = client.parse().map_or_else(|_| client.to_key_bytes(), |address: IpAddr| address.to_key_bytes());
    Ok((time.into(), key))
}
