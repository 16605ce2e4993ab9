//! How a rule makes its key.
//!
//! `per a` is the key that a limiter would make of the value, `per a, b` is a tuple, and `per a or b` is the
//! name of the one that is present with its value. A missing part is written as `or ip` would write it,
//! or as `()` if the request has no address. No value can pose as either.

use throttlex_core::{Key, KeyBytes, KeyWriter, Name};

use super::facts::{Facts, Source, Sources};
use crate::condition::Operand;
use crate::scalar::Scalar;

pub(super) struct KeyPlan(Box<[Part]>);

enum Part {
    One(Source),
    /// Alternatives with their names.
    FirstOf(Box<[(Source, Box<str>)]>),
}

impl KeyPlan {
    pub(super) fn new<'p>(per: &'p [Vec<Operand>], sources: &mut Sources<'p>) -> Self {
        let part = |alternatives: &'p Vec<Operand>| match &alternatives[..] {
            [one] => Part::One(sources.of(one)),
            many => Part::FirstOf(many.iter().map(|one| (sources.of(one), one.to_string().into())).collect()),
        };
        Self(per.iter().map(part).collect())
    }

    /// Sets `missing` to the first thing that the key lacks.
    #[inline(always)]
    pub(super) fn key(&self, facts: &Facts<'_>, missing: &mut Option<Name>) -> KeyBytes {
        if self.0.is_empty() {
            return KeyBytes::UNIT;
        }
        if let [Part::One(source)] = *self.0
            && let Some(value) = facts.get(source)
            && let Some(key) = value.to_key()
        {
            return key;
        }
        KeyBytes::build(|writer| match &*self.0 {
            [part] => part.write(facts, writer, missing),
            parts => writer.tuple(|writer| parts.iter().for_each(|part| part.write(facts, writer, missing))),
        })
    }
}

/// Empty text identifies nobody, so it counts as missing. Otherwise all who send it would share one allowance.
#[inline(always)]
fn key_value<'f>(facts: &'f Facts<'_>, source: Source) -> Option<Scalar<'f>> {
    facts.get(source)?.scalar().filter(|value| !matches!(value, Scalar::Text(text) if text.is_empty()))
}

impl Part {
    fn write(&self, facts: &Facts<'_>, writer: &mut KeyWriter, missing: &mut Option<Name>) {
        let value = |source| key_value(facts, source);
        let (written, first) = match self {
            Self::One(source) => (value(*source).map(|value| value.write(writer)), *source),
            Self::FirstOf(alternatives) => {
                let present = alternatives.iter().find_map(|(source, name)| Some((name, value(*source)?)));
                (present.map(|named| named.write(writer)), alternatives[0].0)
            }
        };
        if written.is_none() {
            match facts.request.get("ip").and_then(|ip| ip.scalar()) {
                Some(ip) => ("ip", ip).write(writer),
                None => ().write(writer),
            }
            *missing = missing.or_else(|| facts.lacking(first));
        }
    }
}
