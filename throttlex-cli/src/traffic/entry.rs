//! One recorded request, and how it is made of a line's fields.

use std::collections::BTreeMap;
use std::net::IpAddr;

use throttlex::http::{RawRequest, TrustedProxies};
use throttlex::store::Micros;

use super::fields::{
    DATE, DURATION, FAILED, FIRST_ATTRIBUTE, FORWARDED_FOR, Field, LineFields, Meaning, STATUS, TIME,
};
use super::lines::SkipCause;
use super::presets::{DefaultZone, Preset};
use super::time::{TimeParser, TimeUnit, duration};
use super::values::{self, BadValue};
use crate::args::ReadingArgs;
use crate::needs::PolicyInputs;
use crate::wording::{counted, excerpt};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct RecordedRequest<'a> {
    pub time: Micros,
    pub line: u64,
    pub outcome: RecordedOutcome,
    /// One for each wanted attribute, empty if it is missing.
    #[serde(borrow)]
    pub values: Vec<&'a str>,
}

/// How a request went, as far as that is known and the policy has a use for it.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct RecordedOutcome {
    pub duration: Option<Micros>,
    pub failed: Option<bool>,
    pub status: Option<u16>,
}

/// Makes a [`RecordedRequest`] of each line, and collects warnings about suspect values.
pub struct RequestReader<'a> {
    wanted: &'a PolicyInputs,
    trust: Option<&'a TrustedProxies>,
    end_times: &'static [&'static str],
    /// The indices of the fields `ip`, and `path` and `host`, if they are read as HTTP's.
    ip: Option<usize>,
    path_and_host: Option<(usize, usize)>,
    /// For the time, and for a duration that is given as the time of its end.
    starts: TimeParser,
    ends: TimeParser,
    /// Whether all durations with no unit are whole numbers. `None` until one is above zero.
    whole_durations: Option<bool>,
    has_seen_proxies: bool,
    /// By field and flaw: how many lines, and the first of them with its value.
    warnings: BTreeMap<(usize, &'static str), (u64, u64, String)>,
}

type Validator = fn(&str) -> Result<(), BadValue>;

impl RecordedRequest<'_> {
    /// Time order, with ties in file order.
    pub fn order(&self) -> u128 {
        u128::from(self.time) << 64 | u128::from(self.line)
    }
}

impl RecordedOutcome {
    /// Whether the work failed, if that is known.
    pub fn is_failure(&self) -> Option<bool> {
        self.failed.or(self.status.map(|status| status >= 500))
    }
}

impl<'a> RequestReader<'a> {
    pub fn new(wanted: &'a PolicyInputs, reading: &'a ReadingArgs, preset: Option<&Preset>) -> Self {
        let zone = if reading.utc {
            DefaultZone::Utc
        } else {
            preset.map_or(DefaultZone::Unknown, |preset| preset.zone)
        };
        let field = |name| {
            let position = wanted.names().position(|known| known == name).filter(|_| wanted.is_http)?;
            Some(FIRST_ATTRIBUTE + position)
        };
        Self {
            wanted,
            trust: reading.trust.as_ref(),
            end_times: preset.map_or(&[], |preset| preset.end_times),
            ip: field("ip"),
            path_and_host: field("path").zip(field("host")),
            starts: TimeParser::new(zone),
            ends: TimeParser::new(zone),
            whole_durations: None,
            has_seen_proxies: false,
            warnings: BTreeMap::new(),
        }
    }

