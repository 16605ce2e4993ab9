//! What the engine needs to know of a request.

use super::{Context, Direct, Plan};
use crate::decision::Brief;

/// Who asks, and of which limiter. Its ways to decide are tried in this order, the shortest first.
pub(crate) trait Subject<'a>: Copy + Send + Sync + Unpin + 'a {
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

    /// Lends `decide` the rules and limits that are in force now. It raises events only if it `reports`.
    fn plan<R>(&self, reports: bool, decide: impl FnOnce(&Plan<'_>) -> R) -> R;
}
