//! The probes of a half-open breaker.

use alloc::collections::VecDeque;

use crate::time::{MAX_CLOCK_SKEW, Micros};

/// The probes that hold a slot, and how many more must succeed.
#[derive(Clone, Debug)]
pub(super) struct Probes {
    /// Oldest first, by serial number and by time.
    out: VecDeque<Probe>,
    /// At least 1.
    needed: usize,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    serial: u64,
    sent: Micros,
}

impl Probes {
    pub fn new(needed: u32) -> Self {
        Self { out: VecDeque::new(), needed: needed.max(1) as usize }
    }

    /// The time until a slot is free, when a probe holds one for at most `timeout`.
    pub fn wait(&self, timeout: Micros, now: Micros) -> Micros {
        let Some(in_the_way) = self.out.len().checked_sub(self.needed) else { return 0 };
        let sent = self.out[in_the_way].sent;
        let sent = if self.is_ahead_of(now) { sent.min(now) } else { sent };
        sent.saturating_add(timeout).saturating_sub(now)
    }

    /// Frees the slots that were held for `timeout`, and follows a clock that has stepped far back.
    pub fn expire(&mut self, timeout: Micros, now: Micros) {
        if self.is_ahead_of(now) {
            self.out.iter_mut().for_each(|probe| probe.sent = probe.sent.min(now));
        }
        let expired = self.out.partition_point(|probe| probe.sent.saturating_add(timeout) <= now);
        self.out.drain(..expired);
    }

    pub fn send(&mut self, serial: u64, now: Micros) {
        let sent = self.out.back().map_or(now, |last| last.sent.max(now));
        self.out.push_back(Probe { serial, sent });
    }

    /// Frees a probe's slot, if it still holds one.
    pub fn free(&mut self, serial: u64) {
        if let Ok(index) = self.out.binary_search_by_key(&serial, |probe| probe.serial) {
            self.out.remove(index);
        }
    }

    /// Counts a success, and says whether it was the last one needed.
    pub fn succeed(&mut self, serial: u64) -> bool {
        self.free(serial);
        let last = self.needed == 1;
        self.needed -= usize::from(!last);
        last
    }

    fn is_ahead_of(&self, now: Micros) -> bool {
        self.out.back().is_some_and(|last| last.sent.saturating_sub(now) > MAX_CLOCK_SKEW)
    }
}