    pub fn read<'f>(
        &mut self,
        line: u64,
        fields: &'f mut LineFields,
    ) -> Result<RecordedRequest<'f>, SkipCause> {
        if let Some(index) = self.ip {
            self.find_client(line, index, fields)?;
        }
        if let Some((path, host)) = self.path_and_host {
            fields.0[host].exists |= RawRequest::with_target(fields.0[path].text()?).host.is_some();
        }
        let values: Vec<_> = fields.attributes().iter().map(Field::text).collect::<Result<_, _>>()?;
        for (position, attribute) in self.wanted.attributes.iter().enumerate() {
            let check: Validator = match attribute.name.as_str() {
                _ if values[position].is_empty() || !attribute.is_in_policy => continue,
                _ if attribute.is_cost => values::cost,
                _ if attribute.is_compared => values::number,
                "method" if self.wanted.is_http => values::method,
                "path" if self.wanted.is_http => values::path,
                _ => values::header,
            };
            if let Err(flaw) = check(values[position]) {
                self.note(line, FIRST_ATTRIBUTE + position, fields, flaw)?;
            }
        }
        let mut time =
            self.starts.read(fields.0[TIME].text()?, fields.0[DATE].text()?, unit(&fields.0[TIME]))?;
        let outcome = RecordedOutcome {
            duration: self.duration(&fields.0[DURATION], time)?,
            failed: parsed(&fields.0[FAILED], values::failed)?,
            status: parsed(&fields.0[STATUS], values::status)?,
        };
        if let Some(duration) = outcome.duration
            && self.end_times.contains(&fields.0[TIME].source_name())
        {
            time = time.saturating_sub(duration);
        }
        Ok(RecordedRequest { time, line, outcome, values })
    }

    /// Warnings about values that may have been misread.
    pub fn caveats(&self, fields: &LineFields) -> Vec<String> {
        let durations = (self.whole_durations == Some(true)).then(|| {
            let source = fields.0[DURATION].source_name();
            format!(
                "every duration is a whole number, and was read as seconds: name its unit, as in \
                 --field duration={source}:ms (or :s, :us, :ns)"
            )
        });
        let trust = (self.trust.is_some() && !self.has_seen_proxies).then(|| {
            "--trust has no effect, as no request has a list in `ip` or a `header.x-forwarded-for`".into()
        });
        let warnings = self.warnings.iter().map(|((index, why), (count, line, value))| {
            let (label, lines) = (fields.0[*index].label(), counted(*count, "line"));
            format!("line {line}: {label} is `{value}`, {why} ({lines} in all)")
        });
        self.starts
            .caveats(fields.0[TIME].source_name())
            .into_iter()
            .chain(durations)
            .chain(trust)
            .chain(warnings)
            .collect()
    }

    fn duration(&mut self, field: &Field, start: Micros) -> Result<Option<Micros>, SkipCause> {
        let text = if field.is_needed { field.text()? } else { "" };
        if text.is_empty() {
            return Ok(None);
        }
        if field.meaning() == Some(Meaning::End) {
            return Ok(Some(self.ends.read(text, "", None)?.saturating_sub(start)));
        }
        let length = duration(text, unit(field))?;
        if length > 0 && field.meaning().is_none() && !field.sources.is_empty() {
            let is_whole = text.bytes().all(|byte| byte.is_ascii_digit());
            self.whole_durations = Some(is_whole && self.whole_durations != Some(false));
        }
        Ok(Some(length))
    }

    /// Leaves the field at `index` as the client's address.
    fn find_client(&mut self, line: u64, index: usize, fields: &mut LineFields) -> Result<(), SkipCause> {
        let field = &fields.0[index];
        let text = field.text()?;
        if text.is_empty() || self.trust.is_none() && text.parse::<IpAddr>().is_ok() {
            return Ok(());
        }
        let is_list = text.contains(',');
        // Where the address is the end of the header, what came before it is in the same field.
        let earlier = if self.trust.is_some() && field.meaning().is_none() {
            fields.0[FORWARDED_FOR].text()?
        } else {
            ""
        };
        self.has_seen_proxies |= is_list || !earlier.is_empty();
        let client = values::client(text, earlier, self.trust);
        let flaw = match client {
            None => Some(values::no_address(text)),
            Some(_) if !is_list || self.trust.is_some() => None,
            Some(_) if field.meaning() == Some(Meaning::Last) => Some(BadValue::Doubtful(
                "of which the last counts as the client: --trust CIDR skips your own proxies",
            )),
            Some(_) => Some(BadValue::Unreadable(
                "which is no address but a list: --trust CIDR skips your own proxies, and --field ip=FIELD:last \
                 takes the last",
            )),
        };
        let is_changed = is_list || self.trust.is_some();
        match flaw {
            // A key falls back to this address, but the policy may well not need it.
            Some(BadValue::Unreadable(_)) if !field.is_needed => {
                fields.0[index].replace("");
                return Ok(());
            }
            Some(flaw) if field.is_needed => self.note(line, index, fields, flaw)?,
            _ => {}
        }
        if let Some(client) = client.filter(|_| is_changed) {
            fields.0[index].replace(&client.to_string());
        }
        Ok(())
    }

    fn note(
        &mut self,
        line: u64,
        index: usize,
        fields: &LineFields,
        flaw: BadValue,
    ) -> Result<(), SkipCause> {
        let (field, value) = (&fields.0[index], fields.0[index].text()?);
        match flaw {
            BadValue::Unreadable(why) => return Err(unreadable(field, value, why)),
            BadValue::Doubtful(why) => {
                self.warnings.entry((index, why)).or_insert_with(|| (0, line, excerpt(value))).0 += 1
            }
        }
        Ok(())
    }
}

fn unit(field: &Field) -> Option<TimeUnit> {
    if let Some(Meaning::TimeUnit(unit)) = field.meaning() { Some(unit) } else { None }
}

/// Nothing, if the policy does not need the field.
fn parsed<T>(
    field: &Field,
    parse: fn(&str) -> Result<Option<T>, &'static str>,
) -> Result<Option<T>, SkipCause> {
    if !field.is_needed {
        return Ok(None);
    }
    let text = field.text()?;
    parse(text).map_err(|why| unreadable(field, text, why))
}

fn unreadable(field: &Field, value: &str, why: &str) -> SkipCause {
    format!("{} is `{}`, {why}", field.label(), excerpt(value))
}
