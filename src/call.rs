//! A request that is being put together, and its future.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use throttlex_core::time::micros;
use throttlex_policy::Limits;

use crate::decision::{Allowed, Decision, Denied};
use crate::engine::{Attempt, Conclusion, Costs, Patience, Plan, Subject, Verb, wait};
use crate::limiter::ByKey;
use crate::permit::Permit;

/// A request to a limiter. Add to it, then `.await` it or call [`blocking`](Self::blocking).
///
/// `S` says whose request it is, and `T` is what an admission gives: [`Allowed`] or a [`Permit`].
///
/// Nothing happens until it is first polled, and it boxes a future only to wait or to do I/O. It is safe to
/// drop at any point: a dropped call holds nobody up and charges nothing, except that a call which was
/// already sent to a remote store may stay charged to rate limits.
#[must_use = "a call does nothing until it is awaited, or `blocking` is called"]
pub struct Call<'a, S, T = Allowed> {
    subject: S,
    costs: Costs<'a>,
    verb: Verb,
    patience: Option<Patience>,
    pending: Option<BoxFuture<'a, Result<T, Denied>>>,
}

/// What an admission gives.
pub(crate) trait Grant: Send + Sized + 'static {
    /// This as a check gives it. `None` for a permit, which a check cannot give.
    const CHECKED: Option<fn(Allowed) -> Self>;

    fn granted(conclusion: Conclusion) -> Result<Self, Denied>;
}

impl<'a, S, T> Call<'a, S, T> {
    #[inline(always)]
    pub(crate) fn new(subject: S, verb: Verb) -> Self {
        Self { subject, costs: Costs::default(), verb, patience: None, pending: None }
    }

    /// Sets the request's cost, which is 1 unless given. It is charged to every rate limit that has no
    /// `cost` of its own.
    #[inline(always)]
    pub fn cost(mut self, cost: u64) -> Self {
        self.costs.own = Some(cost);
        self
    }

    /// Sets the cost that limits written with `cost NAME` charge. Without it they deny as `invalid`.
    #[inline]
    pub fn cost_of(mut self, name: &'a str, cost: u64) -> Self {
        self.costs.named.push((name, cost));
        self
    }

    /// Queues until the request is admitted, first in, first out within this process.
    ///
    /// It is still denied where waiting cannot help (`never`, `forbidden`, `invalid`), and with
    /// `queue_full` if too many are [already waiting](crate::Builder::max_waiters). A waiter starts no ban.
    #[inline(always)]
    pub fn wait(mut self) -> Self {
        self.patience = Some(Patience::Unlimited);
        self
    }

    /// As [`wait`](Self::wait), but gives up after `timeout`, and at once if the known wait is longer. A
    /// call to a remote store that is under way then is seen to its end.
    #[inline]
    pub fn wait_at_most(mut self, timeout: Duration) -> Self {
        self.patience = Some(Patience::AtMost(micros(timeout)));
        self
    }

    /// As [`wait`](Self::wait), however many are waiting. For the macro's form that cannot fail.
    #[doc(hidden)]
    #[inline(always)]
    pub fn wait_unbounded(mut self) -> Self {
        self.patience = Some(Patience::Unbounded);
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
    #[inline]
    pub fn limits(mut self, limits: &'a Limits) -> Self {
        self.subject.limits = Some(limits);
        self
    }
}

impl<'a, S: Subject<'a>, T: Grant> Future for Call<'a, S, T> {
    type Output = Result<T, Denied>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let call = self.get_mut();
        if let (Some(checked), Verb::Check, None) = (T::CHECKED, call.verb, &call.pending)
            && (call.patience.is_none() || call.subject.context().queues.is_empty())
        {
            let (cost, waits) = (call.costs.own.unwrap_or(1), call.patience.is_some());
            if let Some(brief) = call.subject.check(cost, waits) {
                return Poll::Ready(Decision::from(brief).into_result().map(checked));
            }
            if let Some(brief) = call.subject.check_further(cost, waits) {
                return Poll::Ready(Decision::from(brief).into_result().map(checked));
            }
        }
        // An answer that was returned would share its place with the one above, and force that into memory.
        let mut answer = Poll::Pending;
        poll_in_full(call, cx, &mut answer);
        answer
    }
}

