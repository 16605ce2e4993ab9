//! The one encoding of keys that every store uses.
//!
//! A key is a run of items. Each starts with a tag that is never zero and tells its length, so different
//! keys have different bytes, even when padded with zeros. Stored state depends on these bytes: they are
//! part of every store's format, and `docs/architecture.md` lists them.

use alloc::string::String;
use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use sha2::{Digest, Sha256};

use crate::key::Key;

const POSITIVE: u8 = 0x01;
const NEGATIVE: u8 = 0x02;
const IPV4: u8 = 0x04;
const IPV6: u8 = 0x06;
const WIDE_POSITIVE: u8 = 0x11;
const WIDE_NEGATIVE: u8 = 0x12;
const UNIT: u8 = 0x20;
const OPEN: u8 = 0x28;
const CLOSE: u8 = 0x29;
/// A key that a store in memory knows only by a hash, of 15 bytes.
pub(crate) const LOCAL_DIGEST: u8 = 0x7e;
const DIGEST: u8 = 0x7f;
/// Plus the length, for up to 126 bytes.
const TEXT: u8 = 0x80;
const LONG_TEXT: u8 = 0xff;

/// A key as stores see it: from 1 to 47 bytes. A longer key is replaced by its SHA-256 digest.
///
/// `Display` shows the key that it was made from, with text escaped, or the start of its digest. `Debug`
/// shows neither, so that keys stay out of logs unless you ask for them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyBytes {
    /// The bytes, and last their number. As words, a short key can stay in registers.
    words: [u64; 6],
}

/// Collects the parts of a [`Key`].
pub struct KeyWriter {
    inline: KeyBytes,
    overflow: Option<Sha256>,
}

impl KeyBytes {
    /// The most bytes that a key has.
    pub const MAX_LEN: usize = 47;
    /// The key `()`: one limit for everybody.
    pub const UNIT: Self = Self::short(UNIT as u64, 0, 1);

    /// The key whose parts `write` writes, or [`UNIT`](Self::UNIT) if it writes none.
    #[inline(always)]
    pub fn build(write: impl FnOnce(&mut KeyWriter)) -> Self {
        Self::written(write).in_registers()
    }

    fn written(write: impl FnOnce(&mut KeyWriter)) -> Self {
        let mut writer = KeyWriter { inline: Self::short(0, 0, 0), overflow: None };
        write(&mut writer);
        writer.finish()
    }

    /// Takes apart a key that a call has returned in memory. Otherwise the short keys of the other branches are
    /// written there too, and the wide loads that copy them on stall behind those narrow stores.
    #[inline(always)]
    fn in_registers(self) -> Self {
        let [a, b, c, d, e, f] = self.words;
        Self { words: [a, b, c, d, e, f] }
    }

