//! How the calls of a batch are arranged for the script: equal checks in one row, and like rows in one group.

use ahash::AHashMap;
use redis::{Cmd, RedisWrite};
use smallvec::SmallVec;
use throttlex_core::Micros;

use crate::answer::ScriptResult;
use crate::call::Call;
use crate::request::{DETAILED, Request, double};
use crate::windows::Refusal;

/// The script counts a row's calls and a group's rows in a byte.
const MOST: u8 = u8::MAX;
/// The size of what comes before the descriptions in the script's argument. `lua/start.lua` gives the layout.
const HEADER_SIZE: usize = 21;
/// A row that has failed is answered by this less Redis's time.
const REFUSED: f64 = -1_000.0;

/// Where the answer to each call of a batch is in the script's reply.
#[derive(Default)]
pub(crate) struct Plan {
    /// Each call's row, and how many calls are before it there.
    places: SmallVec<[(u32, u8); 2]>,
    rows: SmallVec<[Row; 1]>,
    /// The rows in the order in which the script answers them.
    order: SmallVec<[u32; 4]>,
}

/// Calls that are the same, with no other call on their keys between them.
#[derive(Clone, Copy)]
struct Row {
    first_call: u32,
    calls: u8,
    /// Whether no earlier row has any of its keys, so that it can go ahead of them all.
    is_independent: bool,
    /// Where its description is in the script's argument, from 1.
    description: u32,
}

impl Plan {
    /// Arranges `calls`, and adds the script's keys and argument to `command`. `margin` is the milliseconds to add
    /// to every TTL, if the clock is not Redis's.
    pub(crate) fn write(calls: &[Call], margin: Option<u64>, command: &mut Cmd) -> Self {
        let mut plan = Self::default();
        plan.find_rows(calls);
        let mut text = SmallVec::<[u8; 256]>::from_elem(0, HEADER_SIZE);
        plan.write_descriptions(calls, &mut text);
        let Self { rows, order, .. } = &mut plan;
        // Independent rows go first, like beside like. The others follow in their own order.
        order.extend(0..rows.len() as u32);
        order.sort_by_key(|row| match rows[*row as usize] {
            Row { is_independent: true, description, calls, .. } => (description, calls),
            _ => (u32::MAX, 0),
        });
        let row = |number: &u32| (rows[*number as usize], rows[*number as usize].request(calls));

        let (mut keys, mut read_ahead) = (0, 0);
        for (row, request) in order.iter().map(row) {
            keys += request.keys().len();
            read_ahead = if row.is_independent { keys } else { read_ahead };
        }
        command.arg(keys);
        order.iter().flat_map(|number| row(number).1.keys()).for_each(|key| command.write_arg(key));

        let groups_at = text.len() as u32 + 1;
        text[..5].copy_from_slice(&(1_u64 << 32).to_le_bytes()[..5]);
        text[5..13].copy_from_slice(&margin.map_or((-1.0_f64).to_le_bytes(), double));
        text[13..17].copy_from_slice(&(read_ahead as u32).to_le_bytes());
        text[17..HEADER_SIZE].copy_from_slice(&groups_at.to_le_bytes());
        let likeness = |(row, request): (Row, &Request)| (row.description, row.calls, request.time);
        let likes = order.chunk_by(|one, other| likeness(row(one)) == likeness(row(other)));
        for group in likes.flat_map(|likes| likes.chunks(MOST.into())) {
            let (first, request) = row(&group[0]);
            text.extend_from_slice(&first.description.to_le_bytes());
            text.extend_from_slice(&[group.len() as u8, first.calls, first.width(request)]);
            text.extend_from_slice(&double(request.time));
            for ticket in group.iter().map_while(|number| row(number).1.ticket) {
                text.extend_from_slice(&double(ticket.0));
            }
        }
        command.write_arg(&text);
        plan
    }

