//! Runs a plug-in algorithm, and spares it expiry, steps of the clock and counts of 0.

use alloc::boxed::Box;
#[cfg(feature = "stores")]
use alloc::vec::Vec;
use core::fmt;

use super::any_meter::{AnyMeter, Change};
use super::{Fit, Meter, Standing};
use crate::amendment::Refund;
#[cfg(feature = "stores")]
use crate::plugin::Plugin;
use crate::quota::Quota;
use crate::time::{CENTURY, Micros};

/// What a key has used under a plug-in algorithm. [`Record::to_bytes`](crate::Record::to_bytes) writes it down.
///
/// Where the plug-in panics, is not defined, or gives an answer that no rate can, a cost fits [`Fit::Never`].
#[derive(Clone, Default)]
pub struct Custom {
    /// The time of the last change.
    pub(crate) at: Micros,
    /// From then on it is the same as none.
    pub(crate) expires: Micros,
    /// How far the plug-in's time is ahead of the clock, which has stepped back by that much.
    pub(crate) ahead: Micros,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    None,
    /// With the bytes that it takes.
    Live(Box<dyn AnyMeter>, u32),
    /// Of a plug-in that this process has not defined. It is kept for those that have.
    Stored(Box<[u8]>),
}

/// The plug-in is called out of line and with a copy of the quota, so that the other algorithms beside it in
/// [`Usage`](super::Usage) can keep theirs in registers.
impl Meter for Custom {
    /// At least 1 until it expires.
    #[inline]
    fn used_at(&self, quota: &Quota, now: Micros) -> u64 {
        if now < self.expires { (quota.capacity() - self.standing(quota, now).remaining).max(1) } else { 0 }
    }

    #[inline(always)]
    fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        self.ask_fit(*quota, now, cost)
    }

    #[inline(always)]
    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        self.ask_standing(*quota, now)
    }

    #[inline(always)]
    fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        self.apply(*quota, now, Change::Add(amount));
    }

    fn give_back(&mut self, quota: &Quota, now: Micros, refund: &Refund) {
        let mut refund = *refund;
        refund.receipt.at = refund.receipt.at.saturating_add(self.ahead);
        self.apply(*quota, now, Change::GiveBack(&refund));
    }

    fn ttl(&self, _: &Quota, now: Micros) -> Micros {
        self.expires.saturating_sub(now)
    }

    fn rewind(&mut self, now: Micros) {
        let step = self.at - now;
        (self.at, self.expires, self.ahead) = (now, self.expires.saturating_sub(step), self.ahead + step);
    }
}

impl Custom {
    /// Works out anew when it expires, under a limit that has changed.
    pub(crate) fn follow_quota(&mut self, quota: &Quota, now: Micros) {
        if now < self.expires {
            self.apply(*quota, now, Change::None);
        }
    }

    /// The version and the state. Empty, which is no state's bytes, if the plug-in panics.
    #[cfg(feature = "stores")]
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        match &self.state {
            State::Live(meter, _) => meter.to_bytes().unwrap_or_default(),
            State::Stored(bytes) => bytes.to_vec(),
            State::None => Vec::new(),
        }
    }

    /// `None` if the plug-in refuses the bytes.
    #[cfg(feature = "stores")]
    pub(crate) fn from_bytes(
        plugin: Plugin,
        [at, expires, ahead]: [Micros; 3],
        bytes: &[u8],
    ) -> Option<Self> {
        let state = match plugin.unused() {
            _ if expires <= at => State::None,
            Some(unused) => State::live(unused.restore(bytes)?),
            None => State::Stored(bytes.into()),
        };
        Some(Self { at, expires, ahead, state })
    }

    /// The bytes that it has allocated.
    #[cfg(feature = "stores")]
    pub(crate) fn heap_bytes(&self) -> usize {
        if let State::Live(_, bytes) = self.state { bytes as usize } else { 0 }
    }

    #[inline(never)]
    fn ask_fit(&self, quota: Quota, now: Micros, cost: u64) -> Fit {
        if quota.count() == 0 {
            return Fit::Now;
        }
        match self.current(&quota, now).and_then(|(meter, time)| meter.fit(&quota, time, cost)) {
            Some(Fit::Now) => Fit::Now,
            Some(Fit::After(wait)) => Fit::After(wait.clamp(1, CENTURY) + self.at.saturating_sub(now)),
            _ => Fit::Never,
        }
    }

    #[inline(never)]
    fn ask_standing(&self, quota: Quota, now: Micros) -> Standing {
        let current = self.current(&quota, now).filter(|_| quota.count() > 0);
        let Standing { remaining, reset_after } =
            current.and_then(|(meter, time)| meter.standing(&quota, time)).unwrap_or_default();
        let standstill = if reset_after > 0 { self.at.saturating_sub(now) } else { 0 };
        Standing {
            remaining: remaining.min(quota.capacity()),
            reset_after: reset_after.min(CENTURY) + standstill,
        }
    }

    /// The state that counts at `now`, and the time by its own clock.
    #[inline(always)]
    fn current(&self, quota: &Quota, now: Micros) -> Option<(&dyn AnyMeter, Micros)> {
        let time = self.at.max(now);
        match &self.state {
            _ if self.expires <= time => Some((quota.plugin()?.unused()?, time)),
            State::Live(meter, _) => Some((&**meter, time + self.ahead)),
            _ => None,
        }
    }

    /// `None` if nothing has changed.
    #[inline(never)]
    fn apply(&mut self, quota: Quota, now: Micros, change: Change<'_>) -> Option<()> {
        let time = self.at.max(now);
        let start = if self.expires <= time { Some(quota.plugin()?.unused()?) } else { None };
        if let Some(unused) = start {
            self.ahead = 0;
            if !matches!(self.state, State::Live(..)) {
                self.state = State::live(unused.copy()?);
            }
        }
        let (State::Live(meter, bytes), 1..) = (&mut self.state, quota.count()) else { return None };
        let ttl = meter.apply(start, &quota, time + self.ahead, change)?;
        (self.at, self.expires) = (time, time + ttl.min(CENTURY));
        if *bytes as usize != size_of_val(&**meter) {
            *bytes = bytes_of(&**meter);
        }
        Some(())
    }
}

impl State {
    fn live(meter: Box<dyn AnyMeter>) -> Self {
        let bytes = bytes_of(&*meter);
        Self::Live(meter, bytes)
    }
}

/// Its own size, and more if and only if it allocates: twice its stored size, as a `Vec` may be half empty.
fn bytes_of(meter: &dyn AnyMeter) -> u32 {
    let allocated = if meter.allocates() { 2 * meter.to_bytes().map_or(1, |bytes| bytes.len()) } else { 0 };
    u32::try_from(size_of_val(meter) + allocated).unwrap_or(u32::MAX)
}

impl Clone for State {
    fn clone(&self) -> Self {
        match self {
            Self::None => Self::None,
            Self::Live(meter, bytes) => meter.copy().map_or(Self::None, |copy| Self::Live(copy, *bytes)),
            Self::Stored(bytes) => Self::Stored(bytes.clone()),
        }
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom").field("at", &self.at).field("expires", &self.expires).finish_non_exhaustive()
    }
}
