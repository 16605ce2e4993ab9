//! The steps that are not one call and its answer: races, dropped calls, and reclaiming.

use std::cmp::Reverse;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, maybe_done};
use futures_lite::future::{poll_once, yield_now};

use super::{Player, StepResult};
use crate::key_bytes::KeyBytes;
use crate::limit::Limit;
use crate::name::Name;
use crate::request::{Charge, Mode, Part, Ruling, Scope, Verdict};
use crate::store::StoreError;
use crate::testkit::harness::{PendingCall, race};
use crate::testkit::model::Model;
use crate::testkit::timeline::{HORIZON, Step};
use crate::testkit::wording;
use crate::time::{DAY, Micros};

/// A store gets this many rounds of calls, an hour apart on its clock, in which to reclaim spent state.
const RECLAIM_ROUNDS: u64 = 64;
const CALLS_IN_A_ROUND: usize = 16;
const HOUR: Micros = DAY / 24;

impl Player {
    /// A caller that the store turns away as overloaded must leave no trace, so it is left out.
    pub(super) async fn race(&mut self, callers: usize, threads: bool, step: &Step) -> StepResult {
        let first_row = self.rows.len();
        match step {
            Step::Decide(mode, parts) => {
                for parts in self.harness.groups(parts) {
                    self.race_to_decide(callers, threads, *mode, &parts).await?;
                }
            }
            Step::Amend(scope, key, action) => {
                let actions: Vec<_> =
                    (0..callers).filter_map(|_| self.prepare(*scope, *key, action)).collect();
                let calls = actions.iter().enumerate();
                let calls =
                    calls.map(|(turn, action)| self.harness.amend(turn, *scope, *key, action.clone()));
                for (turn, (action, answer)) in
                    actions.iter().zip(race(calls.collect(), threads).await).enumerate()
                {
                    if !matches!(answer, Err(StoreError::QueueFull)) {
                        self.judge_amendment(turn, *scope, *key, action, None, answer)?;
                    }
                }
                self.rows[first_row..].iter_mut().for_each(|row| row.request.insert_str(0, "racing: "));
            }
            _ => {}
        }
        Ok(())
    }

    /// The callers are alike, so their answers, sorted, must be those of as many calls in a row.
    async fn race_to_decide(
        &mut self,
        callers: usize,
        threads: bool,
        mode: Mode,
        parts: &[Part],
    ) -> StepResult {
        let modes: Vec<_> = (0..callers).map(|_| self.with_fresh_ticket(mode)).collect();
        // Half of them name the parts in reverse, which deadlocks a store that locks in the order given.
        let reversed: Vec<_> = parts.iter().rev().cloned().collect();
        let calls = modes.iter().enumerate().map(|(turn, mode)| match turn % 2 {
            0 => self.harness.decide(turn, *mode, parts),
            _ => {
                let call = self.harness.decide(turn, *mode, &reversed);
                call.map(|answer| answer.map(|verdict| verdict.into_iter().rev().collect())).boxed()
            }
        });
        let answers = race(calls.collect(), threads).await;
        let mut answers: Vec<_> = modes.into_iter().enumerate().zip(answers).collect();
        answers.retain(|(_, answer)| !matches!(answer, Err(StoreError::QueueFull)));
        answers.sort_by_key(|(_, answer)| answer.as_ref().ok().map(order_of_arrival));
        for ((turn, mode), answer) in answers {
            let request = format!("racing: {}", wording::request(mode, parts));
            self.judge(turn, request, mode, parts, answer).map_err(|finding| {
                format!("No order of the racing calls explains their answers. {finding}")
            })?;
        }
        Ok(())
    }

    pub(super) async fn crowd(&mut self, threads: bool, parts: &[Part]) -> StepResult {
        let calls =
            parts.chunks(1).enumerate().map(|(turn, part)| self.harness.decide(turn, Mode::Check, part));
        for (turn, (part, answer)) in parts.chunks(1).zip(race(calls.collect(), threads).await).enumerate() {
            if !matches!(answer, Err(StoreError::QueueFull)) {
                let request = format!("racing: {}", wording::request(Mode::Check, part));
                self.judge(turn, request, Mode::Check, part, answer)?;
            }
        }
        Ok(())
    }

