//! Waiting until a request is admitted.

use smol::future::FutureExt;
use throttlex_core::time::{MILLISECOND, SECOND};
use throttlex_core::{Clock, Few, KeyBytes, Micros};

use super::queue::{QueueId, Spot};
use super::{Attempt, Conclusion, Context, Step};
use crate::decision::Decision;

/// The first and the longest pause between attempts where no wait is known.
const BACKOFF: (Micros, Micros) = (MILLISECOND, 250 * MILLISECOND);
/// The longest pause where room can appear unannounced: another process may refund, unblock or reset.
const LOOK_AGAIN: Micros = SECOND;

/// How long a caller waits.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// Until admitted, unless the queue is full.
    Unlimited,
    AtMost(Micros),
    /// Until admitted, however long the queue and whatever a store says: for callers who have no way to fail.
    Unbounded,
}

/// Repeats attempts, from this `attempt` on, until one admits or waiting cannot help. If the attempt has not
/// `begun`, it lets those who are already waiting go first.
pub(crate) async fn wait(
    context: &Context,
    mut attempt: Attempt,
    next_attempt: &(dyn Fn() -> Attempt + Sync),
    begun: bool,
    patience: Patience,
) -> Conclusion {
    let mut waiter = Waiter::new(context, patience);
    if !begun && let Some((id, key, denial)) = waiter.queue_ahead(&attempt) {
        if let Err(denial) = waiter.line_up(id, denial).await {
            return Conclusion { decision: denial, key: Some(key), holdings: Few::new() };
        }
        attempt = next_attempt();
    }
    loop {
        attempt.run().await;
        let cause = attempt.deciding_step().map(|step| (queue_of(step), may_change_unannounced(step)));
        let mut conclusion = attempt.conclude();
        let denied =
            conclusion.decision.reason.is_some_and(|reason| !(reason.is_permanent() && waiter.bounded));
        let Some((id, unannounced)) = cause.filter(|_| denied) else { return conclusion };
        let denial = std::mem::take(&mut conclusion.decision);
        let waited = if waiter.spot.as_ref().is_some_and(|spot| spot.id == id) {
            waiter.pause(denial, unannounced).await
        } else {
            // The first in line tries again before it pauses, or it would miss what was freed meanwhile.
            waiter.line_up(id, denial).await
        };
        if let Err(decision) = waited {
            return Conclusion { decision, ..conclusion };
        }
        attempt = next_attempt();
    }
}

struct Waiter<'a> {
    context: &'a Context,
    arrival: u64,
    deadline: Option<Micros>,
    bounded: bool,
    spot: Option<Spot<'a>>,
    backoff: Micros,
}

impl<'a> Waiter<'a> {
    fn new(context: &'a Context, patience: Patience) -> Self {
        Self {
            context,
            arrival: context.queues.arrive(),
            deadline: if let Patience::AtMost(most) = patience { Some(context.now() + most) } else { None },
            bounded: !matches!(patience, Patience::Unbounded),
            spot: None,
            backoff: BACKOFF.0,
        }
    }

    /// The queue that a newcomer has to join before it may try, and why its waiters wait.
    fn queue_ahead(&self, attempt: &Attempt) -> Option<(QueueId, KeyBytes, Decision)> {
        let mut enforced = attempt.steps.iter().filter(|step| !step.rule.shadow);
        if attempt.decision.is_some() || enforced.clone().any(Step::is_hopeless) {
            return None;
        }
        enforced.find_map(|step| {
            let id = queue_of(step);
            Some((id, step.part.key, self.context.queues.denial(id, self.context.now())?))
        })
    }

    /// Moves to a queue, and waits to be its first.
    async fn line_up(&mut self, id: QueueId, denial: Decision) -> Result<(), Decision> {
        let (queues, now) = (&self.context.queues, self.context.now());
        self.spot = None;
        if self.is_too_late(&denial, now) {
            return Err(denial);
        }
        match queues.join(id, self.arrival, self.bounded, (&denial, now)) {
            Ok(spot) => self.spot = Some(spot),
            Err(reason) => return Err(Decision { reason: Some(reason), retry_after: 0, ..denial }),
        }
        drop(denial);
        self.turn().await
    }

    /// As the first in line, sleeps until another attempt is worth making.
    async fn pause(&mut self, denial: Decision, unannounced: bool) -> Result<(), Decision> {
        let now = self.context.now();
        let Some(spot) = self.spot.as_ref().filter(|_| !self.is_too_late(&denial, now)) else {
            return Err(denial);
        };
        spot.post(&denial, now);
        let pause = match denial.retry_after {
            0 => {
                let pause = self.backoff;
                self.backoff = (2 * pause).min(BACKOFF.1);
                pause
            }
            wait if unannounced => wait.min(LOOK_AGAIN),
            wait => wait,
        };
        let wake = (now + pause).min(self.deadline.unwrap_or(Micros::MAX));
        spot.nudged().or(self.context.clock.sleep_until(wake)).await;
        self.turn().await
    }

    async fn turn(&self) -> Result<(), Decision> {
        let Some(spot) = &self.spot else { return Ok(()) };
        let turn = async {
            spot.turn().await;
            Ok(())
        };
        let Some(deadline) = self.deadline else { return turn.await };
        let late = async {
            self.context.clock.sleep_until(deadline).await;
            // A waiter ahead that is due at this very moment may yet make way.
            smol::future::yield_now().await;
            self.context.queues.denial(spot.id, self.context.now()).map_or(Ok(()), Err)
        };
        turn.or(late).await
    }

    fn is_too_late(&self, denial: &Decision, now: Micros) -> bool {
        self.deadline.is_some_and(|deadline| now + denial.retry_after.max(1) > deadline)
    }
}

fn queue_of(step: &Step) -> QueueId {
    step.part.scope.mask(&step.part.key)
}

fn may_change_unannounced(step: &Step) -> bool {
    step.rule.backend.remote().is_some() || step.rule.guard.watches(&step.limits)
}
