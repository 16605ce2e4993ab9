//! Plays a timeline on the store and on the model, until they differ.

mod concurrent;

use std::slice;

use super::harness::Harness;
use super::model::Model;
use super::report::Row;
use super::timeline::{Step, Timeline};
use super::wording;
use crate::algorithm::Fit;
use crate::amendment::{Action, Refund};
use crate::key_bytes::KeyBytes;
use crate::limit::Algorithm;
use crate::request::{Charge, Few, Mode, Part, Receipt, Ruling, Scope, Ticket, Verdict};
use crate::store::StoreError;
use crate::time::{Micros, SECOND};

/// What was played, up to the row where the store was wrong.
pub(super) struct Mismatch {
    pub(super) rows: Vec<Row>,
    pub(super) finding: String,
    /// How many steps were begun.
    pub(super) steps: usize,
}

/// The error says what the store did wrong in the last row.
type StepResult<T = ()> = Result<T, String>;

struct Player {
    harness: Harness,
    start: Micros,
    model: Model,
    rows: Vec<Row>,
    permits: Vec<HeldPermit>,
    /// Every limit that was named, to peek at when the timeline ends.
    named: Vec<Part>,
    /// The last step's request, and the longest wait that it was told.
    waiting: Option<(Few<Part>, Micros)>,
}

#[derive(Clone)]
struct HeldPermit {
    scope: Scope,
    key: KeyBytes,
    ticket: Ticket,
    /// The row that made it.
    row: usize,
    /// What has not been refunded yet.
    charges: Few<Refund>,
}

pub(super) async fn play(harness: &Harness, timeline: &Timeline) -> Result<(), Mismatch> {
    harness.go_to(timeline.start);
    let mut player = Player {
        harness: harness.in_new_namespace(),
        start: harness.now(),
        model: Model::default(),
        rows: Vec::new(),
        permits: Vec::new(),
        named: Vec::new(),
        waiting: None,
    };
    let mut rest = timeline.steps.iter();
    let played = player.play(&mut rest).await;
    played.map_err(|finding| Mismatch {
        rows: player.rows,
        finding,
        steps: timeline.steps.len() - rest.len(),
    })
}

impl Player {
    async fn play(&mut self, steps: &mut slice::Iter<'_, Step>) -> StepResult {
        for step in steps {
            self.step(step).await?;
        }
        self.peek_at_everything().await?;
        for (scope, key) in self.model.keys() {
            self.amend(scope, key, Action::Reset, None).await?;
        }
        Ok(())
    }

    async fn step(&mut self, step: &Step) -> StepResult {
        let (now, waiting) = (self.harness.now(), self.waiting.take());
        match step {
            Step::Advance(by) => _ = self.harness.go_to(now.saturating_add(*by)),
            Step::AdvanceToEnd { nth, short } => {
                let ends = self.model.ends(now);
                if let Some(end) = ends.get(*nth).or(ends.last()) {
                    self.harness.go_to(end - Micros::from(*short));
                }
            }
            Step::StepBack(by) => {
                self.harness.go_to(now.saturating_sub(*by));
                for (scope, key) in self.model.unspecified_after_step_back(now) {
                    self.amend(scope, key, Action::Reset, None).await?;
                }
            }
            Step::Decide(mode, parts) => {
                for parts in self.harness.groups(parts) {
                    let wait = longest_wait(&self.decide(*mode, &parts).await?);
                    self.waiting = (wait > 0 && *mode != Mode::Peek).then_some((parts, wait));
                }
            }
            Step::Retry => {
                if let Some((parts, wait)) = waiting {
                    self.retry(&parts, now + wait).await?;
                }
            }
            Step::Amend(scope, key, action) => {
                if let Some(action) = self.prepare(*scope, *key, action) {
                    self.amend(*scope, *key, action, None).await?;
                }
            }
            Step::GiveBack { permit, percent } => {
                self.on_permit(*permit, |permit| Action::GiveBack(permit.take_refunds(*percent))).await?;
            }
            Step::Undo(permit) => {
                let undo = |permit: &mut HeldPermit| Action::Undo {
                    refunds: permit.take_refunds(100),
                    ticket: permit.ticket,
                };
                self.on_permit(*permit, undo).await?;
            }
            Step::Release(permit) => self.on_permit(*permit, |permit| Action::Release(permit.ticket)).await?,
            Step::Renew(permit, ttl) => {
                self.on_permit(*permit, |permit| Action::Renew { ticket: permit.ticket, ttl: *ttl }).await?;
            }
            Step::Race { callers, threads, step } => self.race(*callers, *threads, step).await?,
            Step::Crowd { threads, parts } => self.crowd(*threads, parts).await?,
            Step::Look => self.look().await?,
            Step::Abandon { polls, parts } => {
                for parts in self.harness.groups(parts) {
                    self.abandon(*polls, &parts).await?;
                }
            }
            Step::Reclaim => self.reclaim().await?,
        }
        Ok(())
    }

