//! Access logs: lines by one of a few [`Template`]s, with values escaped as Apache and nginx escape them.

use std::borrow::Cow;

use memchr::{memmem, memrchr};

use super::fields::{FieldPosition, LineFields};
use super::lines::SkipCause;
use super::template::{Template, TemplateMatch};
use crate::wording::excerpt;

pub struct AccessLog {
    layouts: Vec<Layout>,
    fit: TemplateMatch,
}

/// A template, cut down to the fields that are wanted.
struct Layout {
    template: Template,
    /// For each wanted field, its variable and the part of that which it is.
    places: Vec<Option<(FieldPosition, RequestLinePart)>>,
    /// Whether an earlier layout has a wanted field that this one lacks.
    is_fallback: bool,
}

#[derive(Clone, Copy)]
enum RequestLinePart {
    Whole,
    /// Of `$request`.
    Method,
    Target,
    User,
    Size,
}

impl AccessLog {
    pub fn new(templates: &[Template], fields: &LineFields) -> Result<Self, SkipCause> {
        let (mut layouts, mut most_found) = (Vec::new(), 0);
        for template in templates {
            let mut parts: Vec<_> = template
                .names()
                .enumerate()
                .map(|(index, name)| (name, index, RequestLinePart::of(name)))
                .collect();
            // A variable that is logged twice is read where it comes first.
            parts.extend(template.names().position(|name| name == "request").into_iter().flat_map(|index| {
                [
                    ("request_method", index, RequestLinePart::Method),
                    ("request_uri", index, RequestLinePart::Target),
                ]
            }));
            let mut seen = std::collections::HashSet::new();
            parts.retain(|(name, ..)| seen.insert(*name));
            let in_template = |place: FieldPosition| {
                let (_, column, part) = parts[place.column];
                (FieldPosition { column, ..place }, part)
            };
            let places = fields.locate(parts.iter().map(|(name, ..)| *name))?;
            let places: Vec<_> = places.into_iter().map(|place| place.map(in_template)).collect();
            let (mut template, found) = (template.clone(), places.iter().flatten().count());
            let is_fallback = found < most_found;
            if !is_fallback {
                template
                    .stop_after(places.iter().flatten().map(|(place, _)| place.column).max().unwrap_or(0));
            }
            layouts.push(Layout { template, places, is_fallback });
            most_found = most_found.max(found);
        }
        Ok(Self { layouts, fit: TemplateMatch::default() })
    }

    pub fn read(&mut self, line: &[u8], fields: &mut LineFields) -> Result<(), SkipCause> {
        let fit = &mut self.fit;
        let fitting = self.layouts.iter().find_map(|layout| Some((layout, layout.template.fit(line, fit)?)));
        let Some((layout, rest)) = fitting else { return Err(self.misfit(line)) };
        let after_quote = rest.trim_ascii().strip_prefix(b"\"");
        if layout.is_fallback && after_quote.is_some_and(|text| !text.ends_with(b"\"")) {
            return Err("its last field has no closing quote".into());
        }
        for (index, place) in layout.places.iter().enumerate() {
            match place {
                Some((place, part)) => {
                    let value = part.find(line[self.fit.values[place.column].clone()].trim_ascii())?;
                    fields.set(index, place.source, &unescaped(value));
                }
                None => fields.clear(index),
            }
        }
        Ok(())
    }

    /// What is wrong with `line` under the template that gets furthest with it.
    fn misfit(&mut self, line: &[u8]) -> SkipCause {
        let misfits = self.layouts.iter().rev().map(|Layout { template, .. }| {
            template.fit(line, &mut self.fit);
            template.misfit(line, &self.fit)
        });
        misfits.max_by_key(|(reached, _)| *reached).unwrap_or_default().1
    }
}

impl RequestLinePart {
    fn of(variable: &str) -> Self {
        match variable {
            "remote_user" | "ident_user" => Self::User,
            "body_bytes_sent" => Self::Size,
            _ => Self::Whole,
        }
    }

    fn find(self, value: &[u8]) -> Result<&[u8], SkipCause> {
        Ok(match (self, value) {
            (Self::Method, _) => request_line(value).unwrap_or_default().0,
            (Self::Target, _) => request_line(value).unwrap_or_default().1,
            // Apache writes an empty name in quotes, and a size of 0 as a dash.
            (Self::User, b"\"\"") => b"",
            (Self::Size, b"-") => b"0",
            (Self::User, _) if memmem::find(value, b" - ").is_some() => {
                let user = excerpt(&String::from_utf8_lossy(value));
                return Err(format!(
                    "`user` is `{user}`, which is several fields: describe them with --format"
                ));
            }
            _ => value,
        })
    }
}

/// The method and the target. Servers also log requests that have neither.
fn request_line(request: &[u8]) -> Option<(&[u8], &[u8])> {
    let (method, rest) = request.split_at(request.iter().position(u8::is_ascii_whitespace)?);
    if !method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte)) {
        return None;
    }
    let protocol = memrchr(b' ', rest).filter(|at| *at > 0 && rest[*at..].starts_with(b" HTTP/"));
    Some((method, rest[..protocol.unwrap_or(rest.len())].trim_ascii()))
}

/// Undoes `\"`, `\\`, `\xHH` and the like, unless what they stand for is not text.
fn unescaped(value: &[u8]) -> Cow<'_, [u8]> {
    if !value.contains(&b'\\') {
        return value.into();
    }
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    let (mut rest, mut plain) = (value, Vec::new());
    while let Some(first) = rest.first() {
        let (byte, length) = match rest {
            [b'\\', b'x', high, low, ..] => {
                hex(high).zip(hex(low)).map_or((*first, 1), |(high, low)| ((high * 16 + low) as u8, 4))
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', same @ (b'"' | b'\\'), ..] => (*same, 2),
            _ => (*first, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
    if str::from_utf8(&plain).is_ok() { plain.into() } else { value.into() }
}
