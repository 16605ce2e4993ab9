//! Deciding one incoming request.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use throttlex_core::{Key, KeyBytes};
use throttlex_policy::Request;

use super::attributes::supply;
use super::refusal::Refusal;
use super::{Fields, Head, TrustedProxies};
use crate::engine::Context;
use crate::{Call, Denied, Limiter, Permit, PolicyLimiter};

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
    pub(super) fields: Fields,
    pub(super) proxies: Option<TrustedProxies>,
    pub(super) peer: Option<Arc<FindPeer>>,
    pub(super) key: Option<Arc<Ask<Option<KeyBytes>>>>,
    pub(super) cost: Option<Arc<Ask<u64>>>,
    pub(super) attributes: Option<Arc<AddAttributes>>,
    pub(super) on_denied: Option<Arc<EditDenial>>,
}

type Ask<T> = dyn Fn(&Head<'_>) -> T + Send + Sync;
type FindPeer = dyn Fn(&Parts) -> Option<IpAddr> + Send + Sync;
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

    pub(super) async fn decide(&self, head: &Head<'_>) -> Result<Permit, Refusal> {
        match &self.limiter {
            AnyLimiter::Keyed(limiter) => {
                let own = self.key.as_ref().and_then(|key| key(head));
                let key = own.or_else(|| Some(head.ip()?.to_key_bytes())).ok_or(Refusal::NoPeer)?;
                self.complete(limiter.acquire(key), head).await.map_err(Refusal::Denied)
            }
            AnyLimiter::Policy(limiter) => self.decide_by_policy(limiter, head).await,
        }
    }

    async fn decide_by_policy(&self, limiter: &PolicyLimiter, head: &Head<'_>) -> Result<Permit, Refusal> {
        loop {
            let before = limiter.0.loaded.load();
            let mut request = head.extensions.get::<Request<'static>>().cloned().unwrap_or_default();
            if let Some(add) = &self.attributes {
                request = add(head, request);
            }
            supply(&before.evaluator, head, &mut request)?;
            let answer = self.complete(limiter.acquire(&request), head).await;

            // A policy that came into force meanwhile may have judged the request by what it was not told.
            let after = limiter.0.loaded.load();
            let was_supplied = |name| before.evaluator.policy().attributes().any(|other| other == name);
            if Arc::ptr_eq(&before, &after) || after.evaluator.policy().attributes().all(was_supplied) {
                return answer.map_err(Refusal::Denied);
            }
            if let Ok(permit) = answer {
                permit.refund().await;
            }
        }
    }

    #[inline]
    fn complete<'a, S>(&self, mut call: Call<'a, S, Permit>, head: &Head<'_>) -> Call<'a, S, Permit> {
        if let Some(cost) = &self.cost {
            call = call.cost(cost(head));
        }
        if let Some(timeout) = self.patience {
            call = call.wait_at_most(timeout);
        }
        call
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
