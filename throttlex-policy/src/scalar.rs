//! What a value means, whichever way it was spelled.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::Write as _;
use std::net::IpAddr;

use arrayvec::ArrayString;
use throttlex_core::{Key, KeyBytes, KeyWriter};

/// A value in the one form in which it is compared and keyed. The derived order is only for searching.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scalar<'v> {
    /// Neither a number nor an address.
    Text(Cow<'v, str>),
    Integer(i128),
    /// Any other number, of any length, with no needless sign or zero.
    Decimal(Cow<'v, str>),
    /// Never IPv4-mapped.
    Address(IpAddr),
}

impl<'v> Scalar<'v> {
    #[inline(always)]
    pub(crate) fn of(text: &'v str) -> Self {
        if is_only_text(text) { Self::Text(text.into()) } else { Self::parse(text) }
    }

    /// For text that starts as a number or an address can.
    fn parse(text: &'v str) -> Self {
        let meant = Self::number(text).or_else(|| starts_as_address(text).then(|| Self::address(text))?);
        meant.unwrap_or(Self::Text(text.into()))
    }

    pub(crate) fn into_owned(self) -> Scalar<'static> {
        match self {
            Self::Text(text) => Scalar::Text(text.into_owned().into()),
            Self::Integer(integer) => Scalar::Integer(integer),
            Self::Decimal(digits) => Scalar::Decimal(digits.into_owned().into()),
            Self::Address(address) => Scalar::Address(address),
        }
    }

    pub(crate) fn is_number(&self) -> bool {
        matches!(self, Self::Integer(_) | Self::Decimal(_))
    }

    /// The exact order of two numbers, or `None` if one is not a number.
    #[inline]
    pub(crate) fn compare(&self, other: &Scalar<'_>) -> Option<Ordering> {
        if let (Self::Integer(one), Scalar::Integer(other)) = (self, other) {
            return Some(one.cmp(other));
        }
        let (mut room, mut other_room) = (ArrayString::new(), ArrayString::new());
        let (one, other) = (self.digits(&mut room)?, other.digits(&mut other_room)?);
        // With as many digits before the point, text order is number order.
        let size = |digits: &str| digits.find('.').unwrap_or(digits.len());
        Some(match (one.strip_prefix('-'), other.strip_prefix('-')) {
            (None, None) => (size(one), one).cmp(&(size(other), other)),
            (Some(one), Some(other)) => (size(other), other).cmp(&(size(one), one)),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        })
    }

    fn digits<'s>(&'s self, room: &'s mut ArrayString<40>) -> Option<&'s str> {
        match self {
            Self::Integer(integer) => write!(room, "{integer}").ok().map(|()| room.as_str()),
            Self::Decimal(digits) => Some(digits),
            Self::Text(_) | Self::Address(_) => None,
        }
    }

    fn number(text: &'v str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) = unsigned.split_at(unsigned.bytes().take_while(u8::is_ascii_digit).count());
        let fraction = if rest.is_empty() { "0" } else { rest.strip_prefix('.')? };
        if whole.is_empty() || fraction.is_empty() || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let (sign, decimals) = (text.len() - unsigned.len(), fraction.trim_end_matches('0').len());
        if decimals == 0
            && let Ok(integer) = text[..sign + whole.len()].parse()
        {
            return Some(Self::Integer(integer));
        }
        let zeros = whole.len() - whole.trim_start_matches('0').len().max(1);
        let end = whole.len() + if decimals > 0 { 1 + decimals } else { 0 };
        Some(Self::Decimal(match (text.starts_with('-'), zeros) {
            (false, _) => unsigned[zeros..end].into(),
            (true, 0) => text[..=end].into(),
            (true, _) => format!("-{}", &unsigned[zeros..end]).into(),
        }))
    }

    fn address(text: &str) -> Option<Self> {
        text.parse().ok().map(|address: IpAddr| Self::Address(address.to_canonical()))
    }
}

/// Whether its start shows that `text` is neither a number nor an address.
#[inline(always)]
pub(crate) fn is_only_text(text: &str) -> bool {
    match text.as_bytes().first() {
        Some(b'0'..=b'9' | b'-' | b'+' | b':') => false,
        Some(b'a'..=b'f' | b'A'..=b'F') => !starts_as_address(text),
        _ => true,
    }
}

/// The first group of an IPv6 address has at most four digits.
#[inline]
fn starts_as_address(text: &str) -> bool {
    text.bytes().take(5).any(|byte| matches!(byte, b':' | b'.'))
}

/// A decimal is keyed as its digits, which no other text can be.
impl Key for Scalar<'_> {
    #[inline]
    fn write(&self, writer: &mut KeyWriter) {
        match self {
            Self::Text(text) | Self::Decimal(text) => text.write(writer),
            Self::Integer(integer) => integer.write(writer),
            Self::Address(address) => address.write(writer),
        }
    }

    #[inline(always)]
    fn to_key_bytes(&self) -> KeyBytes {
        match self {
            Self::Text(text) | Self::Decimal(text) => text.to_key_bytes(),
            Self::Integer(integer) => {
                u64::try_from(*integer).map_or_else(|_| integer.to_key_bytes(), |small| small.to_key_bytes())
            }
            Self::Address(address) => address.to_key_bytes(),
        }
    }
}
