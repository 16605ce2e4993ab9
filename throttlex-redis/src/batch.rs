//! Calls that share one call of the script.

use std::collections::VecDeque;

use ahash::AHashMap;
use redis::Cmd;
use smallvec::SmallVec;
use throttlex_core::StoreError;

use crate::call::{Call, Company};
use crate::request::Answer;
use crate::script;

/// The weight at which a round trip takes no more calls, so that Redis is never blocked for long. The
/// script numbers its arguments with one byte.
pub(crate) const FULL: usize = 128;
/// The longest run. The script counts one in a byte, whose last value is [`BAD_STATE`].
const LONGEST_RUN: u8 = 250;
/// Repeats weigh nothing, and this bounds them.
const MOST_CALLS: usize = 2_048;
const BAD_STATE: u8 = 255;

/// Calls in one slot, in order.
pub(crate) struct Batch {
    pub(crate) calls: Vec<Call>,
    /// For each call, its run and its place in it.
    places: Vec<(usize, u8)>,
    runs: Vec<Run>,
}

/// Calls that are the same, with no other call on their keys between them.
struct Run {
    first_call: usize,
    length: u8,
    /// Where its length is in the script's list of runs.
    written_at: usize,
}

impl Batch {
    /// Takes one round trip's calls from the front of `queue`, and discards those that nobody wants.
    pub(crate) fn gather(queue: &mut VecDeque<Call>) -> Vec<Self> {
        let (mut batches, mut weight, mut count) = (Vec::<Self>::new(), 0, 0);
        while weight < FULL && count < MOST_CALLS {
            let Some(call) = queue.pop_front() else { break };
            if !call.is_wanted() {
                continue;
            }
            count += 1;
            let latest = batches.iter_mut().rfind(|batch| batch.calls[0].request.slot == call.request.slot);
            if let Some(Self { calls, .. }) = latest.filter(|batch| batch.takes(&call)) {
                let repeats = calls.last().is_some_and(|last| call.request.repeats(&last.request));
                weight += if repeats { 0 } else { call.request.weight };
                calls.push(call);
            } else {
                weight += call.request.weight;
                let mut calls =
                    Vec::with_capacity(if batches.is_empty() { FULL.min(queue.len() + 1) } else { 1 });
                calls.push(call);
                batches.push(Self { calls, places: Vec::new(), runs: Vec::new() });
            }
        }
        batches
    }

    /// Whether the node must be sent `ASKING` first.
    pub(crate) fn is_asking(&self) -> bool {
        self.calls[0].company == Company::Asking
    }

    /// The call of the script, by its digest if the server `knows` it. `margin` is its first argument.
    pub(crate) fn command(&mut self, knows: bool, margin: &str) -> Cmd {
        let count = self.calls.len();
        let (mut keys, mut arguments) = (Numbered::with_capacity(count), Numbered::with_capacity(1));
        let (mut written, mut latest_runs) = (Vec::with_capacity(4 * count), Vec::with_capacity(count));
        self.places.reserve(count);
        self.runs.reserve(count);
        for (index, Call { request, .. }) in self.calls.iter().enumerate() {
            let own: SmallVec<[usize; 4]> = request.keys().map(|key| keys.number(key)).collect();
            latest_runs.resize(keys.items.len(), usize::MAX);
            let latest = latest_runs[own[0]];
            if let Some(run) = self.runs.get_mut(latest)
                && run.length < LONGEST_RUN
                && request.repeats(&self.calls[run.first_call].request)
                && own.iter().all(|key| latest_runs[*key] == latest)
            {
                self.places.push((latest, run.length));
                run.length += 1;
                written[run.written_at] = run.length;
                continue;
            }
            self.places.push((self.runs.len(), 0));
            written.extend([arguments.number(request.argument()) as u8 + 3, 1]);
            let run = Run { first_call: index, length: 1, written_at: written.len() - 1 };
            for key in own {
                written.extend((key as u16 + 1).to_le_bytes());
                latest_runs[key] = self.runs.len();
            }
            self.runs.push(run);
        }

        let (keys, arguments) = (keys.items, arguments.items);
        let size: usize = keys.iter().chain(&arguments).map(|item| item.len()).sum();
        let mut command = Cmd::with_capacity(keys.len() + arguments.len() + 5, size + written.len() + 64);
        match knows {
            true => command.arg("EVALSHA").arg(script::DIGEST.as_str()),
            false => command.arg("EVAL").arg(script::SOURCE),
        };
        command.arg(keys.len()).arg(keys).arg(margin).arg(written).arg(arguments);
        command
    }

    /// Answers every call from the script's reply. `None` means that it is too short, and none was.
    pub(crate) fn answer(&mut self, mut reply: &[u8]) -> Option<()> {
        let mut answers = Vec::with_capacity(self.runs.len());
        for run in &self.runs {
            let admitted = *reply.split_off_first()?;
            let numbers = if admitted == BAD_STATE { 0 } else { self.calls[run.first_call].request.numbers };
            answers.push((admitted, reply.split_off(..8 * numbers)?.as_chunks::<8>().0));
        }
        for (call, &(run, place)) in self.calls.iter_mut().zip(&self.places) {
            call.answer(match answers[run] {
                (BAD_STATE, _) => {
                    Err(StoreError::bad_state("its Redis key holds something that is not a record"))
                }
                (admitted, numbers) => Ok(Answer {
                    numbers: numbers.iter().map(|bytes| f64::from_le_bytes(*bytes)).collect(),
                    admitted_after: admitted.checked_sub(place + 1).map(u64::from),
                }),
            });
        }
        Some(())
    }

    pub(crate) fn fail(&mut self, error: &StoreError) {
        self.calls.iter_mut().for_each(|call| call.answer(Err(error.clone())));
    }

    fn takes(&self, call: &Call) -> bool {
        let first = &self.calls[0];
        first.company == call.company && (call.company == Company::Slot || call.has_keys_of(first))
    }
}

/// Distinct byte strings, numbered from 0 in the order in which they came.
struct Numbered<'a> {
    items: Vec<&'a [u8]>,
    numbers: AHashMap<&'a [u8], usize>,
}

impl<'a> Numbered<'a> {
    fn with_capacity(capacity: usize) -> Self {
        Self { items: Vec::with_capacity(capacity), numbers: AHashMap::with_capacity(capacity) }
    }

    fn number(&mut self, item: &'a [u8]) -> usize {
        if self.items.last() == Some(&item) {
            return self.items.len() - 1;
        }
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}
