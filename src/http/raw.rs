//! The attributes that are read off a request.

use std::borrow::Cow;
use std::net::IpAddr;

use throttlex_policy::{Evaluator, Request};

use super::readings::{MAX_BYTES, MAX_READINGS, Readings};
use super::{Headers, path};

/// The most parameters of a query that a policy reads.
const MAX_PARAMETERS: usize = 1_000;

/// A request as its client spelled it. The gate reads every request through this, and so can a tool that has
/// only a request's text, such as a line of an access log.
///
/// ```
/// use throttlex::http::RawRequest;
/// use throttlex::policy::Environment;
/// use throttlex::{Policy, Request};
///
/// let policy: Policy = r#"rule api { when path starts_with "/api/"; per query.team; limit 9/min }"#.parse()?;
/// let (evaluator, mut request) = (policy.compile(&Environment::default())?, Request::new());
///
/// RawRequest::with_target("/%61pi/items?team=red+ants").read(&evaluator, &mut request)?;
/// assert_eq!(request.get("path").unwrap().as_str(), Some("/api/items"));
/// assert_eq!(request.get("query.team").unwrap().as_str(), Some("red ants"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RawRequest<'a, H: ?Sized = [(&'a str, &'a str)]> {
    /// The method, in any case.
    pub method: Option<&'a str>,
    /// The authority of the request's target. The header `Host` is read too.
    pub host: Option<&'a str>,
    /// The path, not decoded.
    pub path: Option<&'a str>,
    /// What follows the `?`, not decoded.
    pub query: Option<&'a str>,
    /// The header lines.
    pub headers: &'a H,
    /// The client's address.
    pub ip: Option<IpAddr>,
    /// The pattern of the route that serves it.
    pub route: Option<&'a str>,
}

/// Why a request is refused before any limit is asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unreadable {
    /// These attributes have several values, and no one reading is charged all that the others would be.
    #[error(
        "the request's `{}` can be read in several ways, which fall under different rate limits; send it once, \
         in its plain form",
        .0.join("` or `")
    )]
    Ambiguous(Vec<String>),
    /// The values of this attribute make more than 64 readings.
    #[error(
        "the request's `{0}` has too many values: at most {MAX_READINGS} readings of a request are tried"
    )]
    TooManyReadings(String),
    /// The policy reads the query, which has more than 1,000 parameters.
    #[error("the query has more than {MAX_PARAMETERS} parameters")]
    TooManyParameters,
    /// The attributes that the policy uses, of which this is the longest, pass 64 KiB over all readings.
    #[error(
        "the request's `{0}` is too long: the rate limiter reads at most {MAX_BYTES} bytes, and counts them \
         again for each way to read the request"
    )]
    TooLong(String),
}

