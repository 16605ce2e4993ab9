//! A waiter's place in a queue, and the timers that drive the queue's [`Line`].

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use throttlex_core::table::RowId;
use throttlex_core::time::MILLISECOND;
use throttlex_core::{AnyClock, Clock, Micros, SystemClock};

use super::backlog::Backlog;
use super::line::{GRACE, Line, Next};
use super::{Ahead, Load, Queues, Rank};

/// How much real time counts as a grace, on a clock that nobody moves.
const REAL_GRACE: Micros = 100 * MILLISECOND;

type Timer = BoxFuture<'static, ()>;

#[derive(Default)]
pub(super) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    line: Line,
    backlog: Backlog,
    /// When the alarm is set for. It belongs to the queue, as no waiter is sure to be polled again.
    alarm_at: Option<Micros>,
    alarm: Option<Timer>,
    /// Counts the alarms, so that one which has been replaced does nothing.
    alarms: u64,
}

/// Dropping it lets the next move up.
pub(crate) struct Spot<'a> {
    pub(crate) id: RowId,
    queues: &'a Queues,
    queue: Arc<Queue>,
    rank: Rank,
    /// The waiter's own timer, and its deadline.
    timer: Option<(Micros, Timer)>,
}

impl Queues {
    /// Gives a waiter a place, unless it is `bounded` and the queue is full.
    pub(crate) fn join(&self, id: RowId, rank: Rank, load: Load, bounded: bool) -> Option<Spot<'_>> {
        self.queues.update(id, |queue| {
            if bounded && queue.as_ref().map_or(0, |queue| queue.0.lock().backlog.len()) >= self.max_waiters {
                return None;
            }
            let queue = queue.get_or_insert_default();
            queue.0.lock().backlog.insert(rank, load);
            Some(Spot { id, queues: self, queue: queue.clone(), rank, timer: None })
        })
    }
}

impl Spot<'_> {
    /// Ready when this waiter is the first in line and an attempt is worth making. An `impatient` one does
    /// not wait for the answers of those ahead who are late.
    pub(crate) fn poll_turn(&mut self, cx: &mut Context<'_>, impatient: bool) -> Poll<()> {
        let rank = self.rank;
        self.drive(cx, |line, waker, now| line.poll(rank, waker, impatient, now))
    }

    /// Runs an attempt, and keeps the turn while that waits for a store.
    pub(crate) async fn keep_turn<T>(&mut self, attempt: impl Future<Output = T>) -> T {
        let (mut attempt, rank) = (pin!(attempt), self.rank);
        poll_fn(|cx| {
            let polled = attempt.as_mut().poll(cx);
            if polled.is_pending() {
                let _never_ready = self.drive(cx, |line, waker, now| line.poll_trying(rank, waker, now));
            }
            polled
        })
        .await
    }

    /// Says when this waiter tries again, and when it is known to fit, which those behind it go by.
    pub(crate) fn denied(&self, retry_at: Micros, fits_at: Micros) {
        self.queue.0.lock().line.denied(self.rank, retry_at, fits_at);
    }

    fn drive(&mut self, cx: &mut Context<'_>, poll: impl Fn(&mut Line, &Waker, Micros) -> Next) -> Poll<()> {
        let (clock, mut reached) = (&self.queues.clock, 0);
        loop {
            // A timer that has fired counts for more than a clock that has stepped back since it was set.
            if let Some((at, timer)) = &mut self.timer
                && timer.poll_unpin(cx).is_ready()
            {
                (reached, self.timer) = (*at, None);
            }
            let now = clock.now().max(reached);
            let next = self.queue.update(clock, now, |line| poll(line, cx.waker(), now));
            self.timer = Some(match next {
                Next::Try | Next::Wait => {
                    self.timer = None;
                    return if matches!(next, Next::Try) { Poll::Ready(()) } else { Poll::Pending };
                }
                Next::SleepUntil(at) | Next::CloseAt(at)
                    if self.timer.as_ref().is_some_and(|set| set.0 == at) =>
                {
                    return Poll::Pending;
                }
                Next::SleepUntil(at) => (at, clock.sleep_until(at)),
                Next::CloseAt(at) => (at, grace_until(clock, at, REAL_GRACE)),
            });
            if self.timer.as_mut().is_some_and(|(_, timer)| timer.poll_unpin(cx).is_pending()) {
                return Poll::Pending;
            }
            reached = self.timer.take().map_or(reached, |(at, _)| at);
        }
    }
}

