//! The calls that one primary has to answer, and the connection that they take.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use redis::Value;
use throttlex_core::StoreError;

use crate::batch::{Batch, FULL};
use crate::call::Call;
use crate::error::Error;
use crate::flight::{Flight, Refusal, Refused};
use crate::link::{Link, Reply};
use crate::server::Server;
use crate::sharding::Sharding;
use crate::survey::Survey;

/// A server gets more round trips at once for each time this fits into its quickest, up to [`FARTHEST`].
const NEAR: Duration = Duration::from_micros(200);
const FARTHEST: u32 = 32;
/// So few calls are not worth two round trips.
const FEW: usize = 32;
/// A silent connection is kept this long. If the server was only slow, calls then stay in order.
const DEAD_AFTER: Duration = Duration::from_secs(1);

/// Times are the stopwatch's.
#[derive(Default)]
pub(crate) struct Node {
    pub(crate) server: Option<Server>,
    pub(crate) queue: VecDeque<Call>,
    /// Set when something has gone wrong that a change of primary would explain.
    pub(crate) troubled: bool,
    link: Link,
    flights: VecDeque<Flight>,
    /// Round trips whose callers have yet to be given their replies.
    returned: Vec<(Flight, Vec<Value>)>,
    /// Nothing more is sent until these have been taken, so that they keep their place.
    refused: Vec<Refused>,
    /// When the server last replied.
    heard: Duration,
    /// Whether a call in flight has timed out since then. What was sent now would only be charged late.
    stalled: bool,
    knows_script: bool,
    /// The quickest round trip on this connection.
    quickest: Option<Duration>,
}

impl Node {
    /// Starts to connect when it is first polled.
    pub(crate) fn new(server: Server, survey: &Arc<Survey>, now: Duration) -> Self {
        let mut link = Link::default();
        link.prepare(&server, survey);
        Self { server: Some(server), link, heard: now, ..Self::default() }
    }

