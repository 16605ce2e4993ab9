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
    #[inline]
    pub(super) fn is_immediate(&self) -> bool {
        self.in_memory && self.patience.is_none()
    }

    /// As [`decide`](Self::decide), where that needs neither a future nor a permit. `None` means that nothing
    /// was charged.
    #[inline(always)]
    pub(super) fn check(&self, head: &Head<'_>) -> Option<Result<Allowed, Denied>> {
        match &self.limiter {
            _ if !self.is_immediate() => None,
            AnyLimiter::Keyed(limiter) if self.needs_permit(limiter) => None,
            AnyLimiter::Keyed(limiter) => {
                Some(self.complete(limiter.check(self.key(head)?), head).blocking())
            }
            AnyLimiter::Policy(limiter) => self.check_by_policy(limiter, head),
        }
    }

    fn check_by_policy(&self, limiter: &PolicyLimiter, head: &Head<'_>) -> Option<Result<Allowed, Denied>> {
        let (loaded, mut request) = (limiter.0.loaded.load(), Request::new());
        if self.policy_needs_permit(&loaded, head) {
            return None;
        }
        supply(&loaded.evaluator, head, &mut request).ok()?;
        let answer = self.complete(limiter.check(&request), head).blocking();
        (answer.is_ok() || !needs_more(&loaded, &limiter.0.loaded.load())).then_some(answer)
    }

    pub(super) async fn decide(&self, head: &Head<'_>) -> Result<Grant, Refusal> {
        match &self.limiter {
            AnyLimiter::Keyed(limiter) => {
                let key = self.key(head).ok_or(Refusal::NoPeer)?;
                let answer = if self.needs_permit(limiter) {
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
        loop {
            let before = limiter.0.loaded.load();
            let mut request = given.map_or_else(Request::new, Request::clone);
            if let Some(add) = &self.attributes {
                request = add(head, request);
            }
            supply(&before.evaluator, head, &mut request)?;
            let is_stale = || needs_more(&before, &limiter.0.loaded.load());
            let denied = if self.policy_needs_permit(&before, head) {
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

    #[inline]
    fn needs_permit(&self, limiter: &Limiter) -> bool {
        self.always_holds() || (!limiter.is_plain() && limiter.rule.needs_permit(&limiter.limits()))
    }

    fn policy_needs_permit(&self, policy: &Loaded, head: &Head<'_>) -> bool {
        // The application may bring limits of any kind.
        let has_a_say = self.attributes.is_some() || head.extensions.get::<Request<'static>>().is_some();
        self.always_holds() || policy.needs_permits || has_a_say
    }

    /// The limits may change while a request waits.
    fn always_holds(&self) -> bool {
        self.hands_on || self.patience.is_some()
    }

    #[inline]
    fn key(&self, head: &Head<'_>) -> Option<KeyBytes> {
        self.key.as_ref().and_then(|key| key(head)).or_else(|| Some(head.ip()?.to_key_bytes()))
    }

    #[inline(always)]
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
