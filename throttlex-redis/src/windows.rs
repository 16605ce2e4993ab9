//! Windows with a calendar. The script knows no time zones, so a request lists the boundaries around what this
//! process takes for Redis's time, and Redis picks among them by its own clock.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use throttlex_core::{Clock, Micros, Quota, StoreError, SystemClock};

use crate::request::double;

/// How many boundaries are sent. They reach back at least a day or a window, and a window ahead.
const BOUNDARIES: usize = 4;

/// The script has changed nothing for a call: its state cannot be read, or its boundaries do not hold Redis's time.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("its Redis key holds something that is not a record")]
pub(crate) struct Refusal {
    pub(crate) redis_time: Micros,
}

/// How far Redis's clock was ahead of this process's when that last mattered.
#[derive(Default)]
pub(crate) struct ClockOffset(AtomicI64);

impl ClockOffset {
    pub(crate) fn redis_time(&self) -> Micros {
        SystemClock.now().saturating_add_signed(self.0.load(Relaxed))
    }

    /// Learns Redis's time from an error, and says whether that was a [`Refusal`].
    pub(crate) fn learn(&self, error: &StoreError) -> bool {
        let StoreError::BadState(cause) = error else { return false };
        let Some(Refusal { redis_time }) = cause.downcast_ref() else { return false };
        self.0.store(redis_time.wrapping_sub(SystemClock.now()) as i64, Relaxed);
        true
    }
}

/// Adds the calendar of the limit that is at `place` in its description. `lua/windows.lua` reads it.
pub(crate) fn write(quota: &Quota, place: usize, now: Micros, out: &mut Vec<u8>) {
    out.extend_from_slice([place as u64, quota.longest_window()].map(double).as_flattened());
    // The first window of all starts with the epoch.
    let mut boundary = now.checked_sub(quota.longest_window()).map_or(0, |early| quota.window_end(early));
    for _ in 0..BOUNDARIES {
        out.extend_from_slice(&double(boundary));
        boundary = quota.window_end(boundary);
    }
}
