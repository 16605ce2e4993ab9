//! A request as its client sent it, and as a policy comes to see it.
//!
//! Every command reads a request here, through the HTTP gate, so that all agree with a server.

use throttlex::Request;
use throttlex::http::{RawRequest, Unreadable, parse_address};
use throttlex::policy::Evaluator;

pub struct SentRequest<'a> {
    /// What the program would supply.
    own: Vec<(&'a str, &'a str)>,
    cost: u64,
    /// Has no headers of its own, as those would borrow from `headers`.
    raw: RawRequest<'a>,
    headers: Vec<(&'a str, &'a str)>,
}

impl<'a> SentRequest<'a> {
    /// An empty value is a missing attribute. Without `is_http`, every value stays as it is written.
    pub fn new(values: impl Iterator<Item = (&'a str, &'a str)>, is_http: bool) -> Self {
        let mut sent = Self { own: Vec::new(), cost: 1, raw: RawRequest::default(), headers: Vec::new() };
        for (name, value) in values.filter(|(_, value)| !value.is_empty()) {
            if !is_http || !sent.take(name, value) {
                sent.own.push((name, value));
            }
        }
        sent
    }

    #[must_use]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Makes `request`, a new one, what a server would ask the policy about, or says why it would refuse to.
    pub fn read(&'a self, evaluator: &'a Evaluator, request: &mut Request<'a>) -> Result<(), Unreadable> {
        if self.cost != 1 {
            *request = Request::new().cost(self.cost);
        }
        self.own.iter().for_each(|(name, value)| request.set(*name, *value));
        RawRequest { headers: &self.headers[..], ..self.raw }.read(evaluator, request)
    }

    /// Says whether the gate is to read the value.
    fn take(&mut self, name: &'a str, value: &'a str) -> bool {
        let raw = &mut self.raw;
        match (name, name.strip_prefix("header.")) {
            ("ip", _) => {
                raw.ip = parse_address(value);
                return raw.ip.is_some();
            }
            ("method", _) => raw.method = Some(value),
            ("path", _) => {
                let target = RawRequest::with_target(value);
                if !target.path.is_some_and(|path| path.starts_with('/')) {
                    return false;
                }
                (raw.host, raw.path, raw.query) = (target.host, target.path, target.query.or(raw.query));
            }
            // A policy can also have an attribute of this name.
            ("query", _) => {
                raw.query = raw.query.or(Some(value.strip_prefix('?').unwrap_or(value)));
                return false;
            }
            ("host", _) => self.headers.push((name, value)),
            (_, Some(header)) => self.headers.extend(value.lines().map(|line| (header, line))),
            _ => return false,
        }
        true
    }
}
