//! The calls that wait on one key, and the task that takes them to the back end together.
//!
//! The task belongs to no caller, so a caller that is dropped holds up no other.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::backend::{BackendError, store_error};
use super::format;
use super::store::CasStore;
use crate::amendment::Action;
use crate::clock::{Clock, SystemClock};
use crate::key_bytes::KeyBytes;
use crate::record::Record;
use crate::request::{Few, Mode, Part, Receipt, Scope, Ticket, Verdict};
use crate::silence::Silence;
use crate::store::StoreError;
use crate::time::{CENTURY, Micros};

/// The most calls in one round trip, so that one key does not hold its executor for long.
const MAX_BATCH: usize = 4_096;

type Id = (Scope, KeyBytes);
type CasResult = Result<CasReply, StoreError>;

pub(super) struct CasCall {
    pub(super) operation: Operation,
    pub(super) timeout: Micros,
    pub(super) reply: oneshot::Sender<CasResult>,
}

pub(super) enum Operation {
    Decide(Mode, Part),
    Amend(Action),
}

#[derive(Default)]
pub(super) struct CasReply {
    pub(super) verdict: Verdict,
    pub(super) receipts: Few<Receipt>,
}

/// A key has an entry for as long as it has a [`KeyWorker`].
#[derive(Default)]
pub(super) struct KeyQueues {
    queues: Mutex<HashMap<Id, VecDeque<QueuedCall>>>,
    /// Each unanswered call holds a clone, which counts them however they end.
    unanswered: Arc<()>,
}

pub(super) struct KeyWorker {
    store: CasStore,
    /// `None` once the worker has closed.
    id: Option<Id>,
    calls: Vec<QueuedCall>,
}

struct QueuedCall {
    call: CasCall,
    lost_swaps: u32,
    _unanswered: Arc<()>,
}

impl KeyQueues {
    /// Queues a call. If its key had no worker, returns one to run.
    pub(super) fn join(
        &self,
        store: &CasStore,
        id: Id,
        call: CasCall,
        limit: usize,
    ) -> Result<Option<KeyWorker>, StoreError> {
        let mut queues = self.queues.lock();
        if Arc::strong_count(&self.unanswered) > limit {
            return Err(StoreError::QueueFull);
        }
        let entry = queues.entry(id);
        let is_new = matches!(entry, Entry::Vacant(_));
        entry.or_default().push_back(QueuedCall {
            call,
            lost_swaps: 0,
            _unanswered: self.unanswered.clone(),
        });
        Ok(is_new.then(|| KeyWorker { store: store.clone(), id: Some(id), calls: Vec::new() }))
    }
}

impl KeyWorker {
    pub(super) async fn run(mut self) {
        let Some(key) = self.id.map(|(scope, key)| format::key(&scope, &key)) else { return };
        while self.take_batch() {
            let began = SystemClock.now();
            match self.round_trip(&key).await {
                Ok(Some(answers)) => {
                    self.calls.drain(..).zip(answers).for_each(|(call, answer)| call.answer(answer))
                }
                Ok(None) => self.back_off(SystemClock.now().saturating_sub(began)).await,
                Err(error) => self.calls.drain(..).for_each(|call| call.answer(Err(error.clone()))),
            }
        }
    }

    /// Takes on the calls that are waiting, or closes the worker if there are none. Later calls wait for the
    /// next round trip, as a load from before they were made could be stale.
    fn take_batch(&mut self) -> bool {
        let mut queues = self.store.key_queues.queues.lock();
        let Some(Entry::Occupied(mut queue)) = self.id.map(|id| queues.entry(id)) else { return false };
        self.calls.retain(QueuedCall::is_wanted);
        while self.calls.len() < MAX_BATCH
            && let Some(call) = queue.get_mut().pop_front()
        {
            self.calls.extend(Some(call).filter(QueuedCall::is_wanted));
        }
        if self.calls.is_empty() {
            queue.remove();
            self.id = None;
        }
        self.id.is_some()
    }

