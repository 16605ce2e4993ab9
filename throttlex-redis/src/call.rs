//! A request on its way to Redis, and the caller who waits for it.

use std::time::Duration;

use throttlex_core::StoreError;
use tokio::sync::oneshot;

use crate::answer::ScriptResult;
use crate::request::Request;

pub(crate) type Reply = Result<ScriptResult, StoreError>;

pub(crate) struct Call {
    pub(crate) request: Request,
    pub(crate) timeout: Duration,
    /// When it reached its node, by the stopwatch.
    pub(crate) arrived: Duration,
    pub(crate) affinity: BatchAffinity,
    /// How often Redis has refused it without running it, and when it first did.
    pub(crate) refusals: Option<(u32, Duration)>,
    /// Whether the script's text has to go with it.
    pub(crate) needs_script: bool,
    /// `None` once it has been answered.
    caller: Option<oneshot::Sender<Reply>>,
}

/// Which calls a call can share a script call with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BatchAffinity {
    /// Any in its slot.
    Slot,
    /// Its slot is moving, and each key may be on either node: only calls with the same keys.
    SameKeys,
    /// The same, on the node that is taking the slot over.
    Asking,
}

impl Call {
    #[inline]
    pub(crate) fn new(request: Request, timeout: Duration) -> (Self, oneshot::Receiver<Reply>) {
        let (caller, reply) = oneshot::channel();
        let (arrived, affinity) = (Duration::ZERO, BatchAffinity::Slot);
        (
            Self {
                request,
                timeout,
                arrived,
                affinity,
                refusals: None,
                needs_script: false,
                caller: Some(caller),
            },
            reply,
        )
    }

    /// Gives the caller its reply, unless it has had one.
    pub(crate) fn answer(&mut self, reply: Reply) {
        if let Some(caller) = self.caller.take() {
            // A caller that has gone needs none.
            let _ = caller.send(reply);
        }
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.caller.is_none()
    }

    /// Whether there is still a reason to send it.
    pub(crate) fn is_wanted(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| self.request.amends() || !caller.is_closed())
    }

    pub(crate) fn has_keys_of(&self, other: &Self) -> bool {
        self.request.keys().eq(other.request.keys())
    }
}
