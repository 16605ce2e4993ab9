//! A request that is being put together, and its future.

use std::fmt;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, take};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use throttlex_core::time::micros;
use throttlex_policy::{Limits, Request};

use crate::decision::{Allowed, Denied};
use crate::engine::{
    Ask, Conclusion, Costs, Grant, Reservations, Subject, Verb, WaitMode, decide, decide_behind_kept_room,
    wait,
};
use crate::limiter::ByKey;

/// A request to a limiter. Add to it, then `.await` it or call [`blocking`](Self::blocking).
///
/// `S` says whose request it is, and `T` is what an admission gives: [`Allowed`] or a [`Permit`](crate::Permit).
///
/// Nothing happens until it is first polled, and it boxes a future only to wait or to do I/O. It is safe to
/// drop at any point: a dropped call holds nobody up and charges nothing, except that a call which was
/// already sent to a remote store may stay charged to rate limits.
#[must_use = "a call does nothing until it is awaited, or `blocking` is called"]
pub struct Call<'a, S, T = Allowed> {
    subject: S,
    costs: ManuallyDrop<Costs<'a>>,
    verb: Verb,
    wait: Option<WaitMode>,
    priority: i32,
    pending: ManuallyDrop<Option<BoxFuture<'a, Conclusion>>>,
    grant: PhantomData<fn() -> T>,
}

impl<'a, S, T> Call<'a, S, T> {
    #[inline(always)]
    pub(crate) fn new(subject: S, verb: Verb) -> Self {
        Self {
            subject,
            costs: ManuallyDrop::default(),
            verb,
            wait: None,
            priority: 0,
            pending: ManuallyDrop::default(),
            grant: PhantomData,
        }
    }

    /// Sets the request's cost, which is 1 unless given. It is charged to every rate limit that has no
    /// `cost` of its own.
    #[inline(always)]
    pub fn cost(mut self, cost: u64) -> Self {
        (self.costs.own, self.costs.up_to) = (Some(cost), 0);
        self
    }

    /// As [`cost`](Self::cost), but takes only as much of it as fits every limit that charges the request's own
    /// cost. [`Allowed::granted`] says how much. The request is denied, or waits, only if not even 1 fits.
    #[inline(always)]
    pub fn cost_up_to(mut self, cost: u64) -> Self {
        (self.costs.own, self.costs.up_to) = (Some(cost.min(1)), cost);
        self
    }

    /// Sets the cost that limits written with `cost NAME` charge. Without it they deny as `invalid`.
    #[inline(always)]
    pub fn cost_of(mut self, name: &'a str, cost: u64) -> Self {
        self.costs.named.set(name, cost);
        self
    }

    /// Queues until the request is admitted, by [priority](Self::priority) and then first in, first out
    /// within this process. If it is kept but no longer polled, its turn passes on and it keeps its place.
    ///
    /// It is still denied where waiting cannot help (`never`, `forbidden`, `invalid`), and with
    /// `queue_full` if too many are [already waiting](crate::Builder::max_waiters). A waiter starts no ban.
    #[inline(always)]
    pub fn wait(mut self) -> Self {
        self.wait = Some(WaitMode::Unlimited);
        self
    }

    /// As [`wait`](Self::wait), but gives up after `timeout`, and at once if the known wait is longer. The
    /// denial's `retry_after` counts the waiters ahead. A call to a remote store is seen to its end.
    #[inline(always)]
    pub fn wait_at_most(mut self, timeout: Duration) -> Self {
        self.wait = Some(WaitMode::AtMost(micros(timeout)));
        self
    }

    /// Sets the request's place among waiters: a higher priority goes first, and the default is 0. It has no
    /// effect on a call that does not [`wait`](Self::wait).
    #[inline(always)]
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// As [`wait`](Self::wait), however many are waiting. For the macro's form that cannot fail.
    #[doc(hidden)]
    #[inline(always)]
    pub fn wait_unbounded(mut self) -> Self {
        self.wait = Some(WaitMode::Unbounded);
        self
    }

