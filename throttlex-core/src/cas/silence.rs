//! Telling a back end that is dead from one that is busy.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::{Clock, SystemClock};
use crate::time::Micros;

/// When the back end last replied, for any key. I/O takes real time, whatever clock the store decides by.
#[derive(Default)]
pub(super) struct Silence(AtomicU64);

impl Silence {
    /// Notes a reply.
    pub(super) fn broken(&self) {
        self.0.fetch_max(SystemClock.now(), Relaxed);
    }

    /// Waits for `work`, unless the back end is silent for `timeout` meanwhile.
    pub(super) async fn outwait<T>(&self, timeout: Micros, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut since) = (pin!(work), SystemClock.now());
        loop {
            if let Some(done) = SystemClock.timeout_at(since + timeout, &mut work).await {
                return Some(done);
            }
            since = Some(self.0.load(Relaxed)).filter(|replied| *replied > since)?;
        }
    }
}
