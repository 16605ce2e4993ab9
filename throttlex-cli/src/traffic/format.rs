//! The format of a file: the one that `--format` names, or one that its first lines show.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use throttlex::http::parse_address;

use super::access_log::AccessLog;
use super::fields::{LineFields, TIME};
use super::json_lines;
use super::lines::{Line, Lines, MAX_LINE, ReadResult};
use super::presets::{COMBINED, LineSyntax, NGINX, NGINX_MAIN, PREFIXED, PRESETS, Preset};
use super::table::{CsvTable, Header};
use super::template::{Template, TemplateMatch};
use super::w3c::W3cLog;
use crate::console::warn;
use crate::wording::{NOT_UTF_8, excerpt, list};

/// How many lines are searched for a header or a first request.
const HEAD: usize = 200;

/// The value of `--format`.
#[derive(Clone)]
pub struct NamedFormat {
    preset: &'static Preset,
    templates: Vec<Template>,
}

pub struct Format {
    pub preset: Option<&'static Preset>,
    /// Another `--format` that fits the first request, to suggest if this one fails.
    pub advice: Option<String>,
    /// A warning, if the first request has a client's address after the fields that are read.
    pub unread_client: Option<String>,
    reader: LineReader,
}

enum LineReader {
    /// With the names of the variables.
    AccessLog(AccessLog, Vec<String>),
    /// With the key that marks a request, and the keys of the first object.
    JsonLines(Option<&'static str>, Vec<String>),
    CsvTable(CsvTable),
    W3c(W3cLog),
}

impl Format {
    /// Leaves `lines` at the first that may be a request, and `fields` with the format's names.
    pub fn choose(named: Option<&NamedFormat>, lines: &mut Lines, fields: &mut LineFields) -> Result<Self> {
        let (mut head, mut bytes) = (Vec::from_iter(lines.next_filled()?), 0);
        while head.len() < HEAD
            && bytes <= 2 * MAX_LINE
            && let Some(line) = lines.next_line()?
        {
            bytes += line.text.len();
            head.push(line);
        }
        let Some(first) = head.first() else { bail!("it is empty") };
        let format = match named.cloned().or_else(|| W3cLog::recognize(&head).map(NamedFormat::of)) {
            Some(named) => named.open(&first.text, fields)?,
            None => Self::detect(&mut head, fields)?,
        };
        lines.put_back(head);
        Ok(format)
    }

    /// Fills in `fields` from the request that starts on `line`, and says whether there was one.
    pub fn read(&mut self, line: &Line, lines: &mut Lines, fields: &mut LineFields) -> ReadResult<bool> {
        let read = match &mut self.reader {
            LineReader::CsvTable(table) => return table.read(line, lines, fields),
            LineReader::W3c(log) => return log.read(line, lines, fields),
            LineReader::AccessLog(log, _) => line.bounded().and_then(|text| log.read(text, fields)),
            LineReader::JsonLines(marker, _) => {
                line.bounded().and_then(|text| json_lines::read(text, *marker, fields))
            }
        };
        Ok(read.map(|()| true))
    }

    /// Says which fields there are to choose from.
    pub fn offer(&self) -> String {
        match &self.reader {
            LineReader::AccessLog(..) if self.preset.is_some_and(|preset| preset.name == COMBINED.name) => {
                "an access log has time, ip, user, method, path, status, bytes, and a Combined one referer and \
                 user_agent; --format describes any other"
                    .into()
            }
            LineReader::AccessLog(_, names) => format!("the format has: {}", list(names)),
            LineReader::JsonLines(_, names) => format!("the first object has: {}", excerpt(&names.join(", "))),
            LineReader::CsvTable(table) | LineReader::W3c(W3cLog { table: Some(table) }) => {
                let names = table.names.join(", ");
                let is_garbled = names.contains(char::REPLACEMENT_CHARACTER);
                let help = if is_garbled { format!("\n  the header {NOT_UTF_8}") } else { String::new() };
                format!("the columns are: {}{help}", excerpt(&names))
            }
            LineReader::W3c(_) => "it has no `#Fields:` line".into(),
        }
    }

