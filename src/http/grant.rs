//! What the response to an admitted request needs.

use http::HeaderMap;
use throttlex_core::Micros;

use super::{Admission, Fields};
use crate::status::Statuses;

/// Plain words, as it is moved several times with every request.
pub(super) struct Grant {
    pub(super) limits: Statuses,
    /// A request gets a permit only where something can use one.
    pub(super) admission: Option<Admission>,
    /// When it was admitted, if the fields show that.
    pub(super) at: Micros,
    pub(super) fields: Fields,
}

impl Grant {
    /// Ends the permit of a request that got no response, as a failure.
    pub(super) fn fail(&mut self) {
        self.admission.take().inspect(Admission::count_as_failure);
    }

    /// Writes the header fields, and gives what the body has to hold.
    #[inline]
    pub(super) fn finish(&mut self, headers: &mut HeaderMap) -> Option<Admission> {
        self.fields.write(headers, self.limits.as_slice(), None, || self.at);
        self.admission.take()
    }
}