    /// Gives the answer to synchronous code. It blocks the thread only to wait or to do I/O, and needs no
    /// runtime for either.
    ///
    /// # Errors
    ///
    /// If the request is denied.
    #[inline(always)]
    pub fn blocking(mut self) -> Result<T, Denied>
    where
        Self: Future<Output = Result<T, Denied>> + Unpin,
    {
        match self.poll_unpin(&mut Context::from_waker(std::task::Waker::noop())) {
            Poll::Ready(answer) => answer,
            Poll::Pending => {
                let mut answer = None;
                block_on(&mut self, &mut answer);
                answer.unwrap_or_else(|| unreachable!("`block_on` always answers"))
            }
        }
    }
}

impl<'a, T> Call<'a, ByKey<'a>, T> {
    /// Uses these limits for this request in place of the limiter's own. What the key has used of a limit
    /// with the same algorithm, period and cost name still counts.
    #[inline(always)]
    pub fn limits(mut self, limits: &'a Limits) -> Self {
        self.subject.limits = Some(limits);
        self
    }

    /// Gives the attributes that the limits read: a time zone (`in tz`) or an anchor (`from signup`). Costs that
    /// this call does not set come from there too.
    #[inline(always)]
    pub fn attributes(mut self, attributes: &'a Request<'a>) -> Self {
        self.subject.request = Some(attributes);
        self
    }
}

impl<'a, S: Subject<'a>, T: Grant> Future for Call<'a, S, T> {
    type Output = Result<T, Denied>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // The answer is written in place. One that was returned would be copied on its way here.
        let (call, mut conclusion) = (self.get_mut(), Conclusion::default());
        if call.pending.is_some() || !call.try_now(&mut conclusion) {
            ready!(call.poll_pending(cx, &mut conclusion));
        }
        Poll::Ready(conclusion.into_result())
    }
}

impl<'a, S, T> Call<'a, S, T> {
    /// Makes the first attempt, unless others go first, and says whether its `conclusion` is the answer.
    #[inline(always)]
    fn try_now(&mut self, conclusion: &mut Conclusion) -> bool
    where
        S: Subject<'a>,
        T: Grant,
    {
        let (context, verb, waits) = (self.subject.context(), self.verb, self.wait.is_some());
        self.subject.plan(
            verb != Verb::Peek,
            #[inline(always)]
            |plan| {
                if context.queues.may_hold_up(plan, waits) {
                    return false;
                }
                match decide::<T>(plan, &Ask { context, costs: &self.costs, verb, waits }, conclusion) {
                    None => conclusion.is_admitted() || !waits,
                    Some(later) => {
                        *self.pending = Some(later);
                        false
                    }
                }
            },
        )
    }

    /// Goes on with a call that waits or is held up, or whose first attempt needs I/O.
    #[inline(never)]
    fn poll_pending(&mut self, cx: &mut Context<'_>, conclusion: &mut Conclusion) -> Poll<()>
    where
        S: Subject<'a>,
    {
        let (subject, verb) = (self.subject, self.verb);
        let pending = match (self.wait.take(), self.pending.take()) {
            (None, Some(pending)) => pending,
            (None, None) => Box::pin(decide_behind_kept_room(subject, take(&mut *self.costs), verb)),
            (Some(mode), first) => {
                Box::pin(wait(subject, take(&mut *self.costs), verb, (mode, self.priority), first))
            }
        };
        self.pending.insert(pending).poll_unpin(cx).map(|answer| *conclusion = answer)
    }

    #[inline(never)]
    fn free(&mut self) {
        drop((take(&mut *self.pending), take(&mut *self.costs)));
    }
}

/// Written by hand to be small enough to inline. The compiler then sees that a call which is being put together has
/// nothing to free if an argument panics, and does not copy it from one method to the next.
impl<S, T> Drop for Call<'_, S, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.pending.is_some() | self.costs.named.has_allocated() {
            self.free();
        }
    }
}

#[inline(never)]
fn block_on<F: Future>(future: F, answer: &mut Option<F::Output>) {
    *answer = Some(futures_lite::future::block_on(future));
}

impl Grant for Allowed {
    const VERB: Verb = Verb::Check;

    #[inline(always)]
    fn new(allowed: Allowed, _: Reservations) -> Self {
        allowed
    }
}

impl<S, T> fmt::Debug for Call<'_, S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("verb", &self.verb).finish_non_exhaustive()
    }
}