    /// Takes a table's header, and what is above it, off `head`.
    fn detect(head: &mut Vec<Line>, fields: &mut LineFields) -> Result<Self> {
        if head
            .iter()
            .flat_map(|line| &line.text)
            .filter(|byte| !byte.is_ascii_whitespace())
            .take(2)
            .eq(b"[{")
        {
            bail!("it is one JSON array: write one object on each line, as `jq -c '.[]'` does");
        }
        // Export details above a table can name a time too, so the line that names most is its header.
        let headers = head.iter().enumerate().filter_map(|(at, line)| Some((at, Header::of(line, fields)?)));
        let header = headers.min_by_key(|(_, header)| std::cmp::Reverse(header.found));
        let combined = NamedFormat::of(&COMBINED);
        for Line { text, .. } in &head[..header.as_ref().map_or(head.len(), |(at, _)| at + 1)] {
            if json_lines::recognizes(text) {
                let reader = LineReader::JsonLines(None, json_lines::names(text));
                return Ok(Self { preset: None, advice: advice(text, ""), unread_client: None, reader });
            }
            if let Some(rest) = combined.fit(text) {
                return Ok(Self { unread_client: unread_client(rest), ..combined.open(text, fields)? });
            }
        }
        let Some((at, Header { names, separator, .. })) = header else {
            bail!(why_unknown(head, fields.0[TIME].asked_for()));
        };
        let number = head[at].number;
        let table =
            CsvTable::new(names, separator, fields).map_err(|cause| anyhow!("line {number}: {cause}"))?;
        if at > 0 {
            warn(format_args!("the header is on line {number}, and what is above it is skipped"));
        }
        head.drain(..=at);
        Ok(Self { preset: None, advice: None, unread_client: None, reader: LineReader::CsvTable(table) })
    }
}

impl NamedFormat {
    fn of(preset: &'static Preset) -> Self {
        let formats = if let LineSyntax::Templates(formats) = preset.layout { formats } else { &[] };
        let templates =
            formats.iter().map(|format| Template::new(format).expect("a preset is a valid format"));
        Self { preset, templates: templates.collect() }
    }

    /// What follows the format's fields on `line`, if it is of this format.
    fn fit<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        match self.preset.layout {
            LineSyntax::Json(marker) => {
                json_lines::names(line).iter().any(|name| name == marker).then_some(&[])
            }
            _ => self.templates.iter().find_map(|template| template.fit(line, &mut TemplateMatch::default())),
        }
    }

    fn open(&self, first: &[u8], fields: &mut LineFields) -> Result<Format> {
        fields.adopt(self.preset);
        let reader = match self.preset.layout {
            LineSyntax::Templates(_) => {
                let names =
                    self.templates.iter().map(Template::names).max_by_key(|names| names.clone().count());
                let log = AccessLog::new(&self.templates, fields).map_err(|cause| anyhow!(cause))?;
                LineReader::AccessLog(log, names.into_iter().flatten().map(excerpt).collect())
            }
            LineSyntax::Json(marker) => LineReader::JsonLines(Some(marker), json_lines::names(first)),
            LineSyntax::W3c => LineReader::W3c(W3cLog::default()),
        };
        Ok(Format {
            preset: Some(self.preset),
            advice: advice(first, self.preset.name),
            unread_client: None,
            reader,
        })
    }
}

impl FromStr for NamedFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(preset) = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(text)) {
            return Ok(Self::of(preset));
        }
        if !text.contains('$') {
            return Err(format!(
                "it is no preset ({}), and has no nginx variable such as $remote_addr: put a format in single \
                 quotes, or the shell takes its variables",
                list(PRESETS.map(|preset| preset.name))
            ));
        }
        // As it stands in nginx's configuration, a format is pieces in single quotes.
        let is_pasted = ["log_format ", "'"].iter().any(|start| text.trim_start().starts_with(start));
        let format: String = if is_pasted && text.contains('\'') {
            text.split('\'').skip(1).step_by(2).collect()
        } else {
            text.into()
        };
        let template = Template::new(&format.replace("\\t", "\t").replace("\\\"", "\""))?;
        Ok(Self { preset: &NGINX, templates: vec![template] })
    }
}

/// Names the `--format` that fits `line`, unless that is the preset `in_use`.
fn advice(line: &[u8], in_use: &str) -> Option<String> {
    let format = match PRESETS.into_iter().find(|preset| NamedFormat::of(preset).fit(line).is_some()) {
        Some(preset) if preset.name == in_use => return None,
        Some(preset) => preset.name.to_owned(),
        None => PREFIXED.parse::<NamedFormat>().ok()?.fit(line).map(|_| format!("'{PREFIXED}'"))?,
    };
    Some(format!("its lines fit --format {format}"))
}

/// `rest` follows the fields of a Combined log.
fn unread_client(rest: &[u8]) -> Option<String> {
    let quoted = str::from_utf8(rest).ok()?.trim_start().strip_prefix('"')?;
    let address = parse_address(quoted.split([',', '"']).next()?)?;
    Some(format!(
        "`ip` is the first address on a line, but lines also end in one such as {address}: if that is the client \
         behind a proxy, pass --format {} --field ip=http_x_forwarded_for",
        NGINX_MAIN.name
    ))
}

fn why_unknown(head: &[Line], time: &str) -> String {
    let first = &head[0];
    match first.bounded().map(str::from_utf8) {
        Err(cause) => format!("line {}: {cause}", first.number),
        Ok(Ok(text)) if !text.contains('\0') => format!(
            "it is not a Common, Combined or W3C log or JSON Lines, and no header names a `{time}` column\n  \
             line {} is `{}`\n  {}",
            first.number,
            excerpt(text),
            head.iter().take(20).find_map(|line| advice(&line.text, "")).unwrap_or_else(|| {
                "--format describes another log, and --field time=COLUMN names another column".into()
            })
        ),
        Ok(_) => format!("it {NOT_UTF_8}, plain or gzipped"),
    }
}
