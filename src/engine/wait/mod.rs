//! Waiting until a request is admitted, and leaving room for a waiter who is starved.

mod deadline;
mod forecast;
mod starvation;

use futures::FutureExt;
use futures::future::BoxFuture;
use throttlex_core::table::RowId;
use throttlex_core::time::{MILLISECOND, SECOND};
use throttlex_core::{Few, Micros, Reason};

use super::costs::Prices;
use super::decide::{Obstacle, decide_into};
use super::queue::{Ahead, KeptRoomGuard, Load, Rank, Spot, Term};
use super::{Ask, Conclusion, Costs, Subject, Verb};
use crate::decision::Decision;
use deadline::Deadline;
use forecast::Forecast;
use starvation::Starvation;

/// The first and the longest pause between attempts where no wait is known.
const BACKOFF: (Micros, Micros) = (MILLISECOND, 250 * MILLISECOND);
/// The longest pause where room can appear unannounced: another process may refund, unblock or reset.
const LOOK_AGAIN: Micros = SECOND;

/// How long a caller waits.
#[derive(Clone, Copy)]
pub(crate) enum WaitMode {
    /// Until admitted, unless the queue is full.
    Unlimited,
    AtMost(Micros),
    /// Until admitted, however long the queue and whatever a store says: for callers who have no way to fail.
    Unbounded,
}

/// Repeats attempts until one admits or waiting cannot help. With no `first` attempt under way, it lets those who
/// are already waiting go first.
pub(crate) async fn wait<'a>(
    subject: impl Subject<'a>,
    costs: Costs<'a>,
    verb: Verb,
    (mode, priority): (WaitMode, i32),
    first: Option<BoxFuture<'a, Conclusion>>,
) -> Conclusion {
    let context = subject.context();
    let rank = context.queues.arrive(priority);
    let request = Request { subject, ask: Ask { context, costs: &costs, verb, waits: true }, rank };
    let mut waiter = Waiter {
        request,
        deadline: Deadline::new(
            &context.clock,
            if let WaitMode::AtMost(most) = mode { Some(most) } else { None },
        ),
        can_fail: !matches!(mode, WaitMode::Unbounded),
        spot: None,
        backoff: BACKOFF.0,
        starvation: Starvation::new(KeptRoomGuard::new(&context.queues, rank)),
    };
    let conclusion = waiter.run(first).await;
    // The next in line need not wait for the hook.
    drop(waiter);
    conclusion.report_denial(context, verb)
}

/// Decides a call that does not wait, on a key where room is kept for a waiter.
pub(crate) async fn decide_behind_kept_room<'a>(
    subject: impl Subject<'a>,
    costs: Costs<'a>,
    verb: Verb,
) -> Conclusion {
    let ask = Ask { context: subject.context(), costs: &costs, verb, waits: false };
    let request = Request { subject, ask, rank: Rank::LAST };
    match request.denial_by_kept_room().await {
        Some((denial, _)) => denial.report_denial(ask.context, verb),
        None => request.decide().await,
    }
}

#[derive(Clone, Copy)]
struct Request<'r, 'a, S> {
    subject: S,
    ask: Ask<'r, 'a>,
    rank: Rank,
}

struct Waiter<'r, 'a, S> {
    request: Request<'r, 'a, S>,
    deadline: Deadline<'r>,
    can_fail: bool,
    spot: Option<Spot<'r>>,
    backoff: Micros,
    starvation: Starvation<'r>,
}

impl<'a, S: Subject<'a>> Waiter<'_, 'a, S> {
    async fn run(&mut self, first: Option<BoxFuture<'a, Conclusion>>) -> Conclusion {
        let (request, queues) = (self.request, &self.request.ask.context.queues);
        let mut first = first;
        let mut next_queue = if first.is_some() { None } else { request.queue_ahead() };
        loop {
            if let Some(row) = next_queue {
                self.spot = None;
                if queues
                    .first_wait(row, request.rank)
                    .is_some_and(|wait| wait > 0 && self.deadline.precedes(wait))
                {
                    return self.give_up(None).boxed().await;
                }
                self.spot = queues.join(row, request.rank, request.load(row), self.can_fail);
                if self.spot.is_none() {
                    return request.queue_full().boxed().await;
                }
            }
            let (conclusion, lapses) = match (&mut self.spot, first.take()) {
                (None, Some(first)) => (first.await, None),
                (None, None) => request.attempt().await,
                (Some(spot), _) => match self.deadline.turn(spot).await {
                    true => spot.keep_turn(request.attempt()).await,
                    false => return self.give_up(None).boxed().await,
                },
            };
            let may_pass =
                conclusion.decision.reason.is_some_and(|reason| !(reason.is_permanent() && self.can_fail));
            let Some(obstacle) = conclusion.obstacle.filter(|_| may_pass) else { return conclusion };
            if self.deadline.precedes(conclusion.decision.retry_after) {
                return self.give_up(Some(conclusion)).boxed().await;
            }
            // One that joins a queue as its first tries again at once, or it would miss what was freed meanwhile.
            next_queue =
                self.spot.as_ref().is_none_or(|spot| spot.id != obstacle.row).then_some(obstacle.row);
            if self.spot.is_some() {
                self.pause(&conclusion.decision, &obstacle, lapses);
            }
        }
    }

