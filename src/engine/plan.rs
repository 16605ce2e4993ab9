//! The rules that apply to a request.

use std::sync::Arc;

use throttlex_core::table::RowId;
use throttlex_core::{Few, KeyBytes, MemoryStore, Name, Reason};
use throttlex_policy::{Limits, Request};

use super::{Backend, Context, Rule};

/// Who asks, and of which limiter.
pub(crate) trait Subject<'a>: Copy + Send + Sync + Unpin + 'a {
    fn context(&self) -> &Context;

    /// Lends `decide` the rules and limits that are in force now. It raises events only if it `reports`.
    fn plan<R>(&self, reports: bool, decide: impl FnOnce(&Plan<'_>) -> R) -> R;
}

/// What a request is subject to. It only borrows, so that a request which is decided at once counts no
/// references.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    /// Those of the rules that are enforced, in the order written.
    pub(crate) claims: &'a [Claim<'a>],
    pub(crate) shadows: &'a [Claim<'a>],
    /// Why the policy refuses the request without asking any rule.
    pub(crate) refusal: Option<Reason>,
    /// Has the costs that the caller has not given.
    pub(crate) request: Option<&'a Request<'a>>,
}

/// One rule's claim on a request.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub(crate) rule: &'a Arc<Rule>,
    pub(crate) limits: &'a Limits,
    /// The tier that the limits are from.
    pub(crate) tier: Option<Name>,
    pub(crate) key: &'a KeyBytes,
}

impl<'a> Plan<'a> {
    #[inline]
    pub(crate) fn new(claims: &'a [Claim<'a>]) -> Self {
        Self { claims, shadows: &[], refusal: None, request: None }
    }
}

impl Claim<'_> {
    #[inline(always)]
    pub(crate) fn row(&self) -> RowId {
        RowId::new(&self.rule.scope, self.key)
    }

    /// The rule's store, if that is in memory and has the only say.
    #[inline(always)]
    pub(super) fn plain_store(&self) -> Option<&MemoryStore> {
        let Backend::Memory(store) = &self.rule.backend else { return None };
        (self.rule.is_plain && self.rule.corrections.get().is_none() && !self.limits.adapts())
            .then_some(store)
    }
}

/// Claims that outlast their plan.
pub(super) struct OwnedClaims(Few<(Arc<Rule>, Limits, Option<Name>, KeyBytes)>);

impl OwnedClaims {
    pub(super) fn new(claims: &[Claim<'_>]) -> Self {
        Self(
            claims
                .iter()
                .map(|claim| (claim.rule.clone(), claim.limits.clone(), claim.tier, *claim.key))
                .collect(),
        )
    }

    pub(super) fn get(&self, index: usize) -> Claim<'_> {
        let (ref rule, ref limits, tier, ref key) = self.0[index];
        Claim { rule, limits, tier, key }
    }

    pub(super) fn borrow(&self) -> Few<Claim<'_>> {
        (0..self.0.len()).map(|index| self.get(index)).collect()
    }
}