impl Drop for Spot<'_> {
    fn drop(&mut self) {
        self.queues.queues.update(self.id, |queue| {
            let backlog = &mut self.queue.0.lock().backlog;
            backlog.remove(self.rank);
            if backlog.len() == 0 {
                *queue = None;
            }
        });
        let now = self.queues.clock.now();
        self.queue.update(&self.queues.clock, now, |line| line.leave(self.rank, now));
    }
}

impl Queue {
    pub(super) fn nudge(self: &Arc<Self>, clock: &AnyClock) {
        let now = clock.now();
        self.update(clock, now, |line| line.nudge(now));
    }

    pub(super) fn ahead(&self, rank: Rank, now: Micros) -> Option<Ahead> {
        let state = self.0.lock();
        let first_wait = state.line.first_wait(rank, now)?;
        Some(Ahead { load: state.backlog.ahead_of(rank), first_wait, in_line: true })
    }

    pub(super) fn first_wait(&self, rank: Rank, now: Micros) -> Option<Micros> {
        self.0.lock().line.first_wait(rank, now)
    }

    /// Changes the line, and then, with no lock held, wakes whom that wakes and sets the alarm.
    fn update<R>(self: &Arc<Self>, clock: &AnyClock, now: Micros, change: impl FnOnce(&mut Line) -> R) -> R {
        let mut state = self.0.lock();
        let result = change(&mut state.line);
        let (wakers, wanted) = (std::mem::take(&mut state.line.wakers), state.line.alarm());
        // An alarm that is a little early stays, so that a line which moves quickly sets few timers.
        let stays = match (state.alarm_at, wanted) {
            (Some(set), Some(wanted)) => (set..=set + GRACE / 2).contains(&wanted),
            (set, wanted) => set == wanted,
        };
        let replaced = (!stays).then(|| {
            (state.alarm_at, state.alarms) = (wanted, state.alarms + 1);
            (state.alarms, state.alarm.take())
        });
        let is_late_soon = state.line.expects_answer_by(now);
        drop(state);
        wakers.woken.into_iter().for_each(Waker::wake);
        if let (Some((number, _old)), Some(at)) = (replaced, wanted) {
            // In real time too, it comes after the end of a roll call.
            let timer =
                if is_late_soon { grace_until(clock, at, 2 * REAL_GRACE) } else { clock.sleep_until(at) };
            self.set_alarm(number, timer);
        }
        result
    }

    fn set_alarm(self: &Arc<Self>, number: u64, mut timer: Timer) {
        let waker = Waker::from(Arc::new(Alarm { queue: Arc::downgrade(self), number }));
        if timer.poll_unpin(&mut Context::from_waker(&waker)).is_ready() {
            return waker.wake();
        }
        let mut state = self.0.lock();
        if state.alarms == number {
            state.alarm = Some(timer);
        }
    }
}

/// The waker of a queue's alarm. It does not touch the clock, which may hold a lock of its own as it wakes.
struct Alarm {
    queue: Weak<Queue>,
    number: u64,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let Some(queue) = self.queue.upgrade() else { return };
        let mut state = queue.0.lock();
        if state.alarms == self.number && state.alarm_at.take().is_some() {
            state.line.start_roll_call();
            let wakers = std::mem::take(&mut state.line.wakers);
            drop(state);
            wakers.woken.into_iter().for_each(Waker::wake);
        }
    }
}

/// A timer for the end of a grace. A test need not move its clock for that, so real time ends it too.
fn grace_until(clock: &AnyClock, at: Micros, real: Micros) -> Timer {
    let timer = clock.sleep_until(at);
    if clock.is_system() {
        return timer;
    }
    futures_lite::future::or(timer, SystemClock.sleep_until(SystemClock.now() + real)).boxed()
}
