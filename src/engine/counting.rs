//! Rules with `count when`: a request is charged on admission, and given back unless its status counts.
//!
//! Such a rule's usage includes requests in flight, which may yet be given back, so a denial alone must not start
//! a ban. If it has a `ban`, the requests that have counted are therefore charged a second time, to a *tally* under
//! a name of its own. A denied request is decided again, with the ban, only if the tally would deny it too.

use std::sync::Arc;

use throttlex_core::{Name, Reason, Scope};
use throttlex_policy::Request;

use super::costs::Prices;
use super::plan::OwnedClaims;
use super::{Claim, Conclusion, Costs, Reservations, Rule, Verb, attempt};

/// A rule's `count when`.
pub(super) struct Counting {
    /// Those that count, ascending.
    statuses: Box<[u16]>,
    /// Only with a `ban`.
    tally: Option<Arc<Rule>>,
    /// The same rule with its `ban`.
    banning: Option<Arc<Rule>>,
}

/// A request under such a rule. It owns its state, as it may take several calls to a store.
pub(super) struct Counted {
    claims: OwnedClaims,
    costs: Costs<'static>,
    request: Option<Box<Request<'static>>>,
    verb: Verb,
    waits: bool,
}

impl Rule {
    /// This rule, counting only requests that end with one of these statuses or with none.
    pub(crate) fn counting(&self, statuses: &[u16]) -> Arc<Self> {
        let tally = (self.ban > 0).then(|| {
            // No rule of a policy has a colon in its name.
            let scope = Scope::new(self.context.name, Name::new(&format!("{}:counted", self.scope.rule())));
            Arc::new(Self { scope, ban: 0, breaker: None, thresholds: None, ..self.clone() })
        });
        let with =
            |banning| Some(Arc::new(Counting { statuses: statuses.into(), tally: tally.clone(), banning }));
        let banning =
            (self.ban > 0).then(|| Arc::new(Self { counting: with(None), is_plain: false, ..self.clone() }));
        Arc::new(Self { ban: 0, counting: with(banning), is_plain: false, ..self.clone() })
    }

    pub(super) fn tally(&self) -> Option<&Arc<Self>> {
        self.counting.as_ref()?.tally.as_ref()
    }
}

impl Counting {
    pub(super) fn counts(&self, status: u16) -> bool {
        self.statuses.binary_search(&status).is_ok()
    }
}

impl Counted {
    #[cold]
    pub(super) fn new(claims: &[Claim<'_>], prices: &Prices<'_>, verb: Verb, waits: bool) -> Box<Self> {
        let (costs, request) = prices.to_costs(claims);
        Box::new(Self { claims: OwnedClaims::new(claims), costs, request, verb, waits })
    }

    /// Decides into an empty `conclusion`, and gives the claim that has decided.
    pub(super) async fn resume(&self, conclusion: &mut Conclusion) -> Claim<'_> {
        // A check gets no status, so it counts as a permit does that is dropped at once.
        let verb = if self.verb == Verb::Check { Verb::Acquire } else { self.verb };
        let mut claims = self.claims.borrow();
        let mut deciding = self.decide(&claims, verb, conclusion).await;
        if conclusion.decision.reason == Some(Reason::Limited) && verb != Verb::Peek && !self.waits {
            let mut bans = false;
            for claim in &mut claims {
                if let Some(banning) = self.banning(*claim, conclusion).await {
                    (claim.rule, bans) = (banning, true);
                }
            }
            if bans {
                *conclusion = Conclusion::default();
                deciding = self.decide(&claims, verb, conclusion).await;
            }
        }
        if self.verb == Verb::Check {
            conclusion.reservations = Reservations::default();
        }
        claims[deciding]
    }

    /// The claim's rule with its ban, if it has denied the request and its tally would too.
    async fn banning<'c>(&self, claim: Claim<'c>, denial: &Conclusion) -> Option<&'c Arc<Rule>> {
        let Counting { tally: Some(tally), banning: Some(banning), .. } = claim.rule.counting.as_deref()?
        else {
            return None;
        };
        let name = claim.rule.scope.rule().as_str();
        denial.decision.limits.as_slice().iter().find(|limit| limit.rule() == name && limit.exceeded())?;
        let mut peek = Conclusion::default();
        self.decide(&[Claim { rule: tally, ..claim }], Verb::Peek, &mut peek).await;
        (peek.decision.reason == Some(Reason::Limited) && !peek.decision.degraded).then_some(banning)
    }

    /// Says which claim has decided.
    async fn decide(&self, claims: &[Claim<'_>], verb: Verb, conclusion: &mut Conclusion) -> usize {
        match attempt::decide(
            claims,
            &Prices::new(&self.costs, self.request.as_deref()),
            verb,
            self.waits,
            conclusion,
        ) {
            Ok(deciding) => deciding,
            Err(mut suspended) => {
                let deciding = suspended.resume(conclusion).await;
                claims.iter().position(|claim| Arc::ptr_eq(claim.rule, deciding.rule)).unwrap_or_default()
            }
        }
    }
}