    /// Its answers are not judged: the model does not know the key.
    fn check_another_key(&self, turn: usize) -> PendingCall<Verdict> {
        let scope = Scope::new(Name::new(""), Name::new("busy"));
        let charges = Limit::fixed(1_000, Duration::from_secs(1)).quota().map(|quota| Charge::new(quota, 1));
        let busy = [Part { scope, key: KeyBytes::UNIT, ban: None, charges: charges.into_iter().collect() }];
        self.harness.decide(turn, Mode::Check, &busy)
    }

    pub(super) async fn look(&mut self) -> StepResult {
        let turn = self.rows.len();
        let _ = self.check_another_key(turn).await;
        self.write(Some(turn), "check of another key".into(), String::new(), String::new());
        self.peek_at_everything().await
    }

    pub(super) async fn abandon(&mut self, polls: usize, parts: &[Part]) -> StepResult {
        let (turn, now) = (self.rows.len(), self.harness.now());
        let mut check = maybe_done(self.harness.decide(turn, Mode::Check, parts));
        for _ in 0..polls {
            poll_once(&mut check).await;
            yield_now().await;
        }
        // The peek queues behind the check, where a store might share one round trip between them.
        let mut peek = self.harness.decide(turn, Mode::Peek, parts);
        let early = poll_once(&mut peek).await;
        drop(check);
        let answer = match early {
            Some(answer) => answer,
            None => peek.await,
        };
        let request = format!("dropped after {polls} polls: {}", wording::request(Mode::Check, parts));
        self.write(Some(turn), request, "all or nothing".into(), String::new());
        let mut applied = self.model.clone();
        applied.decide(Mode::Check, parts, now, &[]);
        if let Ok(verdict) = &answer
            && wording::difference(&applied.decide(Mode::Peek, parts, now, verdict), verdict).is_none()
        {
            self.model = applied;
        }
        let judged = self.judge(turn, wording::request(Mode::Peek, parts), Mode::Peek, parts, answer);
        judged
            .map(drop)
            .map_err(|finding| format!("A dropped call was neither applied whole nor left out. {finding}"))
    }

    pub(super) async fn reclaim(&mut self) -> StepResult {
        let then = self.harness.now();
        // As late as can be, since a store that purges on a timer may have seen later times in other timelines.
        let long_after = HORIZON - RECLAIM_ROUNDS * HOUR;
        if self.model.ends(then).last().unwrap_or(&then).saturating_add(DAY) > long_after {
            return Ok(());
        }
        let (rows, mut looked) = (self.rows.len(), Ok(()));
        for round in 0..RECLAIM_ROUNDS {
            self.harness.go_to(long_after + round * HOUR);
            self.rows.truncate(rows);
            let calls = (0..CALLS_IN_A_ROUND).map(|turn| self.check_another_key(turn));
            join_all(calls.collect::<Vec<_>>()).await;
            let request = format!("{} checks of another key", (round + 1) * CALLS_IN_A_ROUND as u64);
            self.write(None, request, "spent state goes".into(), String::new());
            self.harness.go_to(then);
            self.model = Model::default();
            looked = self.peek_at_everything().await;
            if looked.is_ok() {
                break;
            }
        }
        looked.map_err(|_| {
            "State was still there long after it ran out: it has no TTL, or nothing deletes what has expired. \
             If expiry runs on the back end's own clock, skip this property."
                .into()
        })
    }
}

/// Admissions come first, and leave less and less.
fn order_of_arrival(verdict: &Verdict) -> (bool, Reverse<u64>) {
    let outcomes = verdict.iter().flat_map(|ruling| &ruling.outcomes);
    let remaining = outcomes.fold(0, |sum: u64, outcome| sum.saturating_add(outcome.standing.remaining));
    (!verdict.iter().all(Ruling::admits), Reverse(remaining))
}
