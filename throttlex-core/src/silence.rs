//! Telling a back end that is dead from one that is busy.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_lite::future::{FutureExt, yield_now};

use crate::clock::Clock;
use crate::store::StoreError;
use crate::time::Micros;

/// When a back end last replied to anybody.
///
/// A call times out only while the back end replies to nobody. One that waits behind others is our own
/// backlog, and if that counted as a failure, overload would be a way round the limit.
#[derive(Debug, Default)]
pub struct Silence(AtomicU64);

impl Silence {
    /// After this many timeouts' worth of waiting on a back end that replies to others, a call is given up.
    pub const BACKLOG: u64 = 50;

    /// Notes a reply.
    pub fn end(&self, now: Micros) {
        self.0.store(now, Relaxed);
    }

    /// Waits for `call`.
    ///
    /// # Errors
    ///
    /// `Timeout` once the back end has been silent for `timeout`, and `Backlog` after `most_timeouts` of them.
    pub async fn time<T>(
        &self,
        clock: &impl Clock,
        timeout: Micros,
        most_timeouts: u64,
        call: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let silence = async {
            let mut since = clock.now();
            let last = since.saturating_add(timeout.saturating_mul(most_timeouts));
            while since < last {
                clock.sleep_until(since + timeout).await;
                // Replies that only wait to be polled go first.
                yield_now().await;
                since = Some(self.0.load(Relaxed).min(clock.now()))
                    .filter(|replied| *replied > since)
                    .ok_or(StoreError::Timeout)?;
            }
            Err(StoreError::Backlog)
        };
        async { Ok(call.await) }.or(silence).await
    }
}
