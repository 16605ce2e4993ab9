//! The values of attributes.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use arrayvec::ArrayString;
use throttlex_core::{Key, KeyBytes};

use crate::scalar::{Scalar, is_only_text};

/// The value of an attribute: text, a number or an address, or missing.
///
/// It is made with `From`, of strings, integers, floats, `bool`, addresses, options of these and references
/// to them. Text that is a number or an address means the same as that number or address, and a `bool` is
/// the text `true` or `false`.
#[derive(Clone, Default)]
pub struct Value<'a>(Repr<'a>);

/// No variant is wider than the text, which keeps a request small.
#[derive(Clone, Default)]
enum Repr<'a> {
    #[default]
    Missing,
    Text(Cow<'a, str>),
    Unsigned(u64),
    Negative(i64),
    V4(Ipv4Addr),
    V6(Ipv6Addr),
}

/// Lets a reference to a type be a [`Value`]. Implement it for identifiers of your own.
pub trait AsValue {
    /// The value, which may borrow from `self`.
    fn as_value(&self) -> Value<'_>;
}

impl Value<'_> {
    /// Whether it was made of `None`.
    #[inline]
    pub fn is_missing(&self) -> bool {
        matches!(self.0, Repr::Missing)
    }

    /// The text, if it was given as text. `to_string` spells out any value.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        if let Repr::Text(text) = &self.0 { Some(text) } else { None }
    }

    /// The whole number that it is or spells.
    pub fn as_integer(&self) -> Option<i128> {
        if let Scalar::Integer(integer) = self.scalar()? { Some(integer) } else { None }
    }

    /// The address that it is or spells. An IPv4-mapped address comes out as IPv4.
    pub fn as_address(&self) -> Option<IpAddr> {
        if let Scalar::Address(address) = self.scalar()? { Some(address) } else { None }
    }

    /// The same value, borrowing nothing.
    pub fn into_owned(self) -> Value<'static> {
        self.with_new_text(|text| text.to_owned().into())
    }

    #[inline(always)]
    pub(crate) fn is_owned(&self) -> bool {
        matches!(self.0, Repr::Text(Cow::Owned(_)))
    }

    /// What it is compared and keyed as.
    #[inline(always)]
    pub(crate) fn scalar(&self) -> Option<Scalar<'_>> {
        Some(match self.0 {
            Repr::Missing => return None,
            Repr::Text(ref text) => Scalar::of(text),
            Repr::Unsigned(integer) => Scalar::Integer(integer.into()),
            Repr::Negative(integer) => Scalar::Integer(integer.into()),
            Repr::V4(address) => Scalar::Address(address.into()),
            Repr::V6(address) => Scalar::Address(address.into()),
        })
    }

    /// The key of its [`scalar`](Self::scalar). Empty text has none.
    #[inline(always)]
    pub(crate) fn to_key(&self) -> Option<KeyBytes> {
        match &self.0 {
            Repr::Text(text) if text.is_empty() => None,
            Repr::Text(text) if is_only_text(text) => Some(text.to_key_bytes()),
            Repr::V4(address) => Some(address.to_key_bytes()),
            _ => Some(self.scalar()?.to_key_bytes()),
        }
    }

    /// Calls `read` with the value spelled out, with no allocation.
    #[inline]
    pub(crate) fn with_text<R>(&self, read: impl FnOnce(&str) -> R) -> R {
        let spelled;
        read(match self.as_str() {
            Some(text) => text,
            None => {
                spelled = self.spelled();
                &spelled
            }
        })
    }

    fn spelled(&self) -> ArrayString<48> {
        let mut text = ArrayString::new();
        // The longest is an IPv6 address, of 39 bytes.
        let _ = write!(text, "{self}");
        text
    }

    fn with_new_text<'v, 'n>(&'v self, convert: impl FnOnce(&'v str) -> Cow<'n, str>) -> Value<'n> {
        Value(match self.0 {
            Repr::Missing => Repr::Missing,
            Repr::Text(ref text) => Repr::Text(convert(text)),
            Repr::Unsigned(integer) => Repr::Unsigned(integer),
            Repr::Negative(integer) => Repr::Negative(integer),
            Repr::V4(address) => Repr::V4(address),
            Repr::V6(address) => Repr::V6(address),
        })
    }
}

