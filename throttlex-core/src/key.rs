//! Keys: whose requests are counted together.

use alloc::borrow::Cow;
use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::key_bytes::{KeyBytes, KeyWriter};

/// Something that requests can be counted by.
///
/// Text, bytes, integers, addresses, `()`, options and tuples are keys. Different keys never share state:
/// `("a:b", "c")` is not `("a", "b:c")`. Integers are keyed by value whatever their width, and text as its
/// bytes. An IPv4-mapped, NAT64, 6to4 or Teredo address is keyed as the IPv4 address that it holds, and any other
/// IPv6 address by its /64, since one client usually holds all of that. A `char` is keyed as text, a `bool` as 0
/// or 1, and `Some(key)` as `(key,)`.
///
/// Make a type of your own a key by writing the parts that identify it:
///
/// ```
/// use throttlex_core::{Key, KeyWriter};
///
/// struct Seat { org: u64, user: String }
///
/// impl Key for Seat {
///     fn write(&self, writer: &mut KeyWriter) {
///         (self.org, &self.user).write(writer);
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a rate limit key",
    label = "requests cannot be counted by this",
    note = "text, bytes, integers, `IpAddr`, `()`, and options and tuples of these are keys",
    note = "for a `SocketAddr` use `.ip()`, as its port changes with each connection",
    note = "for a type of your own, pass the fields that identify it, or implement `throttlex::Key`"
)]
pub trait Key {
    /// Writes the parts that identify this key.
    fn write(&self, writer: &mut KeyWriter);

    /// The key as stores see it.
    #[inline(always)]
    fn to_key_bytes(&self) -> KeyBytes {
        KeyBytes::build(|writer| self.write(writer))
    }
}

impl Key for [u8] {
    fn write(&self, writer: &mut KeyWriter) {
        writer.bytes(self);
    }

    #[inline(always)]
    fn to_key_bytes(&self) -> KeyBytes {
        KeyBytes::of_bytes(self)
    }
}

impl Key for () {
    fn write(&self, writer: &mut KeyWriter) {
        writer.unit();
    }

    #[inline(always)]
    fn to_key_bytes(&self) -> KeyBytes {
        KeyBytes::UNIT
    }
}

impl Key for u128 {
    fn write(&self, writer: &mut KeyWriter) {
        writer.integer(false, *self);
    }
}

impl Key for i128 {
    fn write(&self, writer: &mut KeyWriter) {
        writer.integer(*self < 0, self.unsigned_abs());
    }
}

impl Key for IpAddr {
    fn write(&self, writer: &mut KeyWriter) {
        writer.address(*self);
    }

    #[inline(always)]
    fn to_key_bytes(&self) -> KeyBytes {
        KeyBytes::of_address(*self)
    }
}

impl<K: Key> Key for Option<K> {
    fn write(&self, writer: &mut KeyWriter) {
        writer.tuple(|writer| self.iter().for_each(|key| key.write(writer)));
    }
}

macro_rules! integer_keys {
    ($($integer:ty)*) => {$(
        impl Key for $integer {
            fn write(&self, writer: &mut KeyWriter) {
                (*self as i128).write(writer);
            }

            #[inline(always)]
            fn to_key_bytes(&self) -> KeyBytes {
                KeyBytes::of_integer((*self as i128) < 0, (*self as i128).unsigned_abs() as u64)
            }
        }
    )*};
}
integer_keys!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize bool);

/// Keys that stand for another key.
macro_rules! keyed_as {
    ($([$($generics:tt)*] $key:ty: |$this:ident| $other:expr;)*) => {$(
        impl<$($generics)*> Key for $key {
            fn write(&self, writer: &mut KeyWriter) {
                let $this = self;
                Key::write($other, writer);
            }

            #[inline(always)]
            fn to_key_bytes(&self) -> KeyBytes {
                let $this = self;
                Key::to_key_bytes($other)
            }
        }
    )*};
}
keyed_as! {
    [] str: |text| text.as_bytes();
    [] String: |text| text.as_bytes();
    [] char: |letter| &*letter.encode_utf8(&mut [0; 4]);
    [] Vec<u8>: |bytes| bytes.as_slice();
    [const N: usize] [u8; N]: |bytes| bytes.as_slice();
    [] Ipv4Addr: |address| &IpAddr::V4(*address);
    [] Ipv6Addr: |address| &IpAddr::V6(*address);
    [K: Key + ?Sized] &K: |key| *key;
    [K: Key + ?Sized] &mut K: |key| &**key;
    [K: Key + ?Sized] Box<K>: |key| &**key;
    [K: Key + ?Sized] Arc<K>: |key| &**key;
    [K: Key + ToOwned + ?Sized] Cow<'_, K>: |key| &**key;
}

macro_rules! tuple_keys {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn write(&self, writer: &mut KeyWriter) {
                writer.tuple(|writer| { $(self.$index.write(writer);)* });
            }
        }
    )*};
}
tuple_keys! {
    (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6) (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
