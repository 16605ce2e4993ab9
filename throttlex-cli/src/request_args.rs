//! The request that a command line describes.

use anyhow::{Result, ensure};
use throttlex::Policy;

use crate::args::RequestArgs;
use crate::functions::Functions;
use crate::needs::PolicyInputs;
use crate::sent_request::SentRequest;

impl RequestArgs {
    /// Only a header can be given twice.
    pub fn sent(&self) -> Result<SentRequest<'_>> {
        let given = || self.attributes().filter(|(_, value)| !value.is_empty());
        for (name, _) in given().filter(|(name, _)| self.http.no_http || !name.starts_with("header.")) {
            let times = given().filter(|(other, _)| *other == name).count();
            ensure!(times == 1, "the attribute `{name}` is given twice");
        }
        Ok(SentRequest::new(given(), !self.http.no_http))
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

    /// The likely typos among the attributes.
    pub fn likely_mistakes(&self, policy: &Policy) -> impl Iterator<Item = String> {
        let wanted = PolicyInputs::of(&[policy], !self.http.no_http);
        self.attributes().filter_map(move |(name, value)| wanted.likely_mistake(name, value))
    }
}

/// The two parts of `function(arguments)`.
fn call(text: &str) -> Option<(&str, &str)> {
    text.strip_suffix(')')?.split_once('(')
}
