//! Pacing a stream by its items.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::Stream;
use pin_project_lite::pin_project;
use throttlex_core::Key;

use super::meter::Meter;
use crate::{Denied, Limiter};

pin_project! {
    /// A stream whose items each wait their turn. See [`Limiter::pace`].
    #[must_use = "a stream does nothing unless it is polled"]
    pub struct PacedStream<S, C = fn(&<S as Stream>::Item) -> u64> where S: Stream {
        #[pin]
        inner: S,
        cost: C,
        meter: Meter,
        // The item whose turn is awaited, and its cost.
        next: Option<(S::Item, u64)>,
    }
}

/// An item that was not admitted: it costs more than the limit can hold, or too many others are waiting.
#[derive(thiserror::Error)]
#[error("{denied}")]
pub struct Refused<T> {
    /// The item, which was not charged.
    pub item: T,
    /// Why it was refused.
    pub denied: Denied,
}

impl Limiter {
    /// Yields each item of `stream` once it is admitted under `key`.
    ///
    /// An item is charged when it is there and asked for, so neither an idle source nor its end uses any
    /// allowance. Giving up on `next()` loses no item. One that is [refused](Refused) comes as an `Err`, and
    /// the stream goes on.
    ///
    /// ```
    /// use futures::{TryStreamExt, stream};
    ///
    /// # futures::executor::block_on(async {
    /// let limiter = throttlex::Limiter::new("100/s leaky")?;
    /// let pages: Vec<u32> = limiter.pace("crawler", stream::iter(1..=3)).try_collect().await?;
    /// assert_eq!(pages, [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn pace<S: Stream>(&self, key: impl Key, stream: S) -> PacedStream<S> {
        PacedStream { inner: stream, cost: |_| 1, meter: Meter::new(self, key), next: None }
    }
}

impl<S: Stream> PacedStream<S> {
    /// Sets what each item costs, which is 1 by default.
    pub fn cost<C: FnMut(&S::Item) -> u64>(self, cost: C) -> PacedStream<S, C> {
        PacedStream { inner: self.inner, cost, meter: self.meter, next: self.next }
    }
}

impl<S: Stream, C: FnMut(&S::Item) -> u64> Stream for PacedStream<S, C> {
    type Item = Result<S::Item, Refused<S::Item>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.project();
        if this.next.is_none() {
            *this.next = ready!(this.inner.poll_next(cx)).map(|item| {
                let cost = (this.cost)(&item);
                (item, cost)
            });
        }
        let Some((_, cost)) = this.next else { return Poll::Ready(None) };
        let paid = ready!(this.meter.poll_pay(cx, *cost));
        Poll::Ready(this.next.take().map(|(item, _)| match paid {
            Ok(_) => Ok(item),
            Err(denied) => Err(Refused { item, denied }),
        }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let ((least, most), held) = (self.inner.size_hint(), usize::from(self.next.is_some()));
        (least.saturating_add(held), most.and_then(|most| most.checked_add(held)))
    }
}

impl<S: Stream, C> fmt::Debug for PacedStream<S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PacedStream").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("denied", &self.denied).finish_non_exhaustive()
    }
}