    /// Hands out the replies that have come, and sends what it can.
    ///
    /// Calls that are waiting go out first, so that the server works on them while the replies are handed out. That
    /// also keeps two round trips apart: a server that reads them together answers them together, and then stands idle.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        now: Duration,
        survey: &Arc<Survey>,
        margin: Option<u64>,
    ) {
        self.hand_out();
        self.receive(cx, now);
        if self.poll_link(cx, now, survey) && self.queue.len() >= self.calls_for_a_flight() {
            self.send(cx, now, survey.sharding(), margin);
            // The connection's task writes it before the next poll.
            if !self.returned.is_empty() || self.queue.len() >= self.calls_for_a_flight() {
                cx.waker().wake_by_ref();
            }
        } else {
            self.hand_out();
        }
    }

    /// What the server has refused, once everything sent after it has been answered too.
    pub(crate) fn take_refused(&mut self) -> Vec<Refused> {
        if !self.flights.is_empty() {
            return Vec::new();
        }
        let refused = mem::take(&mut self.refused);
        for Refused { why, .. } in &refused {
            match why {
                Refusal::NoScript => self.knows_script = false,
                Refusal::Outdated | Refusal::Closed => self.disconnect(),
                _ => {}
            }
        }
        refused
    }

    /// Fails the calls for whose timeout the server has been silent. None has one below `shortest`.
    pub(crate) fn expire(&mut self, now: Duration, shortest: Duration) {
        let heard = self.heard;
        if now - heard < shortest.min(DEAD_AFTER) {
            return;
        }
        let expire = |call: &mut Call, error: &StoreError| {
            let is_due = !call.is_answered() && now - heard.max(call.arrived) >= call.timeout;
            if is_due {
                call.answer(Err(error.clone()));
            }
            is_due
        };
        for call in
            self.flights.iter_mut().flat_map(|flight| &mut flight.batches).flat_map(|batch| &mut batch.calls)
        {
            self.stalled |= expire(call, &StoreError::Timeout);
        }
        let unsent = StoreError::Timeout.unapplied();
        for call in self.refused.iter_mut().flat_map(|refused| &mut refused.calls).chain(&mut self.queue) {
            self.troubled |= expire(call, &unsent);
        }
        self.queue.retain(Call::is_wanted);
        self.troubled |= self.stalled;

        let is_dead = self.flights.front().is_some_and(|first| now - heard.max(first.left) >= DEAD_AFTER);
        if is_dead && self.in_flight().all(Call::is_answered) {
            self.disconnect();
        }
    }

    /// Fails the calls that have not been sent.
    pub(crate) fn fail_queue(&mut self, error: Error) {
        let error = error.of_unapplied_call();
        self.queue.drain(..).for_each(|mut call| call.answer(Err(error.clone())));
    }

    /// How many more calls it takes before it has something to do.
    pub(crate) fn calls_needed(&self) -> usize {
        self.calls_for_a_flight().saturating_sub(self.queue.len()).max(1)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.flights.is_empty()
            && self.returned.is_empty()
            && self.refused.is_empty()
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &Call> {
        let returned =
            self.returned.iter().flat_map(|(flight, _)| &flight.batches).flat_map(|batch| &batch.calls);
        self.in_flight()
            .chain(returned)
            .chain(self.refused.iter().flat_map(|refused| &refused.calls))
            .chain(&self.queue)
    }

    fn in_flight(&self) -> impl Iterator<Item = &Call> {
        self.flights.iter().flat_map(|flight| &flight.batches).flat_map(|batch| &batch.calls)
    }

    fn receive(&mut self, cx: &mut Context<'_>, now: Duration) {
        while let Some(Poll::Ready(replies)) = self.flights.front_mut().map(|first| first.poll(cx)) {
            let (Some(mut flight), Some(server)) = (self.flights.pop_front(), &self.server) else { return };
            match replies {
                Ok(replies) => {
                    (self.heard, self.stalled) = (now, false);
                    self.link.mark_used();
                    self.quickest = Some(self.quickest.unwrap_or(Duration::MAX).min(now - flight.left));
                    let has_error = replies.iter().any(|reply| matches!(reply, Value::ServerError(_)));
                    self.returned.push((flight, replies));
                    // A call that was refused must not be overtaken.
                    if has_error {
                        self.hand_out();
                    }
                }
                Err(error) => {
                    // Any of these may have been applied, so none is sent again.
                    let error = StoreError::failed(server.error(format!("the connection was lost: {error}")));
                    let flights = self.flights.iter_mut().chain([&mut flight]);
                    flights.flat_map(|flight| &mut flight.batches).for_each(|batch| batch.fail(&error));
                    self.disconnect();
                }
            }
        }
    }

    fn hand_out(&mut self) {
        let Some(server) = &self.server else { return };
        for (flight, replies) in self.returned.drain(..) {
            self.troubled |= flight.land(replies, server, &mut self.refused);
        }
    }

    /// Connects if there is a reason to, and says whether there is a connection.
    fn poll_link(&mut self, cx: &mut Context<'_>, now: Duration, survey: &Arc<Survey>) -> bool {
        while let Some(server) = &self.server {
            if self.flights.is_empty() && !self.queue.is_empty() {
                self.link.prepare(server, survey);
            }
            match self.link.poll(cx, server, survey) {
                None => break,
                Some(Reply::Connected) => (self.heard, self.knows_script, self.quickest) = (now, false, None),
                Some(Reply::Answered) => self.heard = now,
                Some(Reply::Failed(error)) => {
                    self.troubled = true;
                    // After silence, the calls that are waiting fail by their own timeouts.
                    if !matches!(error, Error::Silent { .. }) {
                        self.fail_queue(error);
                    }
                }
            }
        }
        self.link.ready().is_some()
    }

    fn disconnect(&mut self) {
        self.server.iter().for_each(Server::distrust);
        self.flights.clear();
        self.link.close();
        (self.stalled, self.troubled) = (false, true);
    }

    /// How many calls must be waiting for another round trip to start.
    ///
    /// A near server gets two of a like size: it works on one while the other's callers are answered and
    /// come back. Given more, it would read and answer them together, and then stand idle. A far one gets
    /// enough that calls seldom wait for an earlier reply.
    fn calls_for_a_flight(&self) -> usize {
        let distance = self.quickest.unwrap_or_default().min(NEAR * FARTHEST).div_duration_f32(NEAR) as usize;
        match self.flights.back() {
            _ if self.stalled || !self.refused.is_empty() || self.flights.len() >= 2 * (distance + 1) => {
                usize::MAX
            }
            Some(last) if self.flights.len() > distance => last.calls().clamp(1, FULL / 2),
            _ => 1,
        }
    }

    fn send(&mut self, cx: &mut Context<'_>, now: Duration, sharding: Sharding, margin: Option<u64>) {
        let (Some(connection), Some(server)) = (self.link.ready(), &self.server) else { return };
        // With everybody in one round trip, the callers and the server would take turns instead of both working.
        let most = if self.flights.is_empty() { self.queue.len().div_ceil(2).max(FEW) } else { usize::MAX };
        let batches = Batch::gather(&mut self.queue, most, sharding);
        if batches.is_empty() {
            return;
        }
        let knows_script = mem::replace(&mut self.knows_script, true);
        let mut flight = Flight::new(batches, connection.socket.redis.clone(), knows_script, margin, now);
        if flight.poll(cx).is_pending() {
            return self.flights.push_back(flight);
        }
        // The connection's task runs on this thread, so it cannot have written anything yet.
        let calls = flight.batches.into_iter().flat_map(|batch| batch.calls).collect();
        self.refused.push(Refused {
            calls,
            why: Refusal::Closed,
            error: server.error("it closes connections"),
        });
    }
}
