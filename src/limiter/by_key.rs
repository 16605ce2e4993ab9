//! A request to a [`Limiter`], as the engine sees it.

use throttlex_core::KeyBytes;
use throttlex_policy::{Limits, Request};

use super::Limiter;
use crate::engine::{Claim, Context, Plan, Subject};

/// Marks a [`Call`](crate::Call) to a [`Limiter`].
#[derive(Clone, Copy, Debug)]
pub struct ByKey<'a> {
    limiter: &'a Limiter,
    key: KeyBytes,
    pub(crate) limits: Option<&'a Limits>,
    pub(crate) request: Option<&'a Request<'a>>,
}

impl<'a> ByKey<'a> {
    #[inline(always)]
    pub(crate) fn new(limiter: &'a Limiter, key: KeyBytes) -> Self {
        Self { limiter, key, limits: None, request: None }
    }
}

impl<'a> Subject<'a> for ByKey<'a> {
    #[inline(always)]
    fn context(&self) -> &Context {
        &self.limiter.rule.context
    }

    #[inline(always)]
    fn plan<R>(&self, _reports: bool, decide: impl FnOnce(&Plan<'_>) -> R) -> R {
        let (Limiter { rule, limits, .. }, mut guard) = (self.limiter, None);
        let limits = self.limits.unwrap_or_else(|| limits.load(&mut guard));
        let claim: &[Claim<'_>] = &[Claim { rule, limits, tier: None, key: &self.key }];
        if rule.shadow {
            decide(&Plan { shadows: claim, request: self.request, ..Plan::new(&[]) })
        } else {
            decide(&Plan { request: self.request, ..Plan::new(claim) })
        }
    }
}
