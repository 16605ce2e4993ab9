//! Telling a back end that is dead from one that is busy.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::future::{Either, select};

use crate::clock::{Clock, SystemClock};
use crate::time::Micros;

/// When the back end last replied, for any key. I/O takes real time, whatever clock the store decides by.
#[derive(Default)]
pub(super) struct Silence(AtomicU64);

impl Silence {
    pub(super) fn broken(&self) {
        self.0.fetch_max(SystemClock.now(), Relaxed);
    }

    /// Waits for `work`, unless the back end is silent for `timeout` meanwhile.
    pub(super) async fn outwait<T>(&self, timeout: Micros, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut since) = (pin!(work), SystemClock.now());
        loop {
            if let Either::Left((done, _)) = select(&mut work, SystemClock.sleep_until(since + timeout)).await
            {
                return Some(done);
            }
            since = Some(self.0.load(Relaxed)).filter(|replied| *replied > since)?;
        }
    }
}
