//! All that the gate uses of the limiters beyond their public API.

use std::borrow::Cow;
use std::sync::OnceLock;
use std::time::Duration;

use throttlex_core::{Micros, Reason};
use throttlex_policy::Request;

use super::admission::NamedRules;
use super::admitted::Permission;
use super::framework::Route;
use super::gate::{read, uses};
use super::options::GateOptions;
use super::refusal::Refusal;
use super::{Admission, Admitted, Framework, Head, Headers, RawRequest};
use crate::decision::Decision;
use crate::engine::{Context, Plan, Subject, Verb};
use crate::policy_limiter::Matched;
use crate::{Call, Denied, LimitStatus, Limiter, Permit, PolicyLimiter};

/// What a gate can be made of. It is not exported, so that only these two convert to it.
#[derive(Clone, Debug)]
pub enum AnyLimiter {
    /// Counts by the client's address or a key.
    Keyed(Limiter),
    /// Is told a request's attributes.
    Policy(PolicyLimiter),
}

/// A waiter follows reloads, and another policy may use other attributes or another reading of them. So the
/// request is read anew for each attempt.
struct WaitingRequest<'a, H> {
    limiter: &'a PolicyLimiter,
    raw: &'a RawRequest<'a, H>,
    is_routed: bool,
    /// What the application says of the request.
    given: &'a Request<'a>,
    /// Why it could not be read, which ends the wait.
    refusal_cause: OnceLock<Box<Refusal>>,
}

impl AnyLimiter {
    /// Whether its stores answer with no I/O.
    #[cfg(feature = "tower")]
    pub(super) fn is_in_memory(&self) -> bool {
        match self {
            Self::Keyed(limiter) => limiter.is_in_memory(),
            Self::Policy(limiter) => limiter.is_in_memory(),
        }
    }

    pub(super) fn now(&self) -> Micros {
        match self {
            Self::Keyed(limiter) => now(limiter),
            Self::Policy(limiter) => limiter.context().now(),
        }
    }
}

impl From<Limiter> for AnyLimiter {
    fn from(limiter: Limiter) -> Self {
        Self::Keyed(limiter)
    }
}

impl From<PolicyLimiter> for AnyLimiter {
    fn from(limiter: PolicyLimiter) -> Self {
        Self::Policy(limiter)
    }
}

/// The time on the limiter's clock.
pub(super) fn now(limiter: &Limiter) -> Micros {
    limiter.context().now()
}

/// Whether a request has slots to hold or an outcome to give.
#[inline]
pub(super) fn needs_permit(limiter: &Limiter) -> bool {
    limiter.needs_permit()
}

/// The permit's limits, with what has been settled or given back.
#[inline]
pub(super) fn settled_limits(permit: &Permit) -> Cow<'_, [LimitStatus]> {
    permit.settled_limits()
}

/// What a policy answers to a request for a rule that it lacks.
pub(super) fn no_such_rule() -> Denied {
    Decision::refusal(Reason::Invalid).into_result().expect_err("it has a reason")
}

impl<F: Framework> GateOptions<F> {
    /// A request that does not wait is judged by the policy that it was read for, whatever is reloaded.
    pub(super) async fn by_policy(
        &self,
        limiter: &PolicyLimiter,
        head: &Head<'_, F>,
    ) -> Result<Admitted, Box<Refusal>> {
        let loaded = limiter.0.loaded.load();
        // actix-web has to search for the route. A waiter may need it after a reload.
        let wants_route = self.timeout.is_some() || uses(&loaded.evaluator, "route");
        let route = if wants_route { F::route(head) } else { Route::Unknown };
        let (raw, is_routed) = (head.raw(route.pattern()), !matches!(route, Route::Unknown));
        let mut request = Request::new();
        self.describe(head, &mut request);
        let permit = if let Some(timeout) = self.timeout {
            let permit = wait(limiter, &raw, is_routed, &request, timeout, self.priority(head)).await?;
            if self.exposes_admission {
                read(&raw, is_routed, &loaded.evaluator, &mut request)?;
            }
            permit
        } else {
            read(&raw, is_routed, &loaded.evaluator, &mut request)?;
            let mut matched = Matched::new(limiter.context(), &request);
            matched.evaluate(&loaded, true);
            if !self.exposes_admission && !matched.needs_permit() {
                return Ok(self.admit(Permission::Checked(Call::new(&matched, Verb::Check).await?)));
            }
            Call::new(&matched, Verb::Acquire).await?
        };
        let named = if self.exposes_admission { Some(NamedRules::new(limiter, request)) } else { None };
        Ok(self.admit(Permission::Held(Some(Admission::new(permit, head.ip(), named)))))
    }
}

async fn wait<H: Headers + Sync>(
    limiter: &PolicyLimiter,
    raw: &RawRequest<'_, H>,
    is_routed: bool,
    given: &Request<'_>,
    timeout: Duration,
    priority: i32,
) -> Result<Permit, Box<Refusal>> {
    let waiter = WaitingRequest { limiter, raw, is_routed, given, refusal_cause: OnceLock::new() };
    let answer = Call::new(&waiter, Verb::Acquire).wait_at_most(timeout).priority(priority).await;
    answer.map_err(|denied| waiter.refusal_cause.into_inner().unwrap_or_else(|| denied.into()))
}

impl<'a, H: Headers + Sync> Subject<'a> for &'a WaitingRequest<'_, H> {
    fn context(&self) -> &Context {
        self.limiter.context()
    }

    fn plan<R>(&self, reports: bool, decide: impl FnOnce(&Plan<'_>) -> R) -> R {
        let (loaded, mut request) = (self.limiter.0.loaded.load(), self.given.clone());
        if let Err(refusal) = read(self.raw, self.is_routed, &loaded.evaluator, &mut request) {
            self.refusal_cause.get_or_init(|| refusal);
            return decide(&Plan { refusal: Some(Reason::Invalid), ..Plan::new(&[]) });
        }
        let mut matched = Matched::new(self.context(), &request);
        matched.evaluate(&loaded, reports);
        (&matched).plan(reports, decide)
    }
}