    /// The encoded bytes. They can be any bytes, so encode them before they go into text.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len()]
    }

    /// The key with these [encoded bytes](Self::as_bytes), if they are a key's.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::from_padded(bytes).filter(|key| key.len() == bytes.len())
    }

    /// As [`from_bytes`](Self::from_bytes), where a zero in place of a tag ends the key.
    pub(crate) fn from_padded(bytes: &[u8]) -> Option<Self> {
        let mut len = 0;
        while let Some(tag @ 1..) = bytes.get(len) {
            len += 1 + item_len(*tag)?;
        }
        let bytes = bytes.get(..len).filter(|_| (1..=Self::MAX_LEN).contains(&len))?;
        Some(Self::build(|writer| writer.put(bytes)))
    }

    /// Whether it stands for a key that was too long to keep.
    pub fn is_digest(&self) -> bool {
        matches!(self.as_bytes(), [DIGEST | LOCAL_DIGEST, ..])
    }

    /// The bytes, padded with zeros, and last their number.
    #[cfg(feature = "stores")]
    #[inline(always)]
    pub(crate) fn words(&self) -> [u64; 6] {
        self.words
    }

    /// Whether the first two words are all of it.
    #[cfg(feature = "stores")]
    #[inline(always)]
    pub(crate) fn is_short(&self) -> bool {
        self.len() <= 16
    }

    /// Builds short text from overlapping loads: a copy of unknown length would cost as much as the check.
    #[inline(always)]
    pub(crate) fn of_bytes(text: &[u8]) -> Self {
        let len = text.len();
        let tag = u64::from(TEXT) | len as u64;
        match len {
            8..=15 => {
                let (head, tail) = (u64::from_le_bytes(at(text, 0)), u64::from_le_bytes(at(text, len - 8)));
                Self::short(head << 8 | tag, tail >> (8 * (15 - len)), len as u8 + 1)
            }
            4..=7 => {
                let (head, tail) = (u32::from_le_bytes(at(text, 0)), u32::from_le_bytes(at(text, len - 4)));
                Self::short(
                    (u64::from(head) | u64::from(tail) << (8 * (len - 4))) << 8 | tag,
                    0,
                    len as u8 + 1,
                )
            }
            _ => Self::of_any_bytes(text).in_registers(),
        }
    }

    fn of_any_bytes(text: &[u8]) -> Self {
        let len = text.len();
        if !(8..Self::MAX_LEN).contains(&len) {
            return Self::build(|writer| writer.bytes(text));
        }
        let load = |start: usize| u64::from_le_bytes(at(text, start));
        let word = |start: usize| match len.saturating_sub(start) {
            0 => 0,
            left @ 1..8 => load(len - 8) >> (8 * (8 - left)),
            _ => load(start),
        };
        let (first, last) = (load(0) << 8 | u64::from(TEXT) | len as u64, word(39) | (len as u64 + 1) << 56);
        Self { words: [first, word(7), word(15), word(23), word(31), last].map(u64::to_le) }
    }

    #[inline(always)]
    pub(crate) fn of_integer(negative: bool, magnitude: u64) -> Self {
        Self::short(
            magnitude << 8 | u64::from(if negative { NEGATIVE } else { POSITIVE }),
            magnitude >> 56,
            9,
        )
    }

    #[inline(always)]
    pub(crate) fn of_address(address: IpAddr) -> Self {
        match crate::client_address(address) {
            IpAddr::V4(v4) => {
                Self::short(u64::from(u32::from_le_bytes(v4.octets())) << 8 | u64::from(IPV4), 0, 5)
            }
            IpAddr::V6(v6) => {
                let network = u64::from_le_bytes(at(&v6.octets(), 0));
                Self::short(network << 8 | u64::from(IPV6), network >> 56, 9)
            }
        }
    }

    #[inline(always)]
    const fn short(low: u64, high: u64, len: u8) -> Self {
        Self { words: [low.to_le(), high.to_le(), 0, 0, 0, ((len as u64) << 56).to_le()] }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        (u64::from_le(self.words[5]) >> 56) as usize
    }

    /// The room for bytes, and their number.
    #[inline]
    fn parts_mut(&mut self) -> (&mut [u8], &mut u8) {
        let [bytes @ .., len]: &mut [u8; Self::MAX_LEN + 1] = bytemuck::cast_mut(&mut self.words);
        (bytes, len)
    }
}

impl KeyWriter {
    /// Writes text or bytes as one part.
    pub fn bytes(&mut self, bytes: &[u8]) {
        if bytes.len() < usize::from(LONG_TEXT - TEXT) {
            self.put(&[TEXT + bytes.len() as u8]);
        } else {
            self.put(&[LONG_TEXT]);
            self.put(&(bytes.len() as u64).to_le_bytes());
        }
        self.put(bytes);
    }

    /// Writes the parts that `parts` writes as one tuple.
    pub fn tuple(&mut self, parts: impl FnOnce(&mut Self)) {
        self.put(&[OPEN]);
        parts(self);
        self.put(&[CLOSE]);
    }

    pub(crate) fn unit(&mut self) {
        self.put(&[UNIT]);
    }

    pub(crate) fn integer(&mut self, negative: bool, magnitude: u128) {
        if let Ok(magnitude) = u64::try_from(magnitude) {
            self.put(KeyBytes::of_integer(negative, magnitude).as_bytes());
        } else {
            self.put(&[if negative { WIDE_NEGATIVE } else { WIDE_POSITIVE }]);
            self.put(&magnitude.to_le_bytes());
        }
    }

