//! The rules that apply to a request, and deciding it where they need no [`Attempt`](super::Attempt).

use std::sync::Arc;

use throttlex_core::{Few, KeyBytes, Mode, Part, Reason, Ticket};
use throttlex_policy::{Limits, Request};

use super::verdict::{Answered, verdict};
use super::{Backend, Conclusion, Costs, Holding, Rule, Site, Verb};
use crate::decision::Brief;

/// What a request is subject to. It only borrows, so that a request which is decided at once counts no
/// references.
pub(crate) struct Plan<'a> {
    pub(crate) claims: &'a [Claim<'a>],
    /// Why the policy refuses the request without asking any rule.
    pub(crate) refusal: Option<Reason>,
    /// Has the costs that the caller has not given.
    pub(crate) request: Option<&'a Request<'a>>,
    /// Whether [`check`](Self::check) would only repeat what the subject has tried.
    pub(crate) checked: bool,
}

/// One rule's claim on a request.
pub(crate) struct Claim<'a> {
    pub(crate) rule: &'a Arc<Rule>,
    pub(crate) limits: &'a Limits,
    pub(crate) key: KeyBytes,
}

impl<'a> Plan<'a> {
    #[inline]
    pub(crate) fn new(claims: &'a [Claim<'a>]) -> Self {
        Self { claims, refusal: None, request: None, checked: false }
    }

    /// As [`Claim::check`], if only one rule applies.
    #[inline]
    pub(crate) fn check(&self, costs: &Costs<'_>, waits: bool) -> Option<Brief> {
        let ([only], false) = (self.claims, self.checked) else { return None };
        only.check(costs.own(self.request), waits)
    }

    /// Decides a request that one store in memory has the only say on. `None` means that nothing was charged
    /// and an attempt has to decide, which it does on every denial of a caller who `waits`.
    #[inline(always)]
    pub(crate) fn decide_here(&self, costs: &Costs<'_>, verb: Verb, waits: bool) -> Option<Conclusion> {
        let first = self.claims.first()?.rule;
        let Backend::Memory(store) = &first.backend else { return None };
        let mut parts: Few<Part> = Few::new();
        for Claim { rule, limits, key } in self.claims {
            if rule.store != first.store || rule.shadow || rule.guard.watches(limits) {
                return None;
            }
            let ban = rule.ban.filter(|_| !waits);
            parts.push(Part { scope: rule.scope, key: *key, ban, charges: Few::new() });
            if costs.charge(limits, self.request, &mut parts.last_mut()?.charges).is_some() {
                return None;
            }
        }
        let mode = match verb {
            Verb::Peek => Mode::Peek,
            Verb::Check => Mode::Check,
            Verb::Acquire => Mode::Hold { ticket: Ticket::random(), ttl: None },
        };
        let mut rulings = Few::new();
        store.decide_here(mode, &parts, &mut rulings).ok()?;
        let ruled = || parts.iter().zip(&rulings);
        let (decision, deciding) =
            verdict(ruled().map(|(part, ruling)| Answered { part, ruling, refusal: None, degraded: false }));
        let mut holdings = Few::new();
        match (decision.reason, mode) {
            (Some(_), _) if waits => return None,
            (None, Mode::Hold { ticket, .. }) => {
                for (Claim { rule, limits, .. }, (part, ruling)) in self.claims.iter().zip(ruled()) {
                    holdings.push(Holding::new(
                        rule,
                        limits,
                        part,
                        ruling,
                        Some((Site::Store, ticket)),
                        None,
                    ));
                }
            }
            _ => {}
        }
        Some(Conclusion { decision, key: deciding.map(|index| parts[index].key), holdings })
    }
}

impl Claim<'_> {
    /// As [`Rule::check`], if its limits are a [lone](Rule::lone) one.
    #[inline]
    pub(crate) fn check(&self, cost: u64, waits: bool) -> Option<Brief> {
        self.rule.check(&self.key, &self.rule.lone(self.limits)?, cost, waits)
    }
}