/// Prints text as it is, with nothing escaped, and nothing for a missing value.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Missing => Ok(()),
            Repr::Text(text) => text.fmt(f),
            Repr::Unsigned(integer) => integer.fmt(f),
            Repr::Negative(integer) => integer.fmt(f),
            Repr::V4(address) => address.fmt(f),
            Repr::V6(address) => address.fmt(f),
        }
    }
}

/// Prints text quoted and escaped.
impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Missing => f.write_str("missing"),
            Repr::Text(text) => fmt::Debug::fmt(text, f),
            _ => fmt::Display::fmt(self, f),
        }
    }
}

impl<'a, T: AsValue + ?Sized> From<&'a T> for Value<'a> {
    #[inline]
    fn from(value: &'a T) -> Self {
        value.as_value()
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}

impl<'a> From<Cow<'a, str>> for Value<'a> {
    #[inline]
    fn from(text: Cow<'a, str>) -> Self {
        Self(Repr::Text(text))
    }
}

impl From<String> for Value<'_> {
    #[inline]
    fn from(text: String) -> Self {
        Self(Repr::Text(text.into()))
    }
}

macro_rules! borrowed_values {
    ($([$($generics:tt)*] $type:ty: |$this:ident| $value:expr;)*) => {$(
        impl<$($generics)*> AsValue for $type {
            #[inline]
            fn as_value(&self) -> Value<'_> {
                let $this = self;
                $value
            }
        }
    )*};
}
borrowed_values! {
    [] str: |text| Value(Repr::Text(text.into()));
    [] String: |text| text.as_str().into();
    [] Cow<'_, str>: |text| (&**text).into();
    [] Value<'_>: |value| value.with_new_text(Cow::Borrowed);
    [T: AsValue] Option<T>: |option| option.as_ref().into();
    [T: AsValue + ?Sized] &T: |inner| T::as_value(inner);
    [T: AsValue + ?Sized] &mut T: |inner| T::as_value(inner);
    [T: AsValue + ?Sized] Box<T>: |inner| T::as_value(inner);
    [T: AsValue + ?Sized] Arc<T>: |inner| T::as_value(inner);
}

macro_rules! copied_values {
    ($($($type:ty),* => |$this:ident| $repr:expr;)*) => {$($(
        impl From<$type> for Value<'_> {
            #[inline]
            fn from($this: $type) -> Self {
                Self($repr)
            }
        }

        impl AsValue for $type {
            #[inline]
            fn as_value(&self) -> Value<'_> {
                (*self).into()
            }
        }
    )*)*};
}
copied_values! {
    u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize => |integer| Repr::integer(integer);
    // Floats print with no exponent, so the text is the number.
    f32, f64, char => |other| Repr::Text(other.to_string().into());
    bool => |truth| Repr::Text(if truth { "true" } else { "false" }.into());
    IpAddr, Ipv4Addr, Ipv6Addr => |address| Repr::address(address);
}

impl Repr<'_> {
    #[inline]
    fn integer(integer: impl TryInto<u64> + TryInto<i64> + ToString + Copy) -> Self {
        (integer.try_into().ok().map(Self::Unsigned))
            .or_else(|| integer.try_into().ok().map(Self::Negative))
            .unwrap_or_else(|| Self::Text(integer.to_string().into()))
    }

    #[inline]
    fn address(address: impl Into<IpAddr>) -> Self {
        match address.into().to_canonical() {
            IpAddr::V4(address) => Self::V4(address),
            IpAddr::V6(address) => Self::V6(address),
        }
    }
}
