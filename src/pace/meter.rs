//! Paying a limiter from a `poll` method.

use std::io;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use throttlex_core::{Algorithm, Cost, Key, KeyBytes, Reason};

use crate::{Denied, Limiter};

/// Bytes pass in pieces of at most this share of a burst. Whole bursts would flow in fits, and leave the
/// rest of a window unused.
const PIECES: u64 = 16;

pub(super) struct Meter {
    limiter: Limiter,
    key: KeyBytes,
    payment: Option<(u64, BoxFuture<'static, Result<(), Denied>>)>,
}

impl Meter {
    pub(super) fn new(limiter: &Limiter, key: impl Key) -> Self {
        Self { limiter: limiter.clone(), key: key.to_key_bytes(), payment: None }
    }

    /// Waits until `cost` is admitted. A payment that is already under way goes on instead, so it gives the
    /// amount that was paid.
    pub(super) fn poll_pay(&mut self, cx: &mut Context<'_>, cost: u64) -> Poll<Result<u64, Denied>> {
        let (cost, payment) = self.payment.get_or_insert_with(|| {
            let (limiter, key) = (self.limiter.clone(), self.key);
            (cost, async move { limiter.check(key).cost(cost).wait().await.map(drop) }.boxed())
        });
        let paid = ready!(payment.poll_unpin(cx)).map(|()| *cost);
        self.payment = None;
        Poll::Ready(paid)
    }

    /// Pays for the first piece of `wanted` bytes, and gives its length.
    pub(super) fn poll_pay_bytes(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        loop {
            let piece =
                self.payment.as_ref().map_or_else(|| self.piece().min(wanted) as u64, |(cost, _)| *cost);
            match ready!(self.poll_pay(cx, piece)) {
                Ok(paid) => return Poll::Ready(Ok(paid as usize)),
                // The limit was lowered during the wait.
                Err(denied) if denied.reason() == Reason::Never && (self.piece() as u64) < piece => {}
                Err(denied) => return Poll::Ready(Err(io::Error::new(io::ErrorKind::QuotaExceeded, denied))),
            }
        }
    }

    /// The most bytes to pay for at once, under the limits now in force.
    pub(super) fn piece(&self) -> usize {
        let limits = self.limiter.limits();
        let by_bytes = (limits.entries().iter())
            .filter(|(limit, _)| limit.cost == Cost::Request && limit.algorithm != Algorithm::Concurrent);
        let bursts = by_bytes.map(|(limit, quota)| {
            limit.adaptive.map_or(quota.capacity(), |adaptive| adaptive.low.min(quota.capacity()))
        });
        bursts.min().and_then(|burst| (burst / PIECES).max(1).try_into().ok()).unwrap_or(usize::MAX)
    }
}
