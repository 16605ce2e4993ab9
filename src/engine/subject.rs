//! What the engine needs to know of a request.

use super::{Attempt, Context, Costs, Direct};
use crate::decision::Brief;

/// Who asks, and of which limiter. Its ways to decide are tried in this order, the shortest first.
pub(crate) trait Subject<'a>: Send + Sync {
    fn context(&self) -> &Context;

    /// Decides a check at once, if that is a matter of a few instructions. See [`Rule::check`](super::Rule).
    #[inline(always)]
    fn check(&self, _cost: u64, _waits: bool) -> Option<Brief> {
        None
    }

    /// As [`check`](Self::check), for what that leaves undone and is too long to go into the caller's code.
    #[inline(always)]
    fn check_further(&self, _cost: u64, _waits: bool) -> Option<Brief> {
        None
    }

    /// The call to a remote store, if a check that does not wait needs nothing else.
    #[inline(always)]
    fn direct(&self, _cost: u64) -> Option<Direct<'a>> {
        None
    }

    /// Gives `attempt` its steps, by the limits that are in force now. If it `hurries`, it may
    /// [check](super::Rule::check) instead. Only the `first` plan of a call raises events.
    fn plan(&self, costs: &Costs<'_>, attempt: &mut Attempt, first: bool, hurries: bool) -> Option<Brief>;
}