    async fn decide(&mut self, mode: Mode, parts: &[Part]) -> StepResult<Verdict> {
        let mode = self.with_fresh_ticket(mode);
        let turn = self.rows.len();
        let answer = self.harness.decide(turn, mode, parts).await;
        self.judge(turn, wording::request(mode, parts), mode, parts, answer)
    }

    /// Applies a request to the model, and holds the store's answer against the model's.
    fn judge(
        &mut self,
        turn: usize,
        request: String,
        mode: Mode,
        parts: &[Part],
        answer: Result<Verdict, StoreError>,
    ) -> StepResult<Verdict> {
        parts.iter().for_each(|part| self.name(part.scope, part.key, &part.charges));
        let expected =
            self.model.decide(mode, parts, self.harness.now(), answer.as_deref().unwrap_or_default());
        let actual = answer.as_ref().map_or_else(ToString::to_string, |verdict| wording::verdict(verdict));
        self.write(Some(turn), request, wording::verdict(&expected), actual);
        let verdict = answer.map_err(|error| wording::error(&error))?;
        if let Some(finding) = wording::difference(&expected, &verdict) {
            return Err(finding.into());
        }
        if let Mode::Hold { ticket, .. } = mode
            && verdict.iter().all(Ruling::admits)
        {
            for (part, ruling) in parts.iter().zip(&verdict) {
                let taken = ruling.outcomes.iter().map(|outcome| (outcome.taken, outcome.receipt));
                self.keep_permit(part.scope, part.key, ticket, part.charges.iter().zip(taken));
            }
        }
        Ok(verdict)
    }

    /// The model allows a range of waits above a count of 1,000, but a store must keep to the one it gave.
    async fn retry(&mut self, parts: &[Part], due: Micros) -> StepResult {
        for (mode, wait) in [(Mode::Peek, 1), (Mode::Denied, 0)] {
            if !self.harness.go_to(due - wait) {
                return Ok(());
            }
            let unbanning: Vec<_> = parts.iter().map(|part| Part { ban: None, ..part.clone() }).collect();
            if longest_wait(&self.decide(mode, &unbanning).await?) != wait {
                return Err("The wait that the store gave did not end on its microsecond.".into());
            }
        }
        self.decide(Mode::Check, parts).await.map(drop)
    }

    async fn amend(
        &mut self,
        scope: Scope,
        key: KeyBytes,
        action: Action,
        permit: Option<&HeldPermit>,
    ) -> StepResult {
        let turn = self.rows.len();
        let answer = self.harness.amend(turn, scope, key, action.clone()).await;
        self.judge_amendment(turn, scope, key, &action, permit, answer)
    }

    fn judge_amendment(
        &mut self,
        turn: usize,
        scope: Scope,
        key: KeyBytes,
        action: &Action,
        permit: Option<&HeldPermit>,
        answer: Result<Few<Receipt>, StoreError>,
    ) -> StepResult {
        let charged_by = permit.map_or(Ticket(0), |permit| permit.ticket);
        self.model.amend(scope, key, action, charged_by, self.harness.now());
        let charges = if let Action::Add { charges, .. } = action { &charges[..] } else { &[] };
        self.name(scope, key, charges);
        let actual =
            answer.as_ref().map_or_else(ToString::to_string, |receipts| wording::receipts(receipts.len()));
        let request = wording::amendment(scope, key, action, permit.map(|permit| permit.row));
        self.write(Some(turn), request, wording::receipts(charges.len()), actual);
        let receipts = answer.map_err(|error| wording::error(&error))?;
        if receipts.len() != charges.len() {
            return Err("The store did not give one receipt for each added charge.".into());
        }
        if let Action::Add { ticket, .. } = action {
            let taken = charges.iter().map(|charge| charge.cost).zip(receipts);
            self.keep_permit(scope, key, *ticket, charges.iter().zip(taken));
        }
        Ok(())
    }

