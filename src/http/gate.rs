//! Deciding one incoming request.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Extensions, Response};
use throttlex_core::{Algorithm, Key, KeyBytes};
use throttlex_policy::{Limits, Request};

use super::attributes::supply;
use super::refusal::Refusal;
use super::{Admission, Fields, Head, TrustedProxies};
use crate::engine::{Context, Rule};
use crate::policy_limiter::Loaded;
use crate::{Allowed, Call, Denied, Limiter, Permit, PolicyLimiter};

/// Either kind of limiter.
#[derive(Clone, Debug)]
pub enum AnyLimiter {
    Keyed(Limiter),
    Policy(PolicyLimiter),
}

/// A limiter, and all that a layer has been told.
#[derive(Clone)]
pub(super) struct Gate {
    limiter: AnyLimiter,
    in_memory: bool,
    pub(super) patience: Option<Duration>,
    /// Whether handlers get an `Admission`.
    pub(super) hands_on: bool,
    pub(super) fields: Fields,
    pub(super) proxies: Option<TrustedProxies>,
    pub(super) peer: Option<Arc<FindPeer>>,
    pub(super) key: Option<Arc<Ask<Option<KeyBytes>>>>,
    pub(super) cost: Option<Arc<Ask<u64>>>,
    pub(super) attributes: Option<Arc<AddAttributes>>,
    pub(super) on_denied: Option<Arc<EditDenial>>,
}

/// What an admitted request has. It gets a permit only where something can use one.
pub(super) enum Grant {
    Checked(Allowed),
    Held(Admission),
}

type Ask<T> = dyn Fn(&Head<'_>) -> T + Send + Sync;
type FindPeer = dyn Fn(&Extensions) -> Option<IpAddr> + Send + Sync;
type AddAttributes = dyn for<'a> Fn(&'a Head<'a>, Request<'a>) -> Request<'a> + Send + Sync;
type EditDenial = dyn Fn(&Denied, &Head<'_>, &mut Response<Bytes>) + Send + Sync;

impl Gate {
    pub(super) fn new(limiter: AnyLimiter) -> Self {
        let in_memory = match &limiter {
            AnyLimiter::Keyed(limiter) => limiter.rule.backend.remote().is_none(),
            AnyLimiter::Policy(limiter) => {
                limiter.0.host.stores.values().all(|(_, backend)| backend.remote().is_none())
            }
        };
        Self {
            limiter,
            in_memory,
            patience: None,
            hands_on: false,
            fields: Fields::default(),
            proxies: None,
            peer: None,
            key: None,
            cost: None,
            attributes: None,
            on_denied: None,
        }
    }

    pub(super) fn context(&self) -> &Context {
        match &self.limiter {
            AnyLimiter::Keyed(limiter) => &limiter.rule.context,
            AnyLimiter::Policy(limiter) => &limiter.0.host.context,
        }
    }

    /// Whether [`decide`](Self::decide) is always ready when first polled.
    pub(super) fn is_immediate(&self) -> bool {
        self.in_memory && self.patience.is_none()
    }

    /// Decides by a `Limiter`'s short way, if that needs neither a future nor a permit.
    #[inline]
    pub(super) fn check(&self, head: &Head<'_>) -> Option<Result<Allowed, Denied>> {
        let AnyLimiter::Keyed(limiter) = &self.limiter else { return None };
        if self.always_holds() || limiter.needs_permit() {
            return None;
        }
        Some(self.complete(limiter.check(self.key(head)?), head).blocking())
    }

    pub(super) async fn decide(&self, head: &Head<'_>) -> Result<Grant, Refusal> {
        match &self.limiter {
            AnyLimiter::Keyed(limiter) => {
                let key = self.key(head).ok_or(Refusal::NoPeer)?;
                let answer = if self.always_holds() || limiter.needs_permit() {
                    self.complete(limiter.acquire(key), head).await.map(Grant::held)
                } else {
                    self.complete(limiter.check(key), head).await.map(Grant::Checked)
                };
                answer.map_err(Refusal::Denied)
            }
            AnyLimiter::Policy(limiter) => self.decide_by_policy(limiter, head).await,
        }
    }

    async fn decide_by_policy(&self, limiter: &PolicyLimiter, head: &Head<'_>) -> Result<Grant, Refusal> {
        let given = head.extensions.get::<Request<'static>>();
        // The application may bring limits of any kind.
        let holds = self.always_holds() || given.is_some() || self.attributes.is_some();
        loop {
            let before = limiter.0.loaded.load();
            let mut request = given.map_or_else(Request::new, Request::clone);
            if let Some(add) = &self.attributes {
                request = add(head, request);
            }
            supply(&before.evaluator, head, &mut request)?;
            let is_stale = || needs_more(&before, &limiter.0.loaded.load());
            let denied = if holds || before.needs_permits {
                match self.complete(limiter.acquire(&request), head).await {
                    Ok(permit) if is_stale() => {
                        permit.refund().await;
                        continue;
                    }
                    Ok(permit) => return Ok(Grant::held(permit)),
                    Err(denied) => denied,
                }
            } else {
                match self.complete(limiter.check(&request), head).await {
                    Ok(allowed) => return Ok(Grant::Checked(allowed)),
                    Err(denied) => denied,
                }
            };
            if !is_stale() {
                return Err(Refusal::Denied(denied));
            }
        }
    }

    /// The limits may change while a request waits.
    fn always_holds(&self) -> bool {
        self.hands_on || self.patience.is_some()
    }

    #[inline]
    fn key(&self, head: &Head<'_>) -> Option<KeyBytes> {
        self.key.as_ref().and_then(|key| key(head)).or_else(|| Some(head.ip()?.to_key_bytes()))
    }

    #[inline]
    fn complete<'a, S, T>(&self, mut call: Call<'a, S, T>, head: &Head<'_>) -> Call<'a, S, T> {
        if let Some(cost) = &self.cost {
            call = call.cost(cost(head));
        }
        if let Some(timeout) = self.patience {
            call = call.wait_at_most(timeout);
        }
        call
    }
}

/// Whether a reload has put in force a policy that would judge a request by what it was not told.
fn needs_more(before: &Loaded, after: &Loaded) -> bool {
    let was_supplied = |name| before.evaluator.policy().attributes().any(|other| other == name);
    !std::ptr::eq(before, after) && !after.evaluator.policy().attributes().all(was_supplied)
}

impl Grant {
    fn held(permit: Permit) -> Self {
        Self::Held(Admission::new(permit))
    }
}

impl Limiter {
    fn needs_permit(&self) -> bool {
        !self.is_plain() && self.rule.needs_permit(&self.limits())
    }
}

impl Rule {
    /// Whether a request under `limits` has slots to hold or an outcome to give.
    pub(crate) fn needs_permit(&self, limits: &Limits) -> bool {
        self.guard.watches(limits) || limits.iter().any(|limit| limit.algorithm == Algorithm::Concurrent)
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

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.limiter.fmt(f)
    }
}