#[inline(never)]
fn poll_in_full<'a, S: Subject<'a>, T: Grant>(
    call: &mut Call<'a, S, T>,
    cx: &mut Context<'_>,
    answer: &mut Poll<Result<T, Denied>>,
) {
    *answer = poll_attempt(call, cx);
}

#[inline(always)]
fn poll_attempt<'a, S: Subject<'a>, T: Grant>(
    call: &mut Call<'a, S, T>,
    cx: &mut Context<'_>,
) -> Poll<Result<T, Denied>> {
    if let Some(pending) = &mut call.pending {
        return pending.poll_unpin(cx);
    }
    let (subject, verb, patience) = (call.subject, call.verb, call.patience);
    if let (Some(checked), Verb::Check, None) = (T::CHECKED, verb, patience)
        && let Some(mut direct) = subject.direct(call.costs.own.unwrap_or(1))
    {
        if let Some(decision) = direct.decide_now() {
            return Poll::Ready(decision.into_result().map(checked));
        }
        let pending = Box::pin(async move { direct.decide().await.into_result().map(checked) });
        return call.pending.insert(pending).poll_unpin(cx);
    }
    let mut answer = Poll::Pending;
    subject.plan(verb != Verb::Peek, |plan| begin(call, plan, &mut answer));
    call.pending.as_mut().map_or(answer, |pending| pending.poll_unpin(cx))
}

/// Gives the `answer` if that needs no I/O and no wait, and otherwise makes the call's future.
#[inline(always)]
fn begin<'a, S: Subject<'a>, T: Grant>(
    call: &mut Call<'a, S, T>,
    plan: &Plan<'_>,
    answer: &mut Poll<Result<T, Denied>>,
) {
    let (subject, verb, patience, waits) = (call.subject, call.verb, call.patience, call.patience.is_some());
    let conclude = move |conclusion: Conclusion| {
        if verb != Verb::Peek {
            subject.context().report(&conclusion.decision, conclusion.key.as_ref());
        }
        T::granted(conclusion)
    };
    // A waiter tries at once only where nobody is ahead of it.
    let begins = !waits || subject.context().queues.is_empty();
    if let (Some(checked), Verb::Check, true) = (T::CHECKED, verb, begins)
        && let Some(brief) = plan.check(&call.costs, waits)
    {
        *answer = Poll::Ready(Decision::from(brief).into_result().map(checked));
        return;
    }
    if begins && let Some(conclusion) = plan.decide_here(&call.costs, verb, waits) {
        *answer = Poll::Ready(conclude(conclusion));
        return;
    }
    let mut attempt = Attempt::new(plan, &call.costs, verb, waits);
    if begins && attempt.advance() && (!waits || attempt.has_admitted()) {
        *answer = Poll::Ready(conclude(attempt.conclude()));
        return;
    }
    let costs = std::mem::take(&mut call.costs);
    call.pending = Some(match patience {
        None => Box::pin(async move {
            attempt.run().await;
            conclude(attempt.conclude())
        }),
        Some(patience) => Box::pin(async move {
            let next_attempt = || subject.plan(false, |plan| Attempt::new(plan, &costs, verb, true));
            conclude(wait(subject.context(), attempt, &next_attempt, begins, patience).await)
        }),
    });
}

#[inline(never)]
fn block_on<F: Future>(future: F, answer: &mut Option<F::Output>) {
    *answer = Some(smol::future::block_on(future));
}

impl Grant for Allowed {
    const CHECKED: Option<fn(Allowed) -> Self> = Some(std::convert::identity);

    #[inline(always)]
    fn granted(conclusion: Conclusion) -> Result<Self, Denied> {
        conclusion.decision.into_result()
    }
}

impl Grant for Permit {
    const CHECKED: Option<fn(Allowed) -> Self> = None;

    #[inline(always)]
    fn granted(Conclusion { decision, holdings, .. }: Conclusion) -> Result<Self, Denied> {
        Ok(Self::new(decision.into_result()?, holdings))
    }
}

impl<S, T> fmt::Debug for Call<'_, S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("verb", &self.verb).finish_non_exhaustive()
    }
}
