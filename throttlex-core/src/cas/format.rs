//! The keys and values that a back end keeps. `docs/custom-stores.md` gives the layout.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use unsigned_varint::{decode, encode};

use crate::algorithm::{Bucket, Custom, Log, Slot, Slots, Usage, Window};
use crate::ban::{Ban, Bans};
use crate::clock::LATEST;
use crate::key_bytes::KeyBytes;
use crate::limit::{Algorithm, Limit, Period};
use crate::name::Name;
use crate::plugin::Plugin;
use crate::quota::{MAX_COUNT, MAX_USED, YEAR};
use crate::record::Record;
use crate::request::{Scope, Ticket};
use crate::tally::Tally;
use crate::time::{CENTURY, Micros};

const VERSION: u8 = 1;
/// The version and the stamp.
const HEADER_BYTES: usize = 9;
/// In the order of their stored numbers.
const ALGORITHMS: [Algorithm; 5] =
    [Algorithm::Sliding, Algorithm::Fixed, Algorithm::Bucket, Algorithm::Leaky, Algorithm::Concurrent];
/// In place of the algorithm's number for a fixed window with a calendar, whose end follows its usage.
const CALENDAR: u64 = 5;
/// The number of every plug-in algorithm.
const PLUGIN: u64 = 6;
/// Added to the algorithm's number if a cost name follows.
const NAMED: u64 = 8;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Why bytes are not a [`Record`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum FormatError {
    #[error("it is in format {0}, and this version of ThrottleX reads format {VERSION}")]
    Version(u8),
    #[error("it ends too early")]
    Short,
    #[error("it goes on after its end")]
    Long,
    #[error("its {0} is not valid")]
    Field(&'static str),
}

impl Record {
    /// The record as bytes, which this and every later version can read. The same state gives the same bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        write(self, 0)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) or a [`CasStore`](super::CasStore) wrote.
    ///
    /// # Errors
    ///
    /// If the bytes are damaged, or in a later format. A store reports that with
    /// [`StoreError::bad_state`](crate::StoreError::bad_state).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        read(bytes)
    }
}

/// How all keys of `scope` start.
pub(super) fn prefix(scope: &Scope) -> String {
    let [limiter, rule] =
        [scope.limiter(), scope.rule()].map(|name| utf8_percent_encode(name.as_str(), ESCAPED));
    format!("throttlex:{limiter}:{rule}:")
}

/// The key that follows the prefix, unless it is not one.
pub(super) fn read_key(hex: &str) -> Option<KeyBytes> {
    let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
    KeyBytes::from_bytes(&bytes.collect::<Option<Vec<_>>>()?)
}

/// The `LIMITER:RULE` and the key in a name that a [`Backend`](super::Backend) is given, for one that spreads its
/// values by key.
pub fn split_key(name: &str) -> Option<(&str, KeyBytes)> {
    let (scope, hex) = name.strip_prefix("throttlex:")?.rsplit_once(':')?;
    Some((scope, read_key(hex)?))
}

pub(super) fn key(scope: &Scope, key: &KeyBytes) -> String {
    let mut text = prefix(scope);
    for byte in key.as_bytes() {
        let _infallible = write!(text, "{byte:02x}");
    }
    text
}

/// The stamp makes each value differ from those before it, even where the state is the same again (the ABA problem).
pub(super) fn write(record: &Record, stamp: u64) -> Vec<u8> {
    let mut out = Encoder(Vec::with_capacity(64));
    out.0.push(VERSION);
    out.0.extend(stamp.to_le_bytes());
    out.put([record.tallies.len() as u64]);
    record.tallies.iter().for_each(|tally| out.tally(tally));
    out.put([record.bans.is_some().into()]);
    if let Some(&Bans { earned, blocked }) = record.bans.as_deref() {
        out.put([earned.at, earned.until, blocked.at, blocked.until]);
    }
    out.0
}

/// Whether two values differ in nothing but their stamps.
pub(super) fn same_state(one: &[u8], other: &[u8]) -> bool {
    one.first() == other.first() && one.get(HEADER_BYTES..) == other.get(HEADER_BYTES..)
}

/// Checks every bound that the state machines rely on, and allocates no more than the bytes account for.
pub(super) fn read(bytes: &[u8]) -> Result<Record, FormatError> {
    if let Some(&version) = bytes.first().filter(|version| **version != VERSION) {
        return Err(FormatError::Version(version));
    }
    let mut reader = Decoder(bytes.get(HEADER_BYTES..).ok_or(FormatError::Short)?);
    let mut record = Record { tallies: reader.list(Decoder::tally)?.into_iter().collect(), bans: None };
    if reader.number("ban flag", 1)? == 1 {
        record.bans = Some(Box::new(Bans { earned: reader.ban()?, blocked: reader.ban()? }));
    }
    if reader.0.is_empty() { Ok(record) } else { Err(FormatError::Long) }
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn tally(&mut self, Tally { quota, cost_name, epoch, usage }: &Tally) {
        let algorithm = ALGORITHMS.iter().take_while(|other| **other != quota.algorithm()).count() as u64;
        let algorithm =
            if quota.has_calendar() { CALENDAR } else { quota.plugin().map_or(algorithm, |_| PLUGIN) };
        self.put([algorithm + cost_name.map_or(0, |_| NAMED), quota.period(), *epoch, usage.at()]);
        if let Some(name) = cost_name {
            self.bytes(name.as_str().as_bytes());
        }
        match usage {
            Usage::Log(log) => {
                self.put([log.entries().len() as u64]);
                let mut previous = 0;
                for (expires, cost) in log.entries() {
                    self.put([expires - previous, cost]);
                    previous = expires;
                }
            }
            Usage::Window(window) if quota.has_calendar() => self.put([window.used, window.end(quota)]),
            Usage::Window(window) => self.put([window.used]),
            Usage::Bucket(bucket) => {
                self.put([quota.count(), bucket.peak]);
                self.0.extend(encode::u128(bucket.used, &mut encode::u128_buffer()));
            }
            Usage::Slots(slots) => {
                self.put([slots.slots().len() as u64]);
                slots.slots().for_each(|(ticket, slot)| self.put([ticket.0, slot.cost, slot.expires]));
            }
            Usage::Custom(custom) => {
                self.put([quota.count()]);
                self.bytes(quota.plugin().map_or("", Plugin::as_str).as_bytes());
                self.put([custom.expires, custom.ahead]);
                self.bytes(&custom.to_bytes());
            }
        }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.put([bytes.len() as u64]);
        self.0.extend(bytes);
    }

    fn put<const N: usize>(&mut self, numbers: [u64; N]) {
        for number in numbers {
            self.0.extend_from_slice(encode::u64(number, &mut encode::u64_buffer()));
        }
    }
}

struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn tally(&mut self) -> Result<Tally, FormatError> {
        let kind = self.number("algorithm", 2 * NAMED - 1)?;
        let has_calendar = kind % NAMED == CALENDAR;
        let algorithm = match kind % NAMED {
            CALENDAR => Algorithm::Fixed,
            PLUGIN => Algorithm::Custom,
            number => *ALGORITHMS.get(number as usize).ok_or(FormatError::Field("algorithm"))?,
        };
        let span = self.number("period", YEAR - u64::from(!has_calendar))?;
        let period = Period::from_micros(algorithm, span);
        let (epoch, at) = (self.number("epoch", u64::MAX)?, self.number("time", LATEST)?);
        let cost_name = (kind >= NAMED).then(|| self.text("cost name").map(Name::new)).transpose()?;
        // Only a bucket's or a plug-in's state depends on its count. The others learn theirs from the next request.
        let drains = matches!(algorithm, Algorithm::Bucket | Algorithm::Leaky | Algorithm::Custom);
        let count = if drains { self.number("count", MAX_COUNT)? } else { 0 };
        let plugin = (algorithm == Algorithm::Custom).then(|| self.plugin()).transpose()?;
        let quota = Limit { plugin, ..Limit::new(algorithm, count, period) }
            .quota()
            .map_err(|_| FormatError::Field("period"))?;
        let usage = match algorithm {
            Algorithm::Sliding => Usage::Log(self.log(at, span)?),
            Algorithm::Fixed => Usage::Window(Window { at, used: self.number("usage", MAX_USED)? }),
            Algorithm::Custom => {
                let times = [at, self.number("time", at + CENTURY)?, self.number("time", LATEST)?];
                let (field, bytes) = ("plug-in's state", self.bytes()?);
                let state = plugin.and_then(|plugin| Custom::from_bytes(plugin, times, bytes));
                Usage::Custom(state.ok_or(FormatError::Field(field))?)
            }
            Algorithm::Concurrent => Usage::Slots(Slots::from_slots(at, self.list(Self::slot)?)),
            Algorithm::Bucket | Algorithm::Leaky => {
                let bucket = Bucket { at, peak: self.number("count", MAX_COUNT)?, used: self.wide("usage")? };
                let mut capped = bucket;
                capped.cap_debt(&quota);
                Usage::Bucket((capped == bucket).then_some(bucket).ok_or(FormatError::Field("usage"))?)
            }
        };
        let quota =
            if has_calendar { quota.ending_at(self.number("time", LATEST + 2 * YEAR)?) } else { quota };
        Ok(Tally { quota, cost_name, epoch, usage })
    }

    fn log(&mut self, at: Micros, period: Micros) -> Result<Log, FormatError> {
        let (mut expires, mut used) = (0, 0);
        let entries = self.list(|reader| {
            expires += reader.number("time", at + period - expires)?;
            let cost = reader.number("usage", MAX_USED - used)?;
            used += cost;
            if cost > 0 { Ok((expires, cost)) } else { Err(FormatError::Field("usage")) }
        })?;
        Ok(Log::from_entries(at, entries))
    }

    fn slot(&mut self) -> Result<(Ticket, Slot), FormatError> {
        let ticket = Ticket(self.number("ticket", u64::MAX)?);
        Ok((ticket, Slot { cost: self.number("usage", MAX_COUNT)?, expires: self.number("time", u64::MAX)? }))
    }

    fn ban(&mut self) -> Result<Ban, FormatError> {
        Ok(Ban { at: self.number("time", LATEST)?, until: self.number("time", u64::MAX)? })
    }

    fn plugin(&mut self) -> Result<Plugin, FormatError> {
        Plugin::new(self.text("plug-in")?).map_err(|_| FormatError::Field("plug-in"))
    }

    fn text(&mut self, field: &'static str) -> Result<&'a str, FormatError> {
        str::from_utf8(self.bytes()?).map_err(|_| FormatError::Field(field))
    }

    fn bytes(&mut self) -> Result<&'a [u8], FormatError> {
        let length = self.number("length", usize::MAX as u64)? as usize;
        self.0.split_off(..length).ok_or(FormatError::Short)
    }

    fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, FormatError>,
    ) -> Result<Vec<T>, FormatError> {
        (0..self.number("length", u64::MAX)?).map(|_| item(self)).collect()
    }

    fn number(&mut self, field: &'static str, most: u64) -> Result<u64, FormatError> {
        u64::try_from(self.wide(field)?)
            .ok()
            .filter(|number| *number <= most)
            .ok_or(FormatError::Field(field))
    }

    fn wide(&mut self, field: &'static str) -> Result<u128, FormatError> {
        let (number, rest) = decode::u128(self.0).map_err(|error| match error {
            decode::Error::Insufficient => FormatError::Short,
            _ => FormatError::Field(field),
        })?;
        self.0 = rest;
        Ok(number)
    }
}
