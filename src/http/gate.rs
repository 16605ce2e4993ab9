//! Deciding one incoming request, for any framework.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use throttlex_core::Key;
use throttlex_policy::{Evaluator, Request};

use super::admitted::Permission;
use super::engine::{self, AnyLimiter};
use super::framework::AnyMap;
use super::options::GateOptions;
use super::refusal::Refusal;
use super::{Admission, Admitted, Framework, Head, Headers, Http, RawRequest};
use crate::Limiter;

/// Limits the requests to a server, by a [`Limiter`] or a [`PolicyLimiter`](crate::PolicyLimiter). Programs name it as [`Gate`],
/// `RateLimitLayer` or `actix::RateLimit`. Clones are cheap and share their state.
///
/// An admitted request holds its concurrency slots until the response's body ends or the client leaves, and a
/// 5xx counts as a failure for breakers and adaptive limits. Any other request is answered by the gate:
///
/// | Reason | HTTP | gRPC |
/// |---|---|---|
/// | `limited`, `banned`, `busy`, `never` | 429 | `RESOURCE_EXHAUSTED` |
/// | `breaker_open`, `queue_full`, `store_unavailable` | 503 | `UNAVAILABLE` |
/// | `forbidden` | 403 | `PERMISSION_DENIED` |
/// | `invalid` | 400 | `INVALID_ARGUMENT` |
/// | the request is [unreadable](super::Unreadable) | 400, 414 or 431 | `INVALID_ARGUMENT` |
/// | the server does not supply the client's address or the route, and it is needed | 500 | `INTERNAL` |
#[must_use = "a gate does nothing until it is asked, or wraps a service"]
pub struct GenericGate<L, F: Framework> {
    pub(super) options: Arc<GateOptions<F>>,
    pub(super) limiter: PhantomData<fn() -> L>,
}

/// The gate for any framework: a request's head goes in, and an admission or a whole response comes out.
///
/// ```
/// use http::{Request, Response};
/// use throttlex::Limiter;
/// use throttlex::http::{Gate, Head};
///
/// # futures::executor::block_on(async {
/// let gate = Gate::new(Limiter::new("100/min")?);
///
/// let (request, peer) = (Request::get("/").body(())?, "192.0.2.1".parse()?);
/// let response = match gate.decide(Head::of(&request, Some(peer))).await {
///     Ok(admitted) => {
///         let mut response = Response::new("hello".into());
///         admitted.finish(response.status(), response.headers_mut());
///         response
///     }
///     Err(refusal) => refusal,
/// };
/// assert_eq!(response.headers()["ratelimit"], r#""default";r=99;t=60"#);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
pub type Gate<L> = GenericGate<L, Http>;

/// An admission, or the response to send. Boxed, as it is moved several times with every request.
pub(super) type GateResult<F> = Result<Admitted, Box<<F as Framework>::Response>>;

impl<L> Gate<L> {
    /// Decides a request. [`finish`](Admitted::finish) what it gives once the response's head is known.
    ///
    /// # Errors
    ///
    /// The response to send if the request is not admitted. That to a denial has the
    /// [`Denied`](crate::Denied) among its extensions.
    pub async fn decide(&self, head: Head<'_>) -> Result<Admitted, Response<Bytes>> {
        self.options.decide(head).await.map_err(|response| *response)
    }
}

impl<F: Framework> GateOptions<F> {
    /// Whether [`decide`](Self::decide) is always ready when first polled.
    #[cfg(feature = "tower")]
    #[inline]
    pub(super) fn is_immediate(&self) -> bool {
        self.in_memory && self.timeout.is_none()
    }

    #[inline]
    pub(super) async fn decide(&self, mut head: Head<'_, F>) -> GateResult<F> {
        let peer = self.peer.as_ref().map_or(head.address, |find| find(head.extensions));
        head.address = peer.map(|peer| peer.to_canonical());
        if let Some(proxies) = &self.proxies {
            head.address = proxies.client(head.address, head.headers);
        }
        let admitted = match &self.limiter {
            AnyLimiter::Keyed(limiter) => self.by_key(limiter, &head).await,
            AnyLimiter::Policy(limiter) => self.by_policy(limiter, &head).await,
        };
        admitted.map_err(|refusal| Box::new(refusal.response(self, &head)))
    }

    #[inline]
    async fn by_key(&self, limiter: &Limiter, head: &Head<'_, F>) -> Result<Admitted, Box<Refusal>> {
        let key = self.key.as_ref().and_then(|key| key(head));
        let key = key.or_else(|| Some(head.ip()?.to_key_bytes())).ok_or_else(|| Box::new(Refusal::NoPeer))?;
        let cost = self.cost.as_ref().map_or(1, |cost| cost(head));
        let call = match self.timeout {
            None if !self.exposes_admission && !engine::needs_permit(limiter) => {
                return Ok(self.admit(Permission::Checked(limiter.check(key).cost(cost).await?)));
            }
            None => limiter.acquire(key),
            // The limits may change while a request waits, so a waiter always takes a permit.
            Some(timeout) => limiter.acquire(key).wait_at_most(timeout).priority(self.priority(head)),
        };
        Ok(self.admit(Permission::Held(Some(Admission::new(call.cost(cost).await?, head.ip(), None)))))
    }

    pub(super) fn priority(&self, head: &Head<'_, F>) -> i32 {
        self.priority.as_ref().map_or(0, |priority| priority(head))
    }

    /// Fills an empty request with what the application says of it.
    #[inline]
    pub(super) fn describe<'a>(&self, head: &'a Head<'a, F>, request: &mut Request<'a>) {
        if let Some(given) = head.extensions.find::<Request<'static>>() {
            *request = given.clone();
        }
        if let Some(cost) = &self.cost {
            *request = std::mem::take(request).cost(cost(head));
        }
        if let Some(add) = &self.attributes {
            *request = add(head, std::mem::take(request));
        }
    }

    #[inline]
    pub(super) fn admit(&self, permission: Permission) -> Admitted {
        Admitted {
            permission,
            fields: self.fields,
            at: self.fields.time(|| self.limiter.now()),
            exposes_admission: self.exposes_admission,
        }
    }
}

/// [`RawRequest::read`], and a refusal if the policy uses what the server has failed to supply.
#[inline]
pub(super) fn read<'a, H: Headers>(
    raw: &RawRequest<'a, H>,
    is_routed: bool,
    evaluator: &'a Evaluator,
    request: &mut Request<'a>,
) -> Result<(), Box<Refusal>> {
    let lacks = |name| uses(evaluator, name) && request.get(name).is_none();
    if raw.ip.is_none() && lacks("ip") {
        return Err(Refusal::NoPeer.into());
    }
    if !is_routed && lacks("route") {
        return Err(Refusal::NoRouter.into());
    }
    raw.read(evaluator, request).map_err(|cause| Refusal::Unreadable(cause).into())
}

#[inline]
pub(super) fn uses(evaluator: &Evaluator, attribute: &str) -> bool {
    evaluator.policy().attributes().any(|name| name == attribute)
}

impl<L, F: Framework> Clone for GenericGate<L, F> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), limiter: PhantomData }
    }
}

impl<L, F: Framework> fmt::Debug for GenericGate<L, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gate").field(&self.options).finish()
    }
}
