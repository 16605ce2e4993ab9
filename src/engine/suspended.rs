//! An attempt that waits for a remote store, and so owns its state.

use throttlex_core::{Action, Charges, Few, LimitCheck, Micros, Mode, Reason, Ruling, StoreError, Verdict};

use super::attempt::{Attempt, Progress, Stage, Step};
use super::plan::OwnedClaims;
use super::rule::ChargeLocation;
use super::{Backend, Claim, Conclusion};
use crate::remote::{Cause, StoreCall, part};

/// Dropping it before its end takes back whatever it has charged, as far as that can be done.
pub(super) struct Suspended {
    claims: OwnedClaims,
    pub(super) steps: Few<Step>,
    pub(super) limits: Few<LimitCheck>,
    progress: Progress,
    /// The call for the asked group, until that has been answered.
    call: Option<StoreCall>,
    /// How that was sent, once it has been.
    sent: Option<Mode>,
}

impl Suspended {
    /// Takes over an attempt that has stopped at `call`.
    pub(super) fn new(attempt: &Attempt<'_>, call: StoreCall) -> Box<Self> {
        Box::new(Self {
            claims: OwnedClaims::new(attempt.claims),
            steps: attempt.steps.iter().cloned().collect(),
            limits: Few::from_slice(attempt.limits),
            progress: *attempt.progress,
            call: Some(call),
            sent: None,
        })
    }

    /// Goes to the end, and gives the claim that has decided.
    pub(super) async fn resume(&mut self, conclusion: &mut Conclusion) -> Claim<'_> {
        let claims = self.claims.borrow();
        let mut attempt = Attempt {
            claims: &claims,
            steps: &mut self.steps,
            limits: &mut self.limits,
            progress: &mut self.progress,
        };
        while let Some(call) = &mut self.call {
            let charges = attempt.charges(call);
            self.sent = Some(charges.mode);
            let answer = call.decide(&charges).await;
            self.sent = None;
            attempt.on_response(charges.mode, answer, call.sent);
            self.call = attempt.advance();
        }
        self.claims.get(attempt.end(conclusion))
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        if self.call.is_some() {
            let claims = &self.claims.borrow();
            let mut attempt = Attempt {
                claims,
                steps: &mut self.steps,
                limits: &mut self.limits,
                progress: &mut self.progress,
            };
            self.sent.inspect(|mode| attempt.release_unanswered(*mode));
            attempt.abandon();
        }
    }
}

impl Attempt<'_> {
    /// The asked group, as the store contract has it.
    fn charges(&mut self, call: &StoreCall) -> Charges {
        let mode = self.remote_mode();
        let asked = self.claims.iter().zip(&*self.steps).filter(|(_, step)| step.stage == Stage::Asked);
        let parts = asked.map(|(claim, step)| {
            part(
                claim.rule.scope,
                *claim.key,
                (step.ban > 0).then_some(step.ban),
                &self.limits[step.limits.clone()],
            )
        });
        Charges { mode, parts: parts.collect(), timeout: call.timeout() }
    }

    /// Takes in a remote store's answer for the asked group.
    fn on_response(&mut self, mode: Mode, answer: Result<Verdict, StoreError>, sent: Micros) {
        let error = match answer {
            Ok(verdict) => return self.on_verdict(mode, &verdict, sent),
            Err(error) => error,
        };
        if error.may_have_applied() {
            self.release_unanswered(mode);
        }
        let Some(first) = self.steps.iter().position(|step| step.stage == Stage::Asked) else { return };
        let reason = match error.inner() {
            StoreError::QueueFull | StoreError::Backlog => Reason::QueueFull,
            StoreError::NoRoom => Reason::StoreUnavailable,
            failure => {
                let rule = self.claims[first].rule;
                if matches!(failure, StoreError::Timeout) {
                    self.progress.silent = Some((rule.store, self.steps[first].place.node));
                }
                let cause = match failure {
                    // What the key has used is unknown, and a share would be a fresh allowance.
                    StoreError::BadState(_) => None,
                    _ if error.may_have_applied() => Some(Cause::ReplyLost),
                    _ => Some(Cause::Unsent),
                };
                let Some(remote) = rule.backend.remote() else { return };
                return self.fail_over(remote, cause, rule.context.now());
            }
        };
        for index in first..self.steps.len() {
            if self.steps[index].stage == Stage::Asked {
                self.answer_unruled(index, Some(reason));
            }
        }
    }

    /// Also keeps what the rulings tell about their keys: for an outage, and for a lease.
    fn on_verdict(&mut self, mode: Mode, verdict: &[Ruling], sent: Micros) {
        let asked = self.claims.iter().zip(&mut *self.steps).filter(|(_, step)| step.stage == Stage::Asked);
        for ((Claim { rule, .. }, step), ruling) in asked.zip(verdict) {
            let limits = &mut self.limits[step.limits.clone()];
            limits.iter_mut().zip(&ruling.outcomes).for_each(|(limit, outcome)| limit.outcome = *outcome);
            step.banned_for = ruling.banned_for;
            let Backend::Remote(remote, leases) = &rule.backend else { continue };
            if rule.has_share() {
                remote.remember(&step.row, limits, mode == Mode::Peek, ruling.banned_for, sent);
            }
            if let Some(term) = rule.lease.filter(|_| mode != Mode::Peek) {
                leases.learn(&step.row, limits, ruling.banned_for, term);
            }
        }
        self.accept(verdict.iter().all(Ruling::admits), mode, ChargeLocation::Remote);
    }

    /// A call that got no answer may have been applied. Its rates stay charged, but no slot leaks.
    fn release_unanswered(&mut self, mode: Mode) {
        if let Mode::Hold { ticket, .. } = mode {
            for (claim, _) in self.asked().filter(|(claim, _)| claim.limits.holds_slots()) {
                claim.rule.free(ChargeLocation::Remote, *claim.key, Action::Release(ticket));
            }
        }
    }
}