    pub(crate) fn address(&mut self, address: IpAddr) {
        self.put(KeyBytes::of_address(address).as_bytes());
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        let (room, len) = self.inline.parts_mut();
        match (&mut self.overflow, room.get_mut(usize::from(*len)..usize::from(*len) + bytes.len())) {
            (Some(digest), _) => digest.update(bytes),
            (None, Some(room)) => {
                room.copy_from_slice(bytes);
                *len += bytes.len() as u8;
            }
            (None, None) => {
                self.overflow = Some(Sha256::new().chain_update(self.inline.as_bytes()).chain_update(bytes));
            }
        }
    }

    #[inline]
    fn finish(self) -> KeyBytes {
        match self.overflow {
            Some(digest) => {
                let mut key = KeyBytes::short(u64::from(DIGEST), 0, 33);
                key.parts_mut().0[1..33].copy_from_slice(&digest.finalize());
                key
            }
            None if self.inline.len() == 0 => KeyBytes::UNIT,
            None => self.inline,
        }
    }
}

impl Key for KeyBytes {
    fn write(&self, writer: &mut KeyWriter) {
        writer.put(self.as_bytes());
    }

    #[inline(always)]
    fn to_key_bytes(&self) -> KeyBytes {
        *self
    }
}

impl fmt::Debug for KeyBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyBytes").finish_non_exhaustive()
    }
}

impl fmt::Display for KeyBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut rest, mut first) = (self.as_bytes(), true);
        while let [tag, body @ ..] = rest {
            if !first && *tag != CLOSE {
                f.write_str(", ")?;
            }
            first = *tag == OPEN;
            let (item, after) = body.split_at(item_len(*tag).unwrap_or(0));
            show_item(*tag, item, f)?;
            rest = after;
        }
        Ok(())
    }
}

/// How many bytes follow `tag`, if a key can have it.
fn item_len(tag: u8) -> Option<usize> {
    match tag {
        UNIT | OPEN | CLOSE => Some(0),
        IPV4 => Some(4),
        POSITIVE | NEGATIVE | IPV6 => Some(8),
        LOCAL_DIGEST => Some(15),
        WIDE_POSITIVE | WIDE_NEGATIVE => Some(16),
        DIGEST => Some(32),
        _ => tag.checked_sub(TEXT).map(usize::from),
    }
}

fn show_item(tag: u8, body: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let sign = if matches!(tag, NEGATIVE | WIDE_NEGATIVE) { "-" } else { "" };
    match tag {
        POSITIVE | NEGATIVE => write!(f, "{sign}{}", u64::from_le_bytes(at(body, 0))),
        WIDE_POSITIVE | WIDE_NEGATIVE => write!(f, "{sign}{}", u128::from_le_bytes(at(body, 0))),
        IPV4 => write!(f, "{}", Ipv4Addr::from(at::<4>(body, 0))),
        IPV6 => {
            let network = Ipv6Addr::from_bits(u128::from(u64::from_be_bytes(at(body, 0))) << 64);
            write!(f, "{network}/64")
        }
        UNIT => f.write_str("()"),
        OPEN => f.write_str("("),
        CLOSE => f.write_str(")"),
        DIGEST => write!(f, "sha256:{:016x}", u64::from_be_bytes(at(body, 0))),
        LOCAL_DIGEST => write!(f, "hash:{:016x}", u64::from_be_bytes(at(body, 0))),
        _ => write!(f, "{}", String::from_utf8_lossy(body).escape_debug()),
    }
}

#[inline(always)]
fn at<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    let mut part = [0; N];
    part.copy_from_slice(&bytes[start..start + N]);
    part
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_any_length_is_encoded_as_the_writer_would() {
        let text: Vec<u8> = (0..=255).rev().collect();
        for text in (0..text.len()).map(|len| &text[..len]) {
            assert!(KeyBytes::of_bytes(text) == KeyBytes::build(|writer| writer.bytes(text)), "{text:?}");
        }
    }
}
