//! The names of keys in Redis: `PREFIX:1:LIMITER:RULE:{KEY}`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use smallvec::SmallVec;
use throttlex_core::{KeyBytes, Scope};

use crate::error::Error;

/// How many slots a cluster has.
pub(crate) const SLOTS: u16 = 16_384;
/// The version of the names and of what is stored under them.
const FORMAT: u8 = 1;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Bytes that are seldom too many for the stack.
pub(crate) type Buffer = SmallVec<[u8; 192]>;

/// The keys under one prefix.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    /// The prefix and the format.
    start: String,
    cluster: bool,
}

impl Keys {
    pub(crate) fn new(prefix: &str, cluster: bool) -> Result<Self, Error> {
        if prefix.contains(['{', '}']) {
            return Err(Error::settings("the prefix has a brace, which would put every key in one slot"));
        }
        Ok(Self { start: format!("{prefix}:{FORMAT}:"), cluster })
    }

    /// Appends the name of a record's key.
    pub(crate) fn write(&self, scope: &Scope, key: &KeyBytes, out: &mut Buffer) {
        out.extend_from_slice(self.start.as_bytes());
        escape(scope.limiter().as_str().as_bytes(), out);
        out.push(b':');
        escape(scope.rule().as_str().as_bytes(), out);
        out.extend_from_slice(b":{");
        escape(key.as_bytes(), out);
        out.push(b'}');
    }

    /// The slot of all of a user key's records. Without a cluster there is only slot 0.
    pub(crate) fn slot(&self, key: &KeyBytes) -> u16 {
        if !self.cluster {
            return 0;
        }
        let mut checksum = crc16::State::<crc16::XMODEM>::new();
        percent_encode(key.as_bytes(), ESCAPED).for_each(|piece| checksum.update(piece.as_bytes()));
        checksum.get() % SLOTS
    }

    /// A pattern for `SCAN` that matches at least these keys.
    pub(crate) fn pattern(&self) -> String {
        self.start.chars().flat_map(|letter| ['\\', letter]).chain("*}".chars()).collect()
    }

    /// Whether `name` is one of these keys, and not one under a longer prefix.
    pub(crate) fn contains(&self, name: &[u8]) -> bool {
        let fields = name.strip_prefix(self.start.as_bytes()).map(|rest| rest.split(|byte| *byte == b':'));
        fields.is_some_and(|fields| matches!(fields.collect::<Vec<_>>()[..], [_, _, [b'{', .., b'}']]))
    }
}

/// Appends `text` with all but letters, digits and `-._` percent-encoded.
pub(crate) fn escape(text: &[u8], out: &mut Buffer) {
    percent_encode(text, ESCAPED).for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}
