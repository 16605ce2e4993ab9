//! The permit of a request, shared by the gate and the handler.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use throttlex_policy::Request;

use super::engine;
use crate::{Allowed, Denied, LimitStatus, Permit, PolicyLimiter};

#[cfg(any(feature = "tower", feature = "actix"))]
pub(super) const NO_ADMISSION: &str =
    "the handler asks for an `Admission`, but its route is behind no rate limit that is `.with_admission()`";

/// An admitted request's [`Permit`], to which it dereferences: read the decision, or settle a cost.
///
/// A layer [`with_admission`](super::GenericGate::with_admission) puts it among the request's extensions,
/// and it is an extractor for axum and actix-web. Under several such layers it is the innermost one's. The
/// permit is held until the response has ended and every clone is dropped, so a clone keeps the slot of a
/// WebSocket or a background task.
///
/// ```
/// use throttlex::http::Admission;
///
/// async fn export(admission: Admission) -> String {
///     let rows = 250;
///     admission.settle(rows).await;
///     format!("{rows} rows")
/// }
/// ```
#[derive(Clone)]
pub struct Admission(Arc<AdmissionState>);

struct AdmissionState {
    permit: Permit,
    ip: Option<IpAddr>,
    succeeded: AtomicBool,
    /// Takes precedence over `succeeded`.
    failed: AtomicBool,
    /// Set only for a `PolicyLimiter` under `with_admission`.
    named: Option<Box<NamedRules>>,
}

/// What a handler needs to check rules by name.
pub(super) struct NamedRules {
    limiter: PolicyLimiter,
    /// The request as the gate has decided it.
    request: Request<'static>,
    /// What those rules have granted. It shares the request's response and outcome.
    granted: Mutex<Granted>,
}

#[derive(Default)]
struct Granted {
    admissions: Vec<Admission>,
    /// Whether the response's head has been sent, after which no more are kept.
    is_closed: bool,
}

impl Admission {
    /// The client's address, as [`Head::ip`](super::Head::ip) gives it.
    pub fn ip(&self) -> Option<IpAddr> {
        self.0.ip
    }

    /// Charges the policy's rule of this name, whatever its `when`, for a key that the gate cannot see.
    ///
    /// The policy sees the attributes of `request`, and the gate's for any others. The rule's limits show in the
    /// response's header fields, its slots are held as the request's are, and its `count when` follows the
    /// response's status. After the response's head has been sent it is a plain check.
    ///
    /// ```
    /// use throttlex::{Denied, Request, http::Admission};
    ///
    /// async fn login(admission: Admission, name: &str) -> Result<(), Denied> {
    ///     admission.check("login_by_name", Request::new().with("username", name)).await?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If the rule or a `deny` line denies it. If the gate has no such rule the reason is `invalid`, and the
    /// response 500.
    pub async fn check(&self, rule: &str, request: Request<'_>) -> Result<Allowed, Denied> {
        self.acquire(rule, request).await.map(|admission| Allowed::clone(&admission))
    }

    /// As [`check`](Self::check), and gives that rule's own admission, with which to settle its cost or keep
    /// its slots for longer.
    ///
    /// # Errors
    ///
    /// As [`check`](Self::check).
    pub async fn acquire(&self, rule: &str, request: Request<'_>) -> Result<Self, Denied> {
        let named = self.0.named.as_ref().ok_or_else(engine::no_such_rule)?;
        let request = request.or(&named.request).only_rules([rule]);
        let admission = Self::new(named.limiter.acquire(&request).await?, self.0.ip, None);
        let mut granted = named.granted.lock();
        if !granted.is_closed {
            granted.admissions.push(admission.clone());
        }
        Ok(admission)
    }

    /// Counts the request as a failure for breakers and adaptive limits, whatever its status.
    pub fn count_as_failure(&self) {
        self.0.failed.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn new(permit: Permit, ip: Option<IpAddr>, named: Option<Box<NamedRules>>) -> Self {
        Self(Arc::new(AdmissionState { permit, ip, succeeded: false.into(), failed: false.into(), named }))
    }

    /// Counts the request as a success, unless it fails or has failed.
    #[inline]
    pub(super) fn count_as_success(&self) {
        self.0.succeeded.store(true, Relaxed);
    }

    /// Tells the rules the response's status, and gives their limits with all that has been charged and given back.
    /// Of several answers by one rule, the last is shown.
    #[inline]
    pub(super) fn respond(&self, status: u16) -> Cow<'_, [LimitStatus]> {
        self.set_status(status);
        let mut limits = engine::settled_limits(self);
        if let Some(named) = &self.0.named {
            let admissions = {
                let mut granted = named.granted.lock();
                granted.is_closed = true;
                granted.admissions.clone()
            };
            for admission in admissions {
                limits.to_mut().retain(|limit| Some(limit.rule()) != admission.rule());
                limits.to_mut().extend_from_slice(&admission.respond(status));
            }
        }
        limits
    }
}

impl NamedRules {
    pub(super) fn new(limiter: &PolicyLimiter, request: Request<'_>) -> Box<Self> {
        Box::new(Self { limiter: limiter.clone(), request: request.into_owned(), granted: Mutex::default() })
    }
}

impl Deref for Admission {
    type Target = Permit;

    fn deref(&self) -> &Permit {
        &self.0.permit
    }
}

impl Drop for AdmissionState {
    fn drop(&mut self) {
        let failed = *self.failed.get_mut();
        if failed || *self.succeeded.get_mut() {
            self.permit.finish(failed);
            for admission in self.named.iter_mut().flat_map(|named| &named.granted.get_mut().admissions) {
                if failed { admission.count_as_failure() } else { admission.count_as_success() }
            }
        }
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Admission").field(&*self.0.permit).finish()
    }
}
