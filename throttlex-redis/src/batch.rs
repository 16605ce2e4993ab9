//! Calls that share one call of the script.

use std::collections::VecDeque;
use std::mem;

use ahash::AHashMap;
use redis::{Cmd, RedisWrite};
use smallvec::SmallVec;
use throttlex_core::StoreError;

use crate::call::{Call, Company};
use crate::request::Answer;
use crate::script;

/// The weight at which a round trip takes no more calls, so that Redis is never blocked for long. The
/// script numbers its arguments with one byte.
pub(crate) const FULL: usize = 240;
/// The longest run. The script counts one in a byte, whose last value is [`BAD_STATE`].
const LONGEST_RUN: u8 = 250;
/// Repeats weigh nothing, and this bounds them.
const MOST_CALLS: usize = 2_048;
const BAD_STATE: u8 = 255;
/// The first of the script's arguments that is a request.
const FIRST_REQUEST: u8 = 4;

/// Calls in one slot, in order.
pub(crate) struct Batch {
    pub(crate) calls: Vec<Call>,
    places: Vec<Place>,
    runs: Vec<Run>,
}

/// A call's run, and how many calls are before it there.
type Place = (usize, u8);

/// Calls that are the same, with no other call on their keys between them.
struct Run {
    first_call: usize,
    length: u8,
    /// The keys' numbers, from 0.
    keys: SmallVec<[u16; 8]>,
    /// Whether it is in the list of `singles.lua`.
    is_single: bool,
}

impl Batch {
    /// Takes one round trip's calls from the front of `queue`, at most `most`, and discards those that
    /// nobody wants.
    pub(crate) fn gather(queue: &mut VecDeque<Call>, most: usize) -> Vec<Self> {
        let (mut batches, mut weight, mut count) = (Vec::<Self>::new(), 0, 0);
        while weight < FULL && count < most.min(MOST_CALLS) {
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
        let keys;
        (keys, self.runs, self.places) = find_runs(&self.calls);
        let (mut arguments, mut singles, mut others) = (Numbered::default(), Vec::new(), Vec::new());
        for run in &self.runs {
            let argument =
                arguments.number(self.calls[run.first_call].request.argument()) as u8 + FIRST_REQUEST;
            let key = (run.keys[0] + 1) as u8;
            match &mut singles[..] {
                _ if !run.is_single => {
                    others.extend([argument, run.length]);
                    others.extend(run.keys.iter().flat_map(|key| (key + 1).to_le_bytes()));
                }
                [.., same, _, last] if *same == argument && *last + 1 == key => *last = key,
                _ => singles.extend([argument, key, key]),
            }
        }

        let items = [&keys[..], &[margin.as_bytes(), &singles, &others], &arguments.items];
        let size: usize = items.iter().copied().flatten().map(|item| item.len()).sum();
        let mut command = Cmd::with_capacity(keys.len() + arguments.items.len() + 6, size + 64);
        match knows {
            true => command.arg("EVALSHA").arg(script::DIGEST.as_str()),
            false => command.arg("EVAL").arg(script::SOURCE),
        };
        command.arg(keys.len());
        items.into_iter().flatten().for_each(|item| command.write_arg(item));
        command
    }

    /// Answers every call from the script's reply. `None` means that it is too short, and none was.
    pub(crate) fn answer(&mut self, mut reply: &[u8]) -> Option<()> {
        let mut answers = vec![(0, &[][..]); self.runs.len()];
        let (singles, mut others): (Vec<_>, Vec<_>) =
            (0..self.runs.len()).partition(|run| self.runs[*run].is_single);
        for run in singles {
            let numbers = reply.split_off(..3 * 8)?.as_chunks::<8>().0;
            let wait = f64::from_le_bytes(numbers[0]);
            answers[run] = (u8::from(wait == 0.0), numbers);
            others.extend((wait < 0.0).then_some(run));
        }
        for run in others {
            let (admitted, request) =
                (*reply.split_off_first()?, &self.calls[self.runs[run].first_call].request);
            let numbers = if admitted == BAD_STATE { 0 } else { request.numbers };
            answers[run] = (admitted, reply.split_off(..8 * numbers)?.as_chunks::<8>().0);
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

/// The calls' distinct keys, their runs, and each call's run and place in it.
fn find_runs(calls: &[Call]) -> (Vec<&[u8]>, Vec<Run>, Vec<Place>) {
    let (mut keys, mut runs) = (Numbered::with_capacity(calls.len()), Vec::<Run>::with_capacity(calls.len()));
    let (mut latest_runs, mut places) = (Vec::with_capacity(calls.len()), Vec::with_capacity(calls.len()));
    for (index, Call { request, .. }) in calls.iter().enumerate() {
        let own: SmallVec<_> = request.keys().map(|key| keys.number(key) as u16).collect();
        latest_runs.resize(keys.items.len(), usize::MAX);
        let latest = latest_runs[usize::from(own[0])];
        if let Some(run) = runs.get_mut(latest)
            && run.length < LONGEST_RUN
            && request.repeats(&calls[run.first_call].request)
            && own.iter().all(|key| latest_runs[usize::from(*key)] == latest)
        {
            places.push((latest, run.length));
            (run.length, run.is_single) = (run.length + 1, false);
            continue;
        }
        let next = runs.len();
        for key in &own {
            if let Some(earlier) = runs.get_mut(mem::replace(&mut latest_runs[usize::from(*key)], next)) {
                earlier.is_single = false;
            }
        }
        places.push((next, 0));
        // The list of singles numbers keys with one byte.
        let is_single = request.is_single && latest == usize::MAX && own[0] < u8::MAX.into();
        runs.push(Run { first_call: index, length: 1, keys: own, is_single });
    }
    (keys.items, runs, places)
}

/// Distinct byte strings, numbered from 0 in the order in which they came.
#[derive(Default)]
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
