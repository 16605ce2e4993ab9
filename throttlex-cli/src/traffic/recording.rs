//! Reading a whole file of traffic.

use anyhow::{Context, Result, anyhow, bail};

use super::entry::{RecordedRequest, RequestReader};
use super::fields::{LineFields, TIME};
use super::format::Format;
use super::input;
use super::summary::TrafficSummary;
use crate::args::Traffic;
use crate::console::warn;
use crate::needs::PolicyInputs;
use crate::wording::{self, counted, list, number};

/// How many unreadable lines are reported one by one.
const REPORTED: usize = 100;

#[derive(Default)]
struct Skipped {
    count: u64,
    /// The first lines, each with its cause.
    causes: Vec<String>,
}

/// Gives `each` every request, in file order. Fails if no line can be read, or the traffic has no field for an
/// attribute of the policy.
pub fn read(
    traffic: &Traffic,
    wanted: &PolicyInputs,
    each: impl FnMut(&RecordedRequest<'_>) -> Result<()>,
) -> Result<TrafficSummary> {
    let fields = LineFields::new(wanted, &traffic.reading)?;
    let source = traffic.file().map_or_else(|| "standard input".into(), wording::path);
    read_lines(traffic, wanted, fields, TrafficSummary::new(source.clone()), each)
        .with_context(|| format!("cannot read {source}"))
}

fn read_lines(
    traffic: &Traffic,
    wanted: &PolicyInputs,
    mut fields: LineFields,
    mut recording: TrafficSummary,
    mut each: impl FnMut(&RecordedRequest<'_>) -> Result<()>,
) -> Result<TrafficSummary> {
    let (mut lines, mut skipped) = (input::open(traffic.file())?, Skipped::default());
    let mut format = Format::choose(traffic.reading.format.as_ref(), &mut lines, &mut fields)?;
    let mut reader = RequestReader::new(wanted, &traffic.reading, format.preset);
    while let Some(line) = lines.next_filled()? {
        let is_request = format.read(&line, &mut lines, &mut fields)?;
        match is_request.and_then(|is| is.then(|| reader.read(line.number, &mut fields)).transpose()) {
            Ok(Some(entry)) => {
                recording.count(&entry);
                each(&entry)?;
            }
            Ok(None) => {}
            Err(cause) => skipped.add(line.number, &cause),
        }
    }
    if recording.requests == 0 {
        return Err(why_no_requests(&skipped, &fields, &format));
    }
    require_fields(&fields, &format)?;
    skipped.causes.iter().for_each(|cause| warn(format_args!("{}: {cause}", recording.source)));
    recording.caveats = reader.caveats(&fields);
    if skipped.count > 0 {
        recording.caveats.push(format!("{} could not be read", counted(skipped.count, "line")));
    }
    let reads_the_peer = fields.attributes().iter().any(|field| field.name == "ip" && field.is_needed);
    recording.caveats.extend(format.unread_client.filter(|_| reads_the_peer));
    Ok(recording)
}

impl Skipped {
    fn add(&mut self, line: u64, cause: &str) {
        self.count += 1;
        if self.causes.len() < REPORTED {
            self.causes.push(format!("line {line}: {cause}"));
        }
    }
}

fn why_no_requests(skipped: &Skipped, fields: &LineFields, format: &Format) -> anyhow::Error {
    if skipped.count == 0 {
        return anyhow!("it has no requests");
    }
    let mut details: Vec<_> = skipped.causes.iter().take(5).cloned().collect();
    if !fields.0[TIME].exists && skipped.causes.iter().any(|cause| cause.ends_with("it has no time")) {
        details.push(format!("name the time's field with --field time=FIELD; {}", format.offer()));
    }
    details.extend(format.advice.clone());
    anyhow!("no line can be read, of {}\n  {}", number(skipped.count), details.join("\n  "))
}

fn require_fields(fields: &LineFields, format: &Format) -> Result<()> {
    let Some(name) = fields.absent().next().map(|field| &field.name) else { return Ok(()) };
    bail!(
        "it lacks {} that the policy needs: {}\n  {}\n  \
         --field {name}=FIELD reads it from a field of another name\n  \
         --set {name}=VALUE gives every request one value, and --set {name}= leaves it missing{}",
        counted(fields.absent().count() as u64, "field"),
        list(fields.absent().map(|field| format!("`{}`", field.asked_for()))),
        format.offer(),
        format.advice.as_ref().map(|advice| format!("\n  {advice}")).unwrap_or_default()
    )
}