    /// Gives `each` the answer to every call in turn, or its refusal. Returns `None`,
    /// and gives none, if the reply is not the script's.
    pub(crate) fn read(
        &self,
        calls: &mut [Call],
        reply: &[u8],
        mut each: impl FnMut(&mut Call, Result<ScriptResult, Refusal>),
    ) -> Option<()> {
        let mut reply = reply.as_chunks::<8>().0;
        let mut replies = SmallVec::<[_; 1]>::from_elem(RowReply::Refused(0), self.rows.len());
        for &number in &self.order {
            replies[number as usize] = self.rows[number as usize].read(calls, &mut reply)?;
        }
        for (call, &(row, calls_before)) in calls.iter_mut().zip(&self.places) {
            let answer = match replies[row as usize] {
                RowReply::Refused(redis_time) => Err(Refusal { redis_time }),
                RowReply::Answered { admitted, numbers } => Ok(ScriptResult {
                    numbers: numbers.iter().copied().map(f64::from_le_bytes).collect(),
                    width: self.rows[row as usize].width(&call.request),
                    has_waits: admitted < self.rows[row as usize].calls,
                    admitted_after: admitted.checked_sub(calls_before + 1),
                    _buffer: call.request.take_buffer(),
                }),
            };
            each(call, answer);
        }
        Some(())
    }

    fn find_rows(&mut self, calls: &[Call]) {
        // The latest row of each key.
        let mut latest = (calls.len() > 1).then(|| AHashMap::<&[u8], usize>::with_capacity(calls.len()));
        self.places.reserve(calls.len());
        for (index, Call { request, .. }) in calls.iter().enumerate() {
            // On a busy key most calls repeat the one before, and need no lookup.
            if let Some(&(number, before)) = self.places.last()
                && before + 1 < MOST
                && request.repeats(&calls[index - 1].request)
            {
                self.places.push((number, before + 1));
                self.rows[number as usize].calls += 1;
                continue;
            }
            let (next, mut is_independent) = (self.rows.len(), true);
            // The row that was the latest on all of this call's keys, if one was.
            let mut common = None;
            for (part, key) in request.keys().enumerate() {
                let earlier = latest.as_mut().and_then(|latest| latest.insert(key, next));
                common = if part == 0 || earlier == common { earlier } else { None };
                is_independent &= earlier.is_none();
            }
            match (common.map(|row| (row, &mut self.rows[row])), &mut latest) {
                (Some((number, row)), Some(latest))
                    if row.calls < MOST && request.repeats(row.request(calls)) =>
                {
                    latest.extend(request.keys().map(|key| (key, number)));
                    self.places.push((number as u32, row.calls));
                    row.calls += 1;
                }
                _ => {
                    self.places.push((next as u32, 0));
                    self.rows.push(Row {
                        first_call: index as u32,
                        calls: 1,
                        is_independent,
                        description: 0,
                    });
                }
            }
        }
    }

    /// Adds each description to `text` once, and tells the rows where theirs are.
    fn write_descriptions(&mut self, calls: &[Call], text: &mut SmallVec<[u8; 256]>) {
        // Most rows have the description of the one before, and need no lookup.
        let (mut last, mut earlier) = ((&[][..], 0), None::<AHashMap<_, _>>);
        for row in &mut self.rows {
            let description = row.request(calls).description();
            if description != last.0 {
                if last.1 > 0 {
                    earlier.get_or_insert_default().insert(last.0, last.1);
                }
                let known = earlier.as_ref().and_then(|earlier| earlier.get(description).copied());
                last = (description, known.unwrap_or(text.len() as u32 + 1));
                if known.is_none() {
                    text.extend_from_slice(description);
                }
            }
            row.description = last.1;
        }
    }
}

/// What the reply says of one row.
#[derive(Clone, Copy)]
enum RowReply<'a> {
    Answered {
        admitted: u8,
        numbers: &'a [[u8; 8]],
    },
    /// With Redis's time.
    Refused(Micros),
}

impl Row {
    fn request<'a>(&self, calls: &'a [Call]) -> &'a Request {
        &calls[self.first_call as usize].request
    }

    /// How many numbers answer each limit. `request` is one of the row's.
    fn width(&self, request: &Request) -> u8 {
        if self.calls > 1 { DETAILED } else { request.numbers }
    }

    /// Takes the row's part off the front of `reply`.
    fn read<'a>(&self, calls: &[Call], reply: &mut &'a [[u8; 8]]) -> Option<RowReply<'a>> {
        let (request, first) = (self.request(calls), f64::from_le_bytes(*reply.first()?));
        let standings = request.limits * usize::from(self.width(request));
        if first >= 0.0 {
            return Some(RowReply::Answered {
                admitted: self.calls,
                numbers: reply.split_off(..standings.max(1))?,
            });
        }
        reply.split_off_first();
        if first <= REFUSED {
            return Some(RowReply::Refused((REFUSED - first) as Micros));
        }
        let numbers = reply.split_off(..standings + request.limits + request.keys().len())?;
        Some(RowReply::Answered { admitted: (-1.0 - first) as u8, numbers })
    }
}
