//! A whole file of traffic, read and put in order.

use anyhow::{Context, Result, bail, ensure};
use throttlex::store::Micros;

use super::entry::Entry;
use super::fields::{Fields, TIME};
use super::format::Format;
use super::input;
use super::time::{SECOND, Times};
use crate::args::Replay;
use crate::console::warn;
use crate::sorter::{Sorted, Sorter};
use crate::wording::{self, counted, list, number};

/// How many unreadable lines are reported one by one.
const REPORTED: usize = 100;

pub struct Recording {
    pub census: Census,
    /// Each is an [`Entry`].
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
    causes: Vec<String>,
}

impl Recording {
    /// Fails if no line can be read, or the traffic has no field for one of `attributes`.
    pub fn read(args: &Replay, attributes: &[String]) -> Result<Self> {
        let fields = Fields::new(attributes, &args.fields, &args.constants)?;
        let source = args.traffic_file().map_or_else(|| "standard input".into(), wording::path);
        let census = Census { source: source.clone(), first: Micros::MAX, ..Census::default() };
        let recording =
            Self::sort(args, fields, census).with_context(|| format!("cannot replay {source}"))?;
        recording.census.causes.iter().for_each(|cause| warn(format_args!("{source}: {cause}")));
        Ok(recording)
    }

    fn sort(args: &Replay, mut fields: Fields, mut census: Census) -> Result<Self> {
        let (mut lines, mut times) = (input::open(args.traffic_file())?, Times::new(args.utc));
        let mut format = Format::detect(&mut lines, &fields)?;
        let (mut sorter, mut filled) = (Sorter::new(), vec![false; fields.attributes().len()]);
        while let Some(line) = lines.next_filled()? {
            let read = format.read(&line, &mut lines, &mut fields)?;
            match read.and_then(|any| any.then(|| Entry::new(line.number, &fields, &mut times)).transpose()) {
                Ok(Some(entry)) => {
                    census.count(&entry);
                    for (filled, value) in filled.iter_mut().zip(&entry.values) {
                        *filled |= !value.is_empty();
                    }
                    sorter.push(entry.order(), &entry)?;
                }
                Ok(None) => {}
                Err(cause) => census.skip(line.number, &cause),
            }
        }
        require_requests(&census, &fields, &format)?;
        require_fields(&fields, &format)?;
        let empty =
            fields.attributes().iter().zip(filled).filter(|(field, filled)| !filled && !field.is_constant);
        census.always_missing = empty.map(|(field, _)| field.name.clone()).collect();
        Ok(Self { census, entries: sorter.finish()? })
    }
}

impl Census {
    /// Whether every time, as a number of seconds, is also a spreadsheet's number for a day from 2000 to 2064.
    pub fn may_be_serial_dates(&self) -> bool {
        [self.first, self.last].iter().all(|time| (36_526..=60_000).contains(&(time / SECOND)))
    }

    fn count(&mut self, entry: &Entry<'_>) {
        self.requests += 1;
        (self.first, self.last) = (self.first.min(entry.time), self.last.max(entry.time));
        self.has_durations |= entry.duration.is_some();
        self.has_outcomes |= entry.failed.is_some();
    }

    fn skip(&mut self, line: u64, cause: &str) {
        self.unreadable += 1;
        if self.causes.len() < REPORTED {
            self.causes.push(format!("line {line}: {cause}"));
        }
    }
}

fn require_requests(census: &Census, fields: &Fields, format: &Format) -> Result<()> {
    if census.requests > 0 {
        return Ok(());
    }
    ensure!(census.unreadable > 0, "it has no requests");
    let mut details: Vec<_> = census.causes.iter().take(5).cloned().collect();
    if !fields.0[TIME].exists && fields.0.iter().any(|field| field.exists) {
        details.push(format!("name the time's field with --field time=FIELD; {}", format.offer()));
    }
    bail!("no line can be read, of {}\n  {}", number(census.unreadable), details.join("\n  "))
}

fn require_fields(fields: &Fields, format: &Format) -> Result<()> {
    let Some(name) = fields.absent().next().map(|field| &field.name) else { return Ok(()) };
    bail!(
        "it lacks {} that the policy needs: {}\n  {}\n  \
         --field {name}=FIELD reads it from a field of another name\n  \
         --set {name}=VALUE gives every request one value, and --set {name}= leaves it missing",
        counted(fields.absent().count() as u64, "field"),
        list(fields.absent().map(|field| format!("`{}`", field.source))),
        format.offer()
    )
}
