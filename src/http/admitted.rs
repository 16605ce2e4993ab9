//! An admitted request, until its response's head is known.

use std::fmt;

use http::{HeaderMap, StatusCode};
use throttlex_core::Micros;

use super::fields::{self, LimitReport};
use super::framework::HeadersMut;
use super::refusal::{self, FromHandler};
use super::{Admission, Fields, grpc};
use crate::Allowed;

/// A request that a [`Gate`](super::Gate) has admitted. Dropping it unfinished means that the request was cut
/// off: it stays charged, frees its slots and gives no outcome.
#[must_use = "dropping it frees the request's slots, and sends no header fields"]
pub struct Admitted {
    pub(super) permission: Permission,
    pub(super) fields: Fields,
    /// When it was decided, if the fields need that.
    pub(super) at: Micros,
    pub(super) exposes_admission: bool,
}

/// A request gets a permit only where something can use one.
pub(super) enum Permission {
    Checked(Allowed),
    /// `None` once it has been passed to the body.
    Held(Option<Admission>),
}

impl Admitted {
    /// What to hand to the handler, if the gate is [`with_admission`](super::GenericGate::with_admission).
    #[inline]
    pub fn admission(&self) -> Option<&Admission> {
        match &self.permission {
            Permission::Held(admission) if self.exposes_admission => admission.as_ref(),
            _ => None,
        }
    }

    /// Adds the header fields to the response, and tells the rules its status.
    ///
    /// If the request holds a permit, that is returned. Keep it until the body has been sent, as dropping it
    /// frees the request's concurrency slots.
    pub fn finish(mut self, status: StatusCode, headers: &mut HeaderMap) -> Option<Admission> {
        self.respond(status.as_u16(), headers, None).inspect(Admission::count_as_success)
    }

    /// As [`finish`](Self::finish), for a caller that sees how the body ends, and counts the success then.
    #[inline]
    pub(super) fn respond(
        &mut self,
        status: u16,
        headers: &mut impl HeadersMut,
        denial: Option<FromHandler>,
    ) -> Option<Admission> {
        let retry_after = denial.and_then(|FromHandler(denied)| {
            let report = refusal::report(&denied, self.at);
            fields::delete_draft(headers);
            self.fields.write(report, headers);
            report.retry_after
        });
        let report = |limits| LimitReport { limits, at: self.at, retry_after, denies: false };
        match &mut self.permission {
            Permission::Checked(allowed) => {
                self.fields.write(report(allowed.limits()), headers);
                None
            }
            Permission::Held(admission) => {
                let admission = admission.take()?;
                let grpc = grpc::status(headers);
                if status >= 500 || grpc.is_some_and(grpc::is_failure) {
                    admission.count_as_failure();
                }
                self.fields.write(
                    LimitReport {
                        limits: &admission.respond(grpc.map_or(status, grpc::as_http)),
                        ..report(&[])
                    },
                    headers,
                );
                Some(admission)
            }
        }
    }

    /// Ends the permit of a request that got no response, as a failure.
    #[cfg(feature = "tower")]
    pub(super) fn fail(&mut self) {
        if let Permission::Held(admission) = &mut self.permission {
            admission.take().inspect(Admission::count_as_failure);
        }
    }
}

impl fmt::Debug for Admitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admitted").finish_non_exhaustive()
    }
}
