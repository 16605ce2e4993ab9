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
        let is_wanted = |name: &String| OWN.contains(&name.as_str()) || attributes.contains(name);
        if let Some((name, _)) = args.fields.iter().find(|(name, _)| !is_wanted(name)) {
            bail!("--field names `{name}`, which the policy does not read (it reads: {})", list(attributes));
        }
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

        let names = OWN.into_iter().chain(attributes.iter().map(String::as_str));
        let is_needed =
            |index, name| index >= OWN.len() || args.fields.iter().any(|(renamed, _)| renamed == name);
        let absent = names
            .zip(&fields.0)
            .enumerate()
            .filter(|(index, (name, field))| !field.exists && is_needed(*index, *name));
        let absent: Vec<_> = absent.map(|(_, (_, field))| format!("`{}`", field.source)).collect();
        ensure!(
            absent.is_empty(),
            "it lacks {} that the policy needs: {}\n  {}\n  --field NAME=FIELD reads an attribute from a field of another name",
            counted(absent.len() as u64, "field"),
            list(&absent),
            format.offer()
        );
        let empty = attributes.iter().zip(filled).filter(|(_, filled)| !filled);
        census.always_missing = empty.map(|(name, _)| name.clone()).collect();
        Ok(Self { census, entries: sorter.finish()? })
    }
}

impl Census {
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