    /// An answer for each call, or `None` if they have to be decided again.
    async fn round_trip(&mut self, key: &str) -> Result<Option<Vec<CasResult>>, StoreError> {
        let old = self.call_backend(self.store.backend.load(key), StoreError::QueueFull).await?;
        // A back end that answers at once would otherwise never let other tasks run.
        futures_lite::future::yield_now().await;
        self.calls.retain(QueuedCall::is_wanted);
        let now = self.store.clock.now();
        let mut state = old.as_deref().map_or_else(|| Ok(Record::default()), format::read);
        let answers = self.calls.iter().map(|queued| queued.call.operation.apply(&mut state, now)).collect();
        let Some(record) = state.ok().filter(|record| old.is_some() || !record.is_spent(now)) else {
            return Ok(Some(answers));
        };
        let new = format::write(&record, Ticket::random().0);
        if old.as_ref().is_some_and(|old| format::same_state(old, &new)) {
            return Ok(Some(answers));
        }
        let ttl =
            Duration::from_micros(record.ttl(now).saturating_add(self.store.ttl_margin).min(2 * CENTURY));
        if !self
            .call_backend(self.store.backend.swap(key, old.as_deref(), &new, ttl), StoreError::Timeout)
            .await?
        {
            return Ok(None);
        }
        // An insert compares with "no value", which has no stamp. If the swap took longer than the TTL margin,
        // another process's value may have been written and have expired meanwhile, unseen. Our own charge has
        // expired by then too, so it is safe to decide again.
        let took = self.store.clock.now().saturating_sub(now);
        if old.is_none() && took > self.store.ttl_margin && record.is_spent(now + took) {
            self.store.ttl_margin = 2 * took;
            return Ok(None);
        }
        Ok(Some(answers))
    }

    /// Waits for the back end. If it answers others but not this call, that ends as `stuck`.
    async fn call_backend<T>(
        &self,
        call: impl Future<Output = Result<T, BackendError>>,
        stuck: StoreError,
    ) -> Result<T, StoreError> {
        let timeout = self.timeouts().max().unwrap_or(0);
        let reply = self.store.silence.time(&SystemClock, timeout, Silence::BACKLOG, call).await;
        let reply =
            reply.map_err(|error| if matches!(error, StoreError::Backlog) { stuck } else { error })?;
        self.store.silence.end(SystemClock.now());
        reply.map_err(store_error)
    }

    /// Without a random pause, a process that is a little behind another would lose to it every time.
    async fn back_off(&mut self, round_trip: Micros) {
        let attempts = self.store.attempts;
        let exhausted = |queued: &mut QueuedCall| {
            queued.lost_swaps += 1;
            queued.lost_swaps
                >= attempts.saturating_mul(if matches!(queued.call.operation, Operation::Amend(_)) {
                    8
                } else {
                    1
                })
        };
        self.calls.extract_if(.., exhausted).for_each(|call| call.answer(Err(StoreError::QueueFull)));
        // The pause counts toward the timeout, so it stays well within the shortest.
        let longest = round_trip.min(self.timeouts().min().unwrap_or(0) / 8);
        SystemClock.sleep_until(SystemClock.now() + fastrand::u64(..=longest)).await;
    }

    fn timeouts(&self) -> impl Iterator<Item = Micros> {
        self.calls.iter().map(|queued| queued.call.timeout)
    }
}

/// A worker that is dropped early fails its calls, and lets the next call open another.
impl Drop for KeyWorker {
    fn drop(&mut self) {
        let stranded = self.id.and_then(|id| self.store.key_queues.queues.lock().remove(&id));
        drop(stranded);
    }
}

impl Operation {
    fn apply(&self, state: &mut Result<Record, format::FormatError>, now: Micros) -> CasResult {
        if matches!(self, Self::Amend(Action::Reset)) {
            *state = Ok(Record::default());
        }
        let record = state.as_mut().map_err(|error| StoreError::bad_state(*error))?;
        let mut answer = CasReply::default();
        match self {
            Self::Decide(mode, part) => answer.verdict.push(record.decide(part, *mode, now)),
            Self::Amend(action) => answer.receipts = record.amend(action, now),
        }
        Ok(answer)
    }
}

impl QueuedCall {
    fn is_wanted(&self) -> bool {
        matches!(self.call.operation, Operation::Amend(_)) || !self.call.reply.is_canceled()
    }

    fn answer(self, answer: CasResult) {
        // Makes room before the caller is answered, as it may call again at once.
        drop(self._unanswered);
        let _caller_may_be_gone = self.call.reply.send(answer);
    }
}
