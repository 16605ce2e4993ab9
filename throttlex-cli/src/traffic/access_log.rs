//! The Common and Combined log formats, as Apache and nginx write them:
//! `IP IDENT USER [TIME] "REQUEST" STATUS BYTES`, and then `"REFERER" "USER_AGENT"`.

use std::borrow::Cow;
use std::net::IpAddr;

use memchr::{memchr, memchr2, memrchr};
use throttlex::http::normalized_path;

use super::fields::Fields;
use super::lines::Cause;

pub const NAMES: [&str; 9] =
    ["time", "ip", "user", "method", "path", "status", "bytes", "referer", "user_agent"];

const PATH: usize = 4;

/// A line's values by [`NAMES`], still escaped. `None` is a field that it does not have.
type Values<'a> = [Option<&'a [u8]>; NAMES.len()];

/// For each wanted field, its place in [`NAMES`].
pub struct AccessLog(Vec<Option<usize>>);

impl AccessLog {
    pub fn new(fields: &Fields) -> Self {
        Self(
            fields
                .0
                .iter()
                .map(|field| fields.find(&field.source, NAMES.into_iter()).unwrap_or(None))
                .collect(),
        )
    }

    pub fn recognizes(line: &[u8]) -> bool {
        split(line).is_ok()
    }

    pub fn read(&self, line: &[u8], fields: &mut Fields) -> Result<(), Cause> {
        let values = split(line)?;
        for (index, place) in self.0.iter().enumerate() {
            let value =
                place.and_then(|place| values[place]).map(|value| if value == b"-" { &[] } else { value });
            let value =
                value.map(unescaped).map(|value| if *place == Some(PATH) { served(value) } else { value });
            fields.set(index, value.as_deref());
        }
        Ok(())
    }
}

fn split(line: &[u8]) -> Result<Values<'_>, &'static str> {
    // A client chooses its user name, but a quote in that is escaped. So the time is found from its end.
    let mut ends = memchr::memchr_iter(b']', line).filter(|at| line[*at..].starts_with(b"] \""));
    let end = ends.next().ok_or("it has no `[time] \"request\"`")?;
    let start = memrchr(b'[', &line[..end]).ok_or("its time has no `[`")?;
    let (ip, user) =
        client(line[..start].trim_ascii()).ok_or("it does not start with `address ident user`")?;
    let (request, rest) = quoted(&line[end + 1..]).ok_or("its request has no closing quote")?;
    let (status, rest) = word(rest);
    let (bytes, rest) = word(rest);
    let is_number = |text: &[u8]| text == b"-" || !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    if !is_number(status) || !is_number(bytes) {
        return Err("its request is not followed by a status and a size");
    }
    let (referer, agent) = match quoted(rest) {
        Some((referer, rest)) => (Some(referer), quoted(rest).map(|(agent, _)| agent)),
        None => (None, None),
    };
    if rest.trim_ascii_start().starts_with(b"\"")
        && agent.is_none()
        && !rest.trim_ascii_end().ends_with(b"\"")
    {
        return Err("its referer or user agent has no closing quote");
    }
    let (method, path) = request_line(request).unwrap_or_default();
    // Apache writes a size of 0 as a dash.
    let bytes = if bytes == b"-" { b"0" } else { bytes };
    let [time, ip, user, method, path, status, bytes] =
        [&line[start + 1..end], ip, user, method, path, status, bytes].map(Some);
    Ok([time, ip, user, method, path, status, bytes, agent.and(referer), agent])
}

/// The address and the user, who may have spaces in their name. Apache's `vhost_combined` puts the server first.
fn client(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (first, rest) = word(text);
    let (second, rest) = word(rest);
    let user = rest.trim_ascii();
    let is_address = |text| str::from_utf8(text).is_ok_and(|text| text.parse::<IpAddr>().is_ok());
    match user {
        [] => None,
        b"\"\"" => Some((first, &[])),
        _ if second == b"-" || !user.contains(&b' ') => Some((first, user)),
        _ if is_address(second) && !first.ends_with(b",") => Some((second, word(rest).1.trim_ascii())),
        _ => None,
    }
}

