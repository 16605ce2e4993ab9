//! The task on the store's thread: routes calls to their nodes, and follows slots and primaries that move.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep_until};

use crate::busy_poll::BusyPoll;
use crate::call::{BatchAffinity, Call};
use crate::directory::{Directory, Share};
use crate::error::Error;
use crate::flight::{Refusal, Refused};
use crate::inbox::Inbox;
use crate::node::Node;
use crate::routes::Routes;
use crate::server::Server;
use crate::stopwatch::Stopwatch;
use crate::survey::Survey;
use crate::target::Layout;

/// The least time between two searches for the primaries.
const SEARCH_PAUSE: Duration = Duration::from_millis(25);
/// How often the sentinels are asked anyway. A primary that they have replaced takes writes until they tell it.
const SENTINEL_POLL: Duration = Duration::from_secs(1);
/// How often a cluster is asked anyway, so that a new replica is known before it is needed.
const CLUSTER_POLL: Duration = Duration::from_secs(5);
/// How often a call is redirected even past its timeout.
const REDIRECTS: u32 = 5;

pub(crate) struct Driver {
    inbox: Arc<Inbox>,
    routes: Arc<Routes>,
    directory: Arc<Directory>,
    survey: Arc<Survey>,
    /// The milliseconds to add to every TTL, if the clock is not Redis's.
    margin: Option<u64>,
    nodes: Vec<Node>,
    arrivals: Vec<Call>,
    /// Calls whose keys lie on both sides of a slot's move. They are tried again at the next tick.
    parked: Vec<Call>,
    stopwatch: Stopwatch,
    busy_poll: BusyPoll,
    search: Option<BoxFuture<'static, Result<Vec<Share>, Error>>>,
    next_search: Instant,
    layout_poll: Option<Interval>,
}

impl Driver {
    /// Must be called on the store's thread.
    pub(crate) fn new(
        inbox: Arc<Inbox>,
        routes: Arc<Routes>,
        directory: Arc<Directory>,
        survey: Arc<Survey>,
        margin: Option<u64>,
    ) -> Self {
        let layout_poll = (*directory.layout() != Layout::Single).then(|| {
            let is_cluster = *directory.layout() == Layout::Cluster;
            let mut poll = interval(if is_cluster { CLUSTER_POLL } else { SENTINEL_POLL });
            poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
            poll
        });
        let mut driver = Self {
            inbox,
            routes,
            directory,
            survey,
            margin,
            nodes: vec![Node::default()],
            arrivals: Vec::new(),
            parked: Vec::new(),
            stopwatch: Stopwatch::new(),
            busy_poll: BusyPoll::default(),
            search: None,
            next_search: Instant::now(),
            layout_poll,
        };
        driver.start_search(false);
        driver
    }

    /// Ready once the inbox is closed and no amendment is left to deliver.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.stopwatch.read();
        let mut arrivals = mem::take(&mut self.arrivals);
        let is_open = self.inbox.take(&mut arrivals);
        let arrived = arrivals.len();
        let has_ticked = self.stopwatch.has_ticked();
        let parked = if has_ticked { mem::take(&mut self.parked) } else { Vec::new() };
        for call in parked.into_iter().chain(arrivals.drain(..)) {
            self.stopwatch.watch(call.timeout);
            self.enqueue(self.routes.node(call.request.slot), call, now);
        }
        // What a burst has allocated is not kept for good.
        arrivals.shrink_to(4_096);
        self.arrivals = arrivals;