    async fn on_permit(&mut self, back: usize, act: impl FnOnce(&mut HeldPermit) -> Action) -> StepResult {
        let Some(back) = back.checked_rem(self.permits.len()) else { return Ok(()) };
        let index = self.permits.len() - 1 - back;
        let mut permit = self.permits[index].clone();
        let action = act(&mut permit);
        if self.model.is_unspecified(permit.scope, permit.key, &action, self.harness.now()) {
            return Ok(());
        }
        self.amend(permit.scope, permit.key, action, Some(&permit)).await?;
        let (scope, key) = (permit.scope, permit.key);
        self.permits[index] = permit;
        if self.model.has_leeway() {
            self.peek_at_everything().await?;
            self.amend(scope, key, Action::Reset, None).await?;
        }
        Ok(())
    }

    async fn peek_at_everything(&mut self) -> StepResult {
        for part in self.named.clone() {
            self.decide(Mode::Peek, &[part]).await?;
        }
        Ok(())
    }

    /// The mode with a ticket of its own, and a TTL unless the store is in-process.
    fn with_fresh_ticket(&self, mode: Mode) -> Mode {
        let Mode::Hold { ttl, .. } = mode else { return mode };
        Mode::Hold {
            ticket: Ticket::random(),
            ttl: ttl.or((!self.harness.is_in_process()).then_some(30 * SECOND)),
        }
    }

    /// The action as a limiter would send it, if one would.
    fn prepare(&self, scope: Scope, key: KeyBytes, action: &Action) -> Option<Action> {
        let mut action = action.clone();
        match &mut action {
            Action::Add { ticket, charges } => {
                *ticket = Ticket::random();
                charges.retain(|Charge { quota, cost, .. }| {
                    *cost > 0 && quota.count() > 0 && quota.algorithm() != Algorithm::Concurrent
                });
                charges.first()?;
            }
            Action::Block(_) | Action::Unblock | Action::Reset => {}
            _ => return None,
        }
        (!self.model.is_unspecified(scope, key, &action, self.harness.now())).then_some(action)
    }

    fn keep_permit<'a>(
        &mut self,
        scope: Scope,
        key: KeyBytes,
        ticket: Ticket,
        taken: impl Iterator<Item = (&'a Charge, (u64, Receipt))>,
    ) {
        let rates = taken.filter(|(charge, _)| charge.quota.algorithm() != Algorithm::Concurrent);
        let charges = rates.map(|(&Charge { quota, cost_name, .. }, (charged, receipt))| Refund {
            quota,
            cost_name,
            receipt,
            charged,
            amount: 0,
        });
        self.permits.push(HeldPermit {
            scope,
            key,
            ticket,
            row: self.rows.len(),
            charges: charges.collect(),
        });
    }

    fn name(&mut self, scope: Scope, key: KeyBytes, charges: &[Charge]) {
        let index = self.named.iter().position(|part| (part.scope, part.key) == (scope, key));
        let mut part = index
            .map_or(Part { scope, key, ban: None, charges: Few::new() }, |index| self.named.remove(index));
        for charge in charges {
            part.charges
                .retain(|old| !(old.quota.same_shape(&charge.quota) && old.cost_name == charge.cost_name));
            part.charges.push(Charge { cost: 0, up_to: 0, ..*charge });
        }
        self.named.push(part);
    }

    fn write(&mut self, turn: Option<usize>, request: String, expected: String, actual: String) {
        let time = self.harness.now() as i64 - self.start as i64;
        let handle = turn.map(|turn| self.harness.handle_number(turn));
        self.rows.push(Row { time, handle, request, expected, actual });
    }
}

impl HeldPermit {
    fn take_refunds(&mut self, percent: u8) -> Few<Refund> {
        let refunds = self.charges.iter_mut().filter_map(|charge| {
            let amount = (charge.charged * u64::from(percent.min(100))).div_ceil(100);
            let refund = Refund { amount, ..*charge };
            charge.charged -= amount;
            (amount > 0).then_some(refund)
        });
        refunds.collect()
    }
}

fn longest_wait(verdict: &Verdict) -> Micros {
    let outcomes = verdict.iter().flat_map(|ruling| &ruling.outcomes);
    outcomes.map(|outcome| if let Fit::After(wait) = outcome.fit { wait } else { 0 }).max().unwrap_or(0)
}