/// The method, and the path without its query. Servers also log requests that have neither.
fn request_line(request: &[u8]) -> Option<(&[u8], &[u8])> {
    let (method, rest) = word(request);
    let mut target = rest.trim_ascii();
    if target.is_empty() || !method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte)) {
        return None;
    }
    if let Some(space) = memrchr(b' ', target).filter(|at| target[*at..].starts_with(b" HTTP/")) {
        target = target[..space].trim_ascii_end();
    }
    target = &target[..memchr2(b'?', b'#', target).unwrap_or(target.len())];
    if let Some(slash) = memchr(b'/', target).filter(|at| *at > 0 && target[at - 1..].starts_with(b"://")) {
        let host = &target[slash + 2..];
        target = memchr(b'/', host).map_or(b"/", |path| &host[path..]);
    }
    Some((method, target))
}

/// A path as the HTTP middleware reads it. Scanners ask for `//login` and `/%6cogin`, and a rule for `/login`
/// counts those too. A target that is no path, or is not text, stays as it is.
fn served(target: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    match str::from_utf8(&target).ok().filter(|text| text.starts_with('/')).map(normalized_path) {
        Some(Cow::Owned(path)) => path.into_bytes().into(),
        _ => target,
    }
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()))
}

/// What stands in the quotes that `text` starts with, and the rest.
fn quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (text, mut at) = (text.trim_ascii_start().strip_prefix(b"\"")?, 0);
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some((&text[..at], &text[at + 1..]));
        }
        at += 2;
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<String, &'static str> {
        let text = |value| String::from_utf8_lossy(&unescaped(value)).into_owned();
        Ok(split(line.as_bytes())?.into_iter().flatten().map(text).collect::<Vec<_>>().join("|"))
    }

    #[test]
    fn lines_as_servers_write_them() {
        for (line, values) in [
            (r#"::1 - - [T] "GET /a?b=/c HTTP/1.1" 304 -"#, "T|::1|-|GET|/a|304|0"),
            (
                r#"h - a [b] c [T] "GET /x y HTTP/1.0" 200 5 "-" "A \"B\\" 0.3"#,
                r#"T|h|a [b] c|GET|/x y|200|5|-|A "B\"#,
            ),
            (r#"shop:443 192.0.2.1 - bo [T] "GET http://h/p HTTP/1.1" 200 5"#, "T|192.0.2.1|bo|GET|/p|200|5"),
            (r#"h - "" [T] "GET /caf\xC3\xA9" 200 5 "r" "\xff""#, r"T|h||GET|/café|200|5|r|\xff"),
            (r#"h - - [T] "\x16\x03 \x01" 400 0"#, "T|h|-|||400|0"),
            (r#"h - - [T] "-" 408 0"#, "T|h|-|||408|0"),
        ] {
            assert_eq!(read(line).as_deref(), Ok(values));
        }
    }

    #[test]
    fn only_a_path_is_normalized() {
        for (raw, path) in [("/a", "/a"), ("//a/../%6cogin", "/login"), ("*", "*"), ("h%41:443", "h%41:443")]
        {
            assert_eq!(served(raw.as_bytes().into()), path.as_bytes(), "{raw}");
        }
    }

    #[test]
    fn a_line_that_was_cut_or_prefixed_is_not_guessed_at() {
        let whole = r#"192.0.2.1 - - [T] "GET /a\" HTTP/1.1" 200 5 "r" "agent""#;
        for cut in ["192.0.2.1 - - [T", r#"/a\"#, " 200", r#""age"#] {
            assert!(read(&whole[..whole.find(cut).unwrap() + cut.len()]).is_err(), "{cut}");
        }
        assert!(read(&format!("Jan 1 00:00:00 web nginx: {whole}")).is_err());
        assert!(read(&format!("198.51.100.1, {whole}")).is_err());
    }
}