        self.poll_search(cx, now);
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            node.poll(cx, now, &self.survey, self.margin);
            if has_ticked {
                node.expire(now, self.stopwatch.shortest());
            }
            let refused = node.take_refused();
            if !refused.is_empty() {
                self.redirect(index, refused, now);
                cx.waker().wake_by_ref();
            }
        }
        let troubled = self.nodes.iter_mut().fold(false, |any, node| any | mem::take(&mut node.troubled));
        let troubled = troubled && *self.directory.layout() != Layout::Single;
        if self.search.is_none() && (troubled || !self.nodes[Routes::UNKNOWN].is_idle()) {
            self.start_search(true);
            cx.waker().wake_by_ref();
        }

        let mut calls = self.nodes.iter().flat_map(Node::calls).chain(&self.parked);
        if !is_open && !calls.any(|call| call.request.amends() && call.is_wanted()) {
            return Poll::Ready(());
        }
        drop(calls);
        let is_idle = self.parked.is_empty() && self.nodes.iter().all(Node::is_idle);
        if is_idle {
            self.stopwatch.rest();
        } else {
            self.stopwatch.keep_ticking(cx);
        }
        let mut wanted =
            self.nodes.iter().filter(|node| node.server.is_some()).map(Node::calls_needed).min().unwrap_or(1);
        if self.busy_poll.should_spin(now, arrived, is_idle, cx) {
            wanted = usize::MAX;
        }
        self.inbox.wait(self.nodes.iter().map(|node| node.queue.len()).sum(), wanted, is_open, cx.waker());
        Poll::Pending
    }

    fn enqueue(&mut self, node: usize, mut call: Call, now: Duration) {
        call.arrived = now;
        self.nodes[node].queue.push_back(call);
    }

    /// Sends what the node `from` has refused where it belongs, ahead of the calls that came later.
    fn redirect(&mut self, from: usize, refused: Vec<Refused>, now: Duration) {
        let later = mem::take(&mut self.nodes[from].queue);
        for Refused { mut calls, why, error } in refused {
            let is_cluster = *self.directory.layout() == Layout::Cluster;
            let mut other = None;
            if let (Refusal::Moved(address) | Refusal::Ask(address), true) = (&why, is_cluster) {
                other = Some(self.node_of(self.directory.server(address.clone()), now));
            }
            if let (Refusal::Moved(_), Some(node)) = (&why, other) {
                self.routes.set(calls[0].request.slot, node);
                self.nodes[from].troubled = true;
            }
            let have_same_keys = calls.iter().all(|call| call.has_keys_of(&calls[0]));
            let error = error.of_unapplied_call();
            for mut call in calls.drain(..) {
                let (count, since) = call.refusals.map_or((1, now), |(count, since)| (count + 1, since));
                call.refusals = Some((count, since));
                let is_hopeless = match why {
                    Refusal::Moved(_) | Refusal::Ask(_) if other.is_none() => true,
                    Refusal::Outdated => count > 2,
                    _ => count > REDIRECTS && now - since >= call.timeout,
                };
                let home = self.routes.node(call.request.slot);
                let (node, affinity) = match (&why, other) {
                    (Refusal::Ask(_), Some(node)) if have_same_keys => (node, BatchAffinity::Asking),
                    (Refusal::Ask(_) | Refusal::TryAgain, _) => (home, BatchAffinity::SameKeys),
                    (Refusal::NoScript | Refusal::Closed, _) if call.affinity == BatchAffinity::Asking => {
                        (from, call.affinity)
                    }
                    _ => (home, BatchAffinity::Slot),
                };
                (call.affinity, call.needs_script) = (affinity, why == Refusal::NoScript && count > 1);
                if is_hopeless {
                    call.answer(Err(error.clone()));
                } else if why == Refusal::TryAgain && have_same_keys {
                    self.parked.push(call);
                } else {
                    self.enqueue(node, call, now);
                }
            }
        }
        later.into_iter().for_each(|call| self.reroute(from, call, now));
    }

    /// Puts a call that was waiting for the node `from` in the queue that it belongs in now.
    fn reroute(&mut self, from: usize, call: Call, now: Duration) {
        let node =
            if call.affinity == BatchAffinity::Asking { from } else { self.routes.node(call.request.slot) };
        let arrived = if node == from { call.arrived } else { now };
        self.enqueue(node, call, arrived);
    }

    /// The node that sends to `server`, which is made if there is none.
    fn node_of(&mut self, server: Server, now: Duration) -> usize {
        let has = |node: &Node| node.server.as_ref().is_some_and(|own| own.address() == server.address());
        self.nodes.iter().position(has).unwrap_or_else(|| {
            let vacant = (1..self.nodes.len()).find(|index| self.nodes[*index].server.is_none());
            let index = vacant.unwrap_or(self.nodes.len());
            self.nodes.resize_with(self.nodes.len().max(index + 1), Node::default);
            self.nodes[index] = Node::new(server, &self.survey, now);
            index
        })
    }

    fn start_search(&mut self, trouble: bool) {
        let (directory, start) = (self.directory.clone(), self.next_search);
        self.search = Some(Box::pin(async move {
            if start > Instant::now() {
                sleep_until(start).await;
            }
            directory.discover(trouble).await
        }));
    }

    fn poll_search(&mut self, cx: &mut Context<'_>, now: Duration) {
        while self.layout_poll.as_mut().is_some_and(|poll| poll.poll_tick(cx).is_ready()) {
            if self.search.is_none() {
                self.start_search(false);
            }
        }
        let Some(Poll::Ready(found)) = self.search.as_mut().map(|search| search.poll_unpin(cx)) else {
            return;
        };
        (self.search, self.next_search) = (None, Instant::now() + SEARCH_PAUSE);
        match found {
            Ok(shares) => self.adopt(shares, now),
            // The calls that are waiting fail by their own timeouts.
            Err(Error::Silent { .. }) => {}
            Err(error) => self.nodes[Routes::UNKNOWN].fail_queue(error),
        }
    }

    /// Routes by `shares` from now on.
    fn adopt(&mut self, shares: Vec<Share>, now: Duration) {
        let informant =
            shares.first().map(|(server, _)| server.error("no node of its cluster serves the key's slot"));
        for (server, slots) in shares {
            let node = self.node_of(server, now);
            slots.for_each(|slot| self.routes.set(slot, node));
        }
        for from in 0..self.nodes.len() {
            mem::take(&mut self.nodes[from].queue).into_iter().for_each(|call| self.reroute(from, call, now));
        }
        informant.into_iter().for_each(|error| self.nodes[Routes::UNKNOWN].fail_queue(error));
        let shards = self.routes.number_shards();
        for (index, node) in self.nodes.iter_mut().enumerate() {
            if !shards.contains_key(&index) && node.is_idle() {
                *node = Node::default();
            }
        }
    }
}

impl Drop for Driver {
    /// After a panic, calls fail instead of waiting for good.
    fn drop(&mut self) {
        self.inbox.close();
        self.inbox.take(&mut Vec::new());
    }
}