impl<'a> RawRequest<'a> {
    /// A request for a target as in a request line, such as `/items?page=2` or `http://shop.example/items`.
    pub fn with_target(target: &'a str) -> Self {
        let target = target.split_once('#').map_or(target, |(target, _)| target);
        let (target, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        match (!target.starts_with('/')).then(|| target.split_once("://")).flatten() {
            Some((_, rest)) => {
                let (host, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
                Self::of(Some(host), path, query, &[])
            }
            None => Self::of(None, target, query, &[]),
        }
    }
}

impl<'a, H: Headers + ?Sized> RawRequest<'a, H> {
    /// Sets each HTTP attribute that the policy uses and `request` does not have yet, and `ip` in any case.
    ///
    /// `request` is left as the limiter is to decide it: in its plain form, and subject to all that any
    /// other way to read it would be. So set the application's own attributes first.
    ///
    /// # Errors
    ///
    /// If the request is ambiguous or past a bound. A server refuses it, and charges nothing.
    pub fn read(&self, evaluator: &'a Evaluator, request: &mut Request<'a>) -> Result<(), Unreadable> {
        // A key that lacks its attribute falls back to this one.
        if let (Some(ip), None) = (self.ip, request.get("ip")) {
            request.set("ip", ip);
        }
        let (mut readings, mut query) = (Readings::new(evaluator, request), None);
        for name in evaluator.policy().attributes() {
            if readings.has(name) {
                continue;
            }
            match name {
                "method" => {
                    let method = self.method.map(|method| respelled(method.into(), u8::to_ascii_uppercase));
                    readings.add(name, method)?;
                }
                "path" => match self.path {
                    Some(raw) if !path::is_plain(raw) => {
                        readings.add(name, path::readings(bounded(name, raw)?))?
                    }
                    plain => readings.add(name, plain.map(Cow::from))?,
                },
                "host" => {
                    let named = self.host.map(Cow::from).into_iter().chain(self.header(name, "host")?);
                    readings.add(name, named.map(host))?;
                }
                "route" => readings.add(name, self.route.map(Cow::from))?,
                "bearer" => readings.add(name, self.header(name, "authorization")?.filter_map(bearer))?,
                _ => match name.split_once('.') {
                    Some(("header", field)) => readings.add(name, self.header(name, field)?)?,
                    Some(("query", wanted)) => {
                        let pairs = match &query {
                            Some(pairs) => pairs,
                            None => query.insert(parameters(bounded(name, self.query.unwrap_or_default())?)?),
                        };
                        let values = pairs.iter().filter(|(name, _)| name == wanted);
                        readings.add(name, values.map(|(_, value)| value.clone()))?;
                    }
                    _ => {}
                },
            }
        }
        readings.resolve()
    }

    #[inline]
    pub(super) fn of(host: Option<&'a str>, path: &'a str, query: Option<&'a str>, headers: &'a H) -> Self {
        Self { method: None, host, path: Some(path), query, headers, ip: None, route: None }
    }

    /// The lines of the header `field`, for `attribute`.
    fn header(&self, attribute: &str, field: &str) -> Result<impl Iterator<Item = Cow<'a, str>>, Unreadable> {
        if self.headers.values(field).map(<[u8]>::len).sum::<usize>() > MAX_BYTES {
            return Err(Unreadable::TooLong(attribute.to_owned()));
        }
        Ok(self.headers.values(field).map(String::from_utf8_lossy))
    }
}

impl Default for RawRequest<'_> {
    fn default() -> Self {
        Self { path: None, ..Self::of(None, "", None, &[]) }
    }
}

/// Leaves out the target and the headers, which may hold credentials.
impl<H: ?Sized> std::fmt::Debug for RawRequest<'_, H> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RawRequest").field("method", &self.method).finish_non_exhaustive()
    }
}

impl Unreadable {
    /// The status that a server answers with: 414 for a long target, 431 for a long header, and else 400.
    pub fn status(&self) -> u16 {
        match self {
            Self::TooLong(name) if name == "path" || name.starts_with("query.") => 414,
            Self::TooLong(_) => 431,
            _ => 400,
        }
    }
}

/// Refuses text that is too long before any time goes into decoding it.
fn bounded<'t>(attribute: &str, text: &'t str) -> Result<&'t str, Unreadable> {
    if text.len() > MAX_BYTES { Err(Unreadable::TooLong(attribute.to_owned())) } else { Ok(text) }
}

type Parameter<'a> = (Cow<'a, str>, Cow<'a, str>);

fn parameters(query: &str) -> Result<Vec<Parameter<'_>>, Unreadable> {
    let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).take(MAX_PARAMETERS + 1).collect();
    if pairs.len() > MAX_PARAMETERS { Err(Unreadable::TooManyParameters) } else { Ok(pairs) }
}

/// The token of an `Authorization` line of the scheme `Bearer`, in any case and with any spacing.
fn bearer(line: Cow<'_, str>) -> Option<Cow<'_, str>> {
    let token = part(line, |line| match line.trim_ascii().split_once([' ', '\t']) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim_ascii(),
        _ => "",
    });
    (!token.is_empty()).then_some(token)
}

/// The host of an authority in lower case, with no user, port, brackets or final dot.
fn host(authority: Cow<'_, str>) -> Cow<'_, str> {
    let bare = part(authority, |authority| {
        let host = authority.rsplit('@').next().unwrap_or(authority);
        let (host, end) = host.strip_prefix('[').map_or((host, ':'), |address| (address, ']'));
        host.split(end).next().unwrap_or(host).trim_end_matches('.')
    });
    respelled(bare, u8::to_ascii_lowercase)
}

/// A part of `text`, which borrows if that does.
fn part(text: Cow<'_, str>, find: fn(&str) -> &str) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => find(text).into(),
        Cow::Owned(text) => find(&text).to_owned().into(),
    }
}

/// Changes the case of ASCII letters, and allocates only if there is one to change.
#[inline]
fn respelled(text: Cow<'_, str>, case: fn(&u8) -> u8) -> Cow<'_, str> {
    if text.bytes().all(|byte| case(&byte) == byte) {
        return text;
    }
    text.chars().map(|letter| u8::try_from(letter).map_or(letter, |byte| case(&byte).into())).collect()
}
