//! Whether a value can be what its attribute means.

use std::net::IpAddr;

use throttlex::Value;
use throttlex::http::{RawRequest, TrustedProxies, parse_address};

/// What is wrong with a value, to follow `` `ip` is `x`, ``.
pub enum BadValue {
    /// The line cannot be read.
    Unreadable(&'static str),
    /// The request is decided with the value as it is, and the report has a warning.
    Doubtful(&'static str),
}

/// The client that `text`, an address or a list as in `X-Forwarded-For`, stands for. `earlier` is that header,
/// if `text` is not the end of it.
pub fn client(text: &str, earlier: &str, trust: Option<&TrustedProxies>) -> Option<IpAddr> {
    let (before, peer) = text.rsplit_once(',').unwrap_or((earlier, text));
    let peer = parse_address(peer.trim())?;
    let Some(trust) = trust else { return Some(peer) };
    let lines: Vec<_> = before.lines().map(|line| ("x-forwarded-for", line)).collect();
    trust.client(Some(peer), &lines[..])
}

/// For an `ip` that has no [`client`]. Servers can log a host's name, and logs can be anonymized.
pub fn no_address(text: &str) -> BadValue {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        && text.bytes().any(|byte| byte.is_ascii_alphabetic());
    if is_name {
        BadValue::Doubtful("which is no address: it is a key like any text, and in no range")
    } else {
        BadValue::Unreadable("which is no address")
    }
}

pub fn method(text: &str) -> Result<(), BadValue> {
    let is_word = text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte));
    if is_word { Ok(()) } else { Err(BadValue::Doubtful("which is no HTTP method")) }
}

pub fn path(text: &str) -> Result<(), BadValue> {
    if text.starts_with('/') || text == "*" || RawRequest::with_target(text).host.is_some() {
        return Ok(());
    }
    Err(BadValue::Doubtful("which is neither a path nor a URL: it is taken as written"))
}

/// Caddy and Traefik write this word in place of a credential.
pub fn header(text: &str) -> Result<(), BadValue> {
    if text == "REDACTED" {
        Err(BadValue::Doubtful("so the log does not tell its values apart"))
    } else {
        Ok(())
    }
}

pub fn cost(text: &str) -> Result<(), BadValue> {
    let mut groups = text.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}', '’']);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let first = groups.next().filter(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
    if first.is_some_and(|first| is_digits(first) && first != text)
        && groups.all(|group| group.len() == 3 && is_digits(group))
    {
        return Err(BadValue::Unreadable(
            "which could be thousands or a fraction: write a cost with digits alone",
        ));
    }
    match Value::from(text).as_integer() {
        Some(0..) => Ok(()),
        _ if is_digits(text) => Ok(()),
        _ => {
            Err(BadValue::Doubtful("which is not a whole number: under a limit with that cost it is invalid"))
        }
    }
}

/// For an attribute that is compared with `<` or `>`.
pub fn number(text: &str) -> Result<(), BadValue> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut parts = unsigned.splitn(2, '.');
    if parts.all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())) {
        return Ok(());
    }
    Err(BadValue::Doubtful("which is not a number: every comparison with it is false"))
}

/// A response's status. Proxies write 0 or -1 where there was no response.
pub fn status(text: &str) -> Result<Option<u16>, &'static str> {
    match Value::from(text.trim()).as_integer() {
        Some(status @ 100..=999) => Ok(Some(status as u16)),
        Some(-1 | 0) => Ok(None),
        _ if text.is_empty() => Ok(None),
        _ => Err("which is no HTTP status"),
    }
}

pub fn failed(text: &str) -> Result<Option<bool>, &'static str> {
    match text.trim() {
        "" => Ok(None),
        text if text.eq_ignore_ascii_case("true") || text == "1" => Ok(Some(true)),
        text if text.eq_ignore_ascii_case("false") || text == "0" => Ok(Some(false)),
        _ => Err("not true or false"),
    }
}
