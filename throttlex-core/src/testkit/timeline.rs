//! What the kit does to a store, as data.

use crate::amendment::Action;
use crate::key_bytes::KeyBytes;
use crate::request::{Few, Mode, Part, Scope};
use crate::time::{DAY, Micros};

/// 2026-01-01. The kit's clock stays before it, so that a store never takes real state for expired.
pub(super) const HORIZON: Micros = 20_454 * DAY;

/// Steps to play on a store, from keys that have no state.
///
/// Any steps make a timeline. The kit leaves out those that mean nothing where they stand, such as a
/// release with no permit, and those whose result the contract leaves unspecified. It puts its namespace in front
/// of each limiter's name, and draws its own tickets. At the end it peeks at every limit that was named.
///
/// Keep to the bounds that a limiter does: costs of about 10^15, and bans, blocks and TTLs of 100 years.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// What the clock reads at first. The clock never passes the start of 2026.
    pub start: Micros,
    /// What happens, in order.
    pub steps: Vec<Step>,
}

/// One step of a [`Timeline`].
///
/// Each admitted [`Mode::Hold`] and each [`Action::Add`] makes a permit. Steps name permits by counting
/// back from the latest, which is 0, and wrap around.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// Moves the clock on.
    Advance(Micros),
    /// Moves the clock on to when some usage, slot or ban ends.
    AdvanceToEnd {
        /// Which end, counting from the next.
        nth: usize,
        /// Stop one microsecond short of it.
        short: bool,
    },
    /// Moves the clock back. A store may or may not have forgotten what has run out by then, so keys with
    /// such state are then reset.
    StepBack(Micros),
    /// Decides these parts, in one call for each group that the store places them in.
    Decide(Mode, Few<Part>),
    /// If the last step was told to wait, peeks a microsecond before the wait ends and checks when it does.
    Retry,
    /// Applies an action that needs no permit.
    Amend(Scope, KeyBytes, Action),
    /// Gives back some of what a permit was charged.
    GiveBack {
        /// Which permit.
        permit: usize,
        /// How much of each charge, rounded up.
        percent: u8,
    },
    /// Takes back all of a permit.
    Undo(usize),
    /// Frees a permit's slots.
    Release(usize),
    /// Renews a permit's slots for this long.
    Renew(usize, Micros),
    /// Many callers make one [`Decide`](Self::Decide) or [`Amend`](Self::Amend) at once, on all handles.
    Race {
        /// How many.
        callers: usize,
        /// Whether they are spread over threads. Otherwise they all run on the kit's executor.
        threads: bool,
        /// What each does.
        step: Box<Step>,
    },
    /// Checks of different keys, all at once and on all handles.
    Crowd {
        /// As for [`Race`](Self::Race).
        threads: bool,
        /// One for each check. No two have the same scope and key.
        parts: Vec<Part>,
    },
    /// Checks another key, which lets a store that sweeps as it writes do so, and then peeks at every limit that
    /// was named.
    Look,
    /// Starts a check, and drops it. It must be applied whole or not at all, and hold up nobody.
    Abandon {
        /// How often it is polled first.
        polls: usize,
        /// What it would charge.
        parts: Few<Part>,
    },
    /// Keeps the store busy with another key until long after all state has run out, and then sets the
    /// clock back to see whether the state is gone.
    Reclaim,
}
