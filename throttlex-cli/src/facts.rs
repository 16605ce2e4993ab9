//! The request that a command line describes.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use throttlex::{Policy, Request};

use crate::args::Facts;
use crate::functions::Functions;
use crate::wording::list;

impl Facts {
    /// An empty value is a missing attribute, as it is in traffic.
    pub fn request(&self) -> Result<Request<'_>> {
        let mut request = Request::new();
        for (name, value) in self.attributes().filter(|(_, value)| !value.is_empty()) {
            ensure!(request.get(name).is_none(), "the attribute `{name}` is given twice");
            request.set(name, value);
        }
        Ok(request)
    }

    pub fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.given.iter().filter(|(name, _)| call(name).is_none()).map(|(name, value)| (&**name, &**value))
    }

    /// The tables, and the single results that stand among the attributes.
    pub fn functions(&self) -> Result<Functions> {
        let mut functions = Functions::load(&self.tables.files)?;
        for (name, result) in &self.given {
            if let Some((function, arguments)) = call(name) {
                let arguments = arguments.trim().split_terminator(',').map(|one| one.trim().into());
                functions.define(function, arguments.collect(), result)?;
            }
        }
        Ok(functions)
    }

    /// What looks like a slip among the attributes.
    pub fn doubts(&self, policy: &Policy) -> impl Iterator<Item = String> {
        self.attributes().filter_map(|(name, value)| {
            if policy.attributes().all(|known| known != name) {
                let known = list(policy.attributes());
                return Some(format!("the policy reads no attribute `{name}` (it reads: {known})"));
            }
            let (address, bits) = value.split_once('/')?;
            (address.parse::<IpAddr>().is_ok() && bits.parse::<u8>().is_ok()).then(|| {
                format!("{value} is a range, and a request has one address, such as {name}={address}")
            })
        })
    }
}

/// The two parts of `function(arguments)`.
fn call(text: &str) -> Option<(&str, &str)> {
    text.strip_suffix(')')?.split_once('(')
}
