//! Calls that share one call of the script.

use std::collections::VecDeque;

use ahash::AHashMap;
use redis::Cmd;
use throttlex_core::StoreError;

use crate::call::{BatchAffinity, Call};
use crate::plan::Plan;
use crate::request::Kind;
use crate::script;
use crate::sharding::Sharding;

/// The weight at which a round trip takes no more calls, so that Redis is never blocked for long.
pub(crate) const FULL: usize = 240;
/// Repeats weigh nothing, and this bounds them.
const MOST_CALLS: usize = 2_048;

/// Calls that one server can answer in one step, in order.
pub(crate) struct Batch {
    pub(crate) calls: Vec<Call>,
    plan: Plan,
}

impl Batch {
    /// Takes one round trip's calls from the front of `queue`, at most `most`, and discards those that
    /// nobody wants.
    pub(crate) fn gather(queue: &mut VecDeque<Call>, most: usize, sharding: Sharding) -> Vec<Self> {
        let (mut batches, mut weight, mut count) = (Vec::<Self>::new(), 0, 0);
        // The latest batch of each shard.
        let mut latest = AHashMap::new();
        while weight < FULL && count < most.min(MOST_CALLS) {
            let Some(mut call) = queue.pop_front() else { break };
            if !call.is_wanted() {
                continue;
            }
            if !sharding.is_in_one_shard(&call.request) {
                let cause = "Redis has not been shown to keep all of this request's keys on one server";
                call.answer(Err(StoreError::failed(cause)));
                continue;
            }
            let next = batches.len();
            let place = match sharding {
                Sharding::None => &mut 0,
                _ => latest.entry(sharding.shard(&call.request)).or_insert(next),
            };
            if let Some(Self { calls, .. }) =
                batches.get_mut(*place).filter(|batch| batch.takes(&call, sharding))
            {
                let (request, is_like_last) =
                    (&call.request, calls.last().is_some_and(|last| call.request.is_like(&last.request)));
                // Each script call reads and writes all the slots of a key. Were their renewals cut into calls of
                // a fixed size, the time for them all would grow with the square of their number.
                count += usize::from(!(is_like_last && request.renews));
                let is_free = is_like_last && (request.kind == Kind::PlainCheck || request.renews);
                weight += if is_free { 0 } else { request.weight };
                calls.push(call);
            } else {
                (weight, count, *place) = (weight + call.request.weight, count + 1, next);
                let expected =
                    if sharding == Sharding::None { most.min(FULL).min(queue.len() + 1) } else { 1 };
                let mut calls = Vec::with_capacity(expected);
                calls.push(call);
                batches.push(Self { calls, plan: Plan::default() });
            }
        }
        batches
    }

    /// Whether the node must be sent `ASKING` first.
    pub(crate) fn is_asking(&self) -> bool {
        self.calls[0].affinity == BatchAffinity::Asking
    }

    /// The call of the script, by its digest if the server `knows` it. `margin` is as for [`Plan::write`].
    pub(crate) fn command(&mut self, knows: bool, margin: Option<u64>) -> Cmd {
        let mut command = Cmd::with_capacity(self.calls.len() + 8, 64 * self.calls.len() + 320);
        // Each server behind a proxy has its own cache of scripts, and another batch may not reach this one's.
        match knows && !self.calls[0].needs_script {
            true => command.arg("EVALSHA").arg(script::DIGEST.as_str()),
            false => command.arg("EVAL").arg(script::SOURCE.as_str()),
        };
        self.plan = Plan::write(&self.calls, margin, &mut command);
        command
    }

    /// Answers every call from the script's reply. `None` means that it is too short, and none was.
    pub(crate) fn answer(&mut self, reply: &[u8]) -> Option<()> {
        self.plan
            .read(&mut self.calls, reply, |call, answer| call.answer(answer.map_err(StoreError::bad_state)))
    }

    pub(crate) fn fail(&mut self, error: &StoreError) {
        self.calls.iter_mut().for_each(|call| call.answer(Err(error.clone())));
    }

    fn takes(&self, call: &Call, sharding: Sharding) -> bool {
        let first = &self.calls[0];
        first.affinity == call.affinity
            && sharding.have_one_shard(&first.request, &call.request)
            && (call.affinity == BatchAffinity::Slot || call.has_keys_of(first))
    }
}
