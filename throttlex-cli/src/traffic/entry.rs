//! One recorded request, and the bytes that it is sorted as.

use throttlex::Request;
use throttlex::store::Micros;

use super::fields::{DURATION, FAILED, Field, Fields, STATUS, TIME};
use super::lines::Cause;
use super::time::{Times, duration};
use crate::wording::excerpt;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Entry<'a> {
    pub time: Micros,
    pub line: u64,
    pub duration: Option<Micros>,
    /// Whether the work failed, if the traffic says.
    pub failed: Option<bool>,
    /// One for each attribute, empty if it is missing.
    #[serde(borrow)]
    pub values: Vec<&'a str>,
}

impl<'a> Entry<'a> {
    pub(super) fn new(line: u64, fields: &'a Fields, times: &mut Times) -> Result<Self, Cause> {
        let time = times.read(fields.0[TIME].text()?)?;
        let duration =
            Some(fields.0[DURATION].text()?).filter(|text| !matches!(*text, "" | "-")).map(duration);
        let status = fields.0[STATUS].text().ok().and_then(|status| status.trim().parse::<f64>().ok());
        let failed = match fields.0[FAILED].text()?.trim() {
            "" => status.map(|status| status >= 500.0),
            text if text.eq_ignore_ascii_case("true") || text == "1" => Some(true),
            text if text.eq_ignore_ascii_case("false") || text == "0" => Some(false),
            text => return Err(format!("`failed` is `{}`, not true or false", excerpt(text))),
        };
        let values = fields.attributes().iter().map(Field::text).collect::<Result<_, _>>()?;
        Ok(Self { time, line, duration: duration.transpose()?, failed, values })
    }

    /// `attributes` are those that the traffic was read for.
    pub fn request(&self, attributes: &'a [String]) -> Request<'a> {
        let mut request = Request::new();
        for (name, value) in attributes.iter().zip(&self.values).filter(|(_, value)| !value.is_empty()) {
            request.set(name.as_str(), *value);
        }
        request
    }

    /// Time order, with ties in file order.
    pub(super) fn order(&self) -> u128 {
        u128::from(self.time) << 64 | u128::from(self.line)
    }
}
