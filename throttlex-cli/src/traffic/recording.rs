//! A whole file of traffic, read and put in order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use throttlex::store::Micros;

use super::entry::Entry;
use super::fields::{Fields, OWN, TIME};
use super::format::Format;
use super::lines::Lines;
use super::time::Times;
use crate::args::Replay;
use crate::console::warn;
use crate::progress;
use crate::sorter::{Sorted, Sorter};
use crate::wording::{self, counted, list, number};

/// How many unreadable lines are reported one by one.
const REPORTED: usize = 100;
const BUFFER: usize = 128 << 10;

pub struct Recording {
    pub census: Census,
    pub entries: Sorted,
}

/// What a file turned out to hold.
#[derive(Default)]
pub struct Census {
    /// The file's name, safe to print.
    pub source: String,
    pub requests: u64,
    pub first: Micros,
    pub last: Micros,
    pub has_durations: bool,
    pub has_outcomes: bool,
    /// The attributes that have a field, but never a value.
    pub always_missing: Vec<String>,
    pub unreadable: u64,
    /// The first unreadable lines, each with its cause.
    pub causes: Vec<String>,
}

/// Says of an error that it is gzip's.
struct Gunzip<R>(MultiGzDecoder<R>);

impl Recording {
    /// Fails if no line can be read, or the traffic has no field for one of `attributes`.
    pub fn read(args: &Replay, attributes: &[String]) -> Result<Self> {
        check_names(args, attributes)?;
        let piped = args.traffic == Path::new("-");
        let source = if piped { "standard input".into() } else { wording::path(&args.traffic) };
        let census = Census { source: source.clone(), first: Micros::MAX, ..Census::default() };
        let recording =
            open(&args.traffic, piped).and_then(|lines| Self::sort(lines, census, args, attributes));
        let recording = recording.with_context(|| format!("cannot replay {source}"))?;
        recording.census.causes.iter().for_each(|cause| warn(format_args!("{source}: {cause}")));
        Ok(recording)
    }

    fn sort(mut lines: Lines, mut census: Census, args: &Replay, attributes: &[String]) -> Result<Self> {
        let (mut fields, mut times) = (Fields::new(attributes, &args.fields), Times::new(args.utc));
        let names: Vec<_> = OWN.into_iter().chain(attributes.iter().map(String::as_str)).collect();
        let constant = |name: &str| args.constants.iter().find(|(given, _)| given == name);
        for (index, name) in names.iter().enumerate() {
            constant(name).into_iter().for_each(|(_, value)| fields.fix(index, value));
        }
        let mut format = Format::detect(&mut lines, &fields)?;
        let (mut sorter, mut filled) = (Sorter::new(), vec![false; attributes.len()]);
        while let Some(line) = lines.next_filled()? {
            let read = format.read(&line, &mut lines, &mut fields)?;
            match read.and_then(|any| any.then(|| Entry::new(line.number, &fields, &mut times)).transpose()) {
                Ok(Some(entry)) => {
                    census.count(&entry);
                    filled
                        .iter_mut()
                        .zip(&entry.values)
                        .for_each(|(filled, value)| *filled |= !value.is_empty());
                    sorter.push(entry.order(), &entry)?;
                }
                Ok(None) => {}
                Err(cause) => {
                    census.unreadable += 1;
                    if census.causes.len() < REPORTED {
                        census.causes.push(format!("line {}: {cause}", line.number));
                    }
                }
            }
        }
        if census.requests == 0 {
            ensure!(census.unreadable > 0, "it has no requests");
            census.causes.truncate(5);
            let timeless = format!("\n  name the time's field with --field time=FIELD; {}", format.offer());
            let help = if fields.0[TIME].exists || !fields.0.iter().any(|field| field.exists) {
                ""
            } else {
                &timeless
            };
            bail!(
                "no line can be read, of {}\n  {}{help}",
                number(census.unreadable),
                census.causes.join("\n  ")
            );
        }

        let is_needed =
            |index, name| index >= OWN.len() || args.fields.iter().any(|(renamed, _)| renamed == name);
        let absent =
            names.into_iter().zip(&fields.0).enumerate().filter(|(index, (name, field))| {
                !field.exists && !field.is_constant && is_needed(*index, *name)
            });
        let absent: Vec<_> = absent.map(|(_, (name, field))| (name, &field.source)).collect();
        if let Some((name, _)) = absent.first() {
            bail!(
                "it lacks {} that the policy needs: {}\n  {}\n  \
                 --field {name}=FIELD reads it from a field of another name\n  \
                 --set {name}=VALUE gives every request one value, and --set {name}= leaves it missing",
                counted(absent.len() as u64, "field"),
                list(absent.iter().map(|(_, source)| format!("`{source}`"))),
                format.offer()
            );
        }
        let empty =
            attributes.iter().zip(filled).filter(|(name, filled)| !filled && constant(name).is_none());
        census.always_missing = empty.map(|(name, _)| name.clone()).collect();
        Ok(Self { census, entries: sorter.finish()? })
    }
}

impl Census {
    /// Whether every time, as a number of seconds, is also a spreadsheet's number for a day from 2000 to 2064.
    pub fn may_be_serial_dates(&self) -> bool {
        [self.first, self.last].iter().all(|time| (36_526..=60_000).contains(&(time / 1_000_000)))
    }

    fn count(&mut self, entry: &Entry<'_>) {
        self.requests += 1;
        (self.first, self.last) = (self.first.min(entry.time), self.last.max(entry.time));
        self.has_durations |= entry.duration.is_some();
        self.has_outcomes |= entry.failed.is_some();
    }
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |error: io::Error| {
            io::Error::new(error.kind(), format!("the gzip data is cut short or damaged: {error}"))
        };
        self.0.read(buffer).map_err(damaged)
    }
}

/// Refuses a `--field` or `--set` that would have no effect.
fn check_names(args: &Replay, attributes: &[String]) -> Result<()> {
    for (option, pairs) in [("--field", &args.fields), ("--set", &args.constants)] {
        for (name, _) in pairs {
            ensure!(
                OWN.contains(&name.as_str()) || attributes.contains(name),
                "{option} names `{name}`, which the policy does not read (it reads: {})",
                list(attributes)
            );
        }
    }
    for (name, _) in &args.constants {
        ensure!(name != OWN[TIME], "--set cannot give the time, which each request has for itself");
        let mentions = args.constants.iter().chain(&args.fields).filter(|(other, _)| other == name);
        ensure!(mentions.count() == 1, "`{name}` is given twice, by --set or --field");
    }
    Ok(())
}

fn open(path: &Path, piped: bool) -> Result<Lines> {
    let (input, size): (Box<dyn Read>, _) = if piped {
        (Box::new(io::stdin().lock()), None)
    } else {
        let file = File::open(path)?;
        let size = Some(file.metadata()?).filter(|about| about.is_file()).map(|about| about.len());
        (Box::new(file), size)
    };
    let (mut input, mut magic) = (progress::reading(size).wrap_read(input), Vec::new());
    input.by_ref().take(2).read_to_end(&mut magic)?;
    let gzipped = magic == [0x1f, 0x8b];
    let input = BufReader::with_capacity(BUFFER, Cursor::new(magic).chain(input));
    Ok(if gzipped {
        Lines::new(BufReader::with_capacity(BUFFER, Gunzip(MultiGzDecoder::new(input))))
    } else {
        Lines::new(input)
    })
}