    /// Takes in a denial that it got as the first in line, and sets when to try again: at the latest when the room
    /// that is kept for another waiter `lapses`.
    fn pause(&mut self, denial: &Decision, obstacle: &Obstacle, lapses: Option<Micros>) {
        let pause = match denial.retry_after {
            0 => {
                let pause = self.backoff;
                self.backoff = (2 * pause).min(BACKOFF.1);
                pause
            }
            wait if obstacle.changes_unannounced => wait.min(LOOK_AGAIN),
            wait => wait,
        };
        let now = self.request.ask.context.now();
        let mut retry_at = lapses.into_iter().chain(self.deadline.time()).fold(now + pause, Micros::min);
        let fits_at = now + denial.retry_after;
        if let Some(Reason::Limited | Reason::Busy) = denial.reason
            && let Some(limit) = denial.limits.as_slice().iter().find(|limit| limit.is_deciding())
        {
            let (term, load) = (Term { from: now, retry_at, fits_at }, self.request.load(obstacle.row));
            retry_at = self.starvation.denied(obstacle.row, load, limit.quota(), term);
        }
        if let Some(spot) = self.spot.as_ref().filter(|spot| spot.id == obstacle.row) {
            spot.denied(retry_at, fits_at);
        }
    }

    /// The answer at the deadline: its own `denial` if nobody is ahead, and otherwise one that counts those who are.
    /// If there is room for them all and for this request too, it makes a last attempt.
    async fn give_up(&mut self, denial: Option<Conclusion>) -> Conclusion {
        let (request, queues) = (self.request, &self.request.ask.context.queues);
        self.spot = None;
        if let Some(denial) = denial.filter(|_| request.queue_ahead().is_none()) {
            return denial;
        }
        match request.forecast(|row| queues.ahead(row, request.rank).unwrap_or_default()).await {
            Some(denial) if !denial.is_admitted() => denial,
            _ => request.attempt().await.0,
        }
    }
}

impl<'a, S: Subject<'a>> Request<'_, 'a, S> {
    /// One attempt of a waiter. If it is denied for the room that is kept for another, it says when that lapses.
    async fn attempt(&self) -> (Conclusion, Option<Micros>) {
        if !self.ask.context.queues.kept_room.is_empty()
            && let Some((denial, lapses)) = self.denial_by_kept_room().boxed().await
        {
            return (denial, Some(lapses));
        }
        (self.decide().await, None)
    }

    async fn decide(&self) -> Conclusion {
        let mut conclusion = Conclusion::default();
        match self.subject.plan(false, |plan| decide_into(plan, &self.ask, &mut conclusion)) {
            Some(pending) => pending.await,
            None => conclusion,
        }
    }

    /// A denial, if the request does not fit beside the room that is kept for waiters ahead of it, and when the first
    /// of that lapses.
    async fn denial_by_kept_room(&self) -> Option<(Conclusion, Micros)> {
        let (kept_room, now) = (&self.ask.context.queues.kept_room, self.ask.context.now());
        let mut lapses = Few::new();
        let ahead = |row| {
            let (ahead, lapse) = kept_room.ahead(row, self.rank, now).unzip();
            lapses.extend(lapse);
            ahead.unwrap_or_default()
        };
        let forecast = self.subject.plan(false, |plan| Forecast::new(plan, self.ask.costs, ahead))?;
        let lapses = lapses.into_iter().min()?;
        let conclusion = forecast.conclusion().await;
        conclusion.decision.reason.map(|_| (conclusion, lapses))
    }

    async fn queue_full(&self) -> Conclusion {
        let mut conclusion = self.forecast(|_| Ahead::default()).await.unwrap_or_default();
        (conclusion.decision.reason, conclusion.decision.retry_after) = (Some(Reason::QueueFull), 0);
        conclusion
    }

    async fn forecast(&self, ahead: impl FnMut(RowId) -> Ahead) -> Option<Conclusion> {
        Some(self.subject.plan(false, |plan| Forecast::new(plan, self.ask.costs, ahead))?.conclusion().await)
    }

    /// The first of its rules and keys for which others wait ahead of it, unless waiting cannot help.
    fn queue_ahead(&self) -> Option<RowId> {
        self.subject.plan(false, |plan| {
            let mut rows = plan.claims.iter().map(|claim| claim.row());
            let row = rows.find(|row| self.ask.context.queues.first_wait(*row, self.rank).is_some());
            row.filter(|_| !Prices::new(self.ask.costs, plan.request).is_hopeless(plan.claims))
        })
    }

    /// What it asks of one rule and key.
    fn load(&self, row: RowId) -> Load {
        self.subject.plan(false, |plan| {
            let prices = Prices::new(self.ask.costs, plan.request);
            let claims = plan.claims.iter().filter(|claim| claim.row() == row);
            Load::of(claims.flat_map(|claim| claim.limits.iter().zip(prices.under(claim.limits))))
        })
    }
}
