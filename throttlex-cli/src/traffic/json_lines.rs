//! One JSON object on each line.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::fields::{Field, FieldSource, LineFields};
use super::lines::SkipCause;
use crate::wording::NOT_UTF_8;

/// Values stay as they are written, since a time would lose digits as a floating-point number.
struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub fn recognizes(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"{")
}

/// The keys of the object on `line`.
pub fn names(line: &[u8]) -> Vec<String> {
    parse(line).map_or(Vec::new(), |object: Object<'_>| object.names().map(str::to_owned).collect())
}

/// Only an object with the key `marker` is a request.
pub fn read(line: &[u8], marker: Option<&str>, fields: &mut LineFields) -> Result<(), SkipCause> {
    let object: Object<'_> = parse(line)?;
    if let Some(marker) = marker.filter(|marker| object.names().all(|name| name != *marker)) {
        return Err(format!("it is no request, as it has no `{marker}`"));
    }
    for index in 0..fields.0.len() {
        match object.value(&fields.0[index], fields) {
            Ok(Some((source, value))) => fields.set(index, source, value.as_bytes()),
            Err(cause) if fields.0[index].is_needed => return Err(cause),
            Err(_) => fields.set(index, 0, b""),
            Ok(None) => fields.clear(index),
        }
    }
    Ok(())
}

impl<'a> Object<'a> {
    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| &*name.0)
    }

    /// The value of `field`, and which of its sources has it.
    fn value(&self, field: &Field, fields: &LineFields) -> Result<Option<(usize, Cow<'a, str>)>, SkipCause> {
        for (index, FieldSource { name, .. }) in field.sources.iter().enumerate() {
            let Some(json) = self.get(name, fields)?.map(RawValue::get) else { continue };
            if json.starts_with('[') && (field.name.starts_with("header.") || name.contains("headers.")) {
                return Ok(Some((index, header_lines(json, name)?.into())));
            }
            return Ok(Some((index, scalar(json, name)?)));
        }
        Ok(None)
    }

    /// A name with dots that is no key is a way into nested objects.
    fn get(&self, wanted: &str, fields: &LineFields) -> Result<Option<&'a RawValue>, SkipCause> {
        let member = |name| Ok::<_, SkipCause>(fields.find(name, self.names())?.map(|index| self.0[index].1));
        match (member(wanted)?, wanted.split_once('.')) {
            (None, Some((outer, inner))) => match member(outer)?.filter(|value| value.get().starts_with('{'))
            {
                Some(value) => parse::<Self>(value.get().as_bytes())?.get(inner, fields),
                None => Ok(None),
            },
            (found, _) => Ok(found),
        }
    }
}

/// The values of a header that may be sent several times, each on a line.
fn header_lines(json: &str, name: &str) -> Result<String, SkipCause> {
    let values = parse::<Vec<&RawValue>>(json.as_bytes())?;
    Ok(values.iter().map(|value| scalar(value.get(), name)).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// A value as the text of a cell, which is empty for null.
fn scalar<'a>(json: &'a str, name: &str) -> Result<Cow<'a, str>, SkipCause> {
    match json.as_bytes() {
        b"null" => Ok("".into()),
        [b'"', ..] => Ok(parse::<Text<'_>>(json.as_bytes())?.0),
        [b'{' | b'[', ..] => Err(format!("`{name}` is a list or an object, not one value")),
        [b'-' | b'0'..=b'9', ..] if json.contains(['e', 'E']) => {
            Ok(parse::<f64>(json.as_bytes())?.to_string().into())
        }
        _ => Ok(json.into()),
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, SkipCause> {
    serde_json::from_slice(json).map_err(|error| {
        if str::from_utf8(json).is_err() {
            return format!("it {NOT_UTF_8}");
        }
        let cause = if error.is_data() { "it is another kind of value".into() } else { error.to_string() };
        format!("it is not one JSON object: {}", cause.replace(" at line 1 column", " at column"))
    })
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
