//! [`CasStore`]: puts each call in its key's queue.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::channel::oneshot;
use futures::future::BoxFuture;

use super::backend::{Backend, store_error};
use super::format;
use super::worker::{CasCall, CasReply, KeyQueues, Operation};
use crate::amendment::Amendment;
use crate::clock::{AnyClock, Clock, SystemClock};
use crate::key_bytes::KeyBytes;
use crate::request::{Charges, Few, Receipt, Scope, Verdict};
use crate::silence::Silence;
use crate::store::{Page, Place, Store, StoreError};
use crate::time::{MILLISECOND, Micros, micros};

/// A store on any [`Backend`]. Clones share their back end and their queue.
///
/// One rule's state for one key is one value, so a rule's list of limits is charged atomically, and a
/// limiter charges several rules in turn and undoes them on a denial. It decides by this process's clock.
///
/// Calls on one key are applied in order, and those that wait together share one load and one swap. A
/// denial that changes nothing writes nothing. A swap that loses to another process is tried again after a
/// random pause; a swap that fails is not, since it may have been applied.
///
/// | When | A call gets |
/// |---|---|
/// | It has lost all its [attempts](Self::attempts), or the [queue](Self::queue_limit) is full | [`QueueFull`](StoreError::QueueFull), which denies the request and is no failure |
/// | The back end returns an error | [`Failed`](StoreError::Failed) |
/// | The back end replies to nothing for the limiter's timeout, in real time | [`Timeout`](StoreError::Timeout) |
/// | The key's bytes do not decode | [`BadState`](StoreError::BadState), until they expire or the key is reset |
///
/// A decision that is dropped before its swap is sent charges nothing. An amendment goes ahead once it has
/// been polled. Neither holds up other callers.
#[derive(Clone)]
#[must_use]
pub struct CasStore {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) key_queues: Arc<KeyQueues>,
    pub(super) silence: Arc<Silence>,
    pub(super) clock: AnyClock,
    pub(super) attempts: u32,
    pub(super) ttl_margin: Micros,
    queue_limit: usize,
    spawner: Option<Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>>,
}

impl CasStore {
    /// A store that keeps its state in `backend`.
    pub fn new(backend: impl Backend) -> Self {
        Self {
            backend: Arc::new(backend),
            key_queues: Arc::default(),
            silence: Arc::default(),
            clock: AnyClock::default(),
            attempts: 64,
            ttl_margin: 500 * MILLISECOND,
            queue_limit: 100_000,
            spawner: None,
        }
    }

    /// Decides by `clock`. The default is the system clock.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: AnyClock::new(clock), ..self }
    }

    /// Runs the back end's calls in tasks that `spawn` starts, for a back end that needs its runtime.
    /// Callers can then be on any executor. The default is ThrottleX's own thread.
    ///
    /// If a task is dropped or panics, as when its runtime shuts down, its callers get an error.
    pub fn spawner(self, spawn: impl Fn(BoxFuture<'static, ()>) + Send + Sync + 'static) -> Self {
        Self { spawner: Some(Arc::new(spawn)), ..self }
    }

    /// Sets how many swaps a decision may lose before it is denied, at least 1. The default is 64. An
    /// amendment gets eight times as many, since it has no safe way to fail.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: attempts.max(1), ..self }
    }

    /// Sets how many decisions may be unanswered at once. The default is 100,000. Amendments have as much
    /// room again.
    pub fn queue_limit(self, queue_limit: usize) -> Self {
        Self { queue_limit, ..self }
    }

    /// Sets how much longer than its state a value is kept, at least 1 ms. The default is 500 ms, which
    /// should be longer than a swap takes. Make it minutes to test a back end whose TTLs run in real time
    /// under a clock that does not.
    pub fn ttl_margin(self, margin: Duration) -> Self {
        Self { ttl_margin: micros(margin).max(MILLISECOND), ..self }
    }

    async fn call(
        &self,
        scope: Scope,
        key: KeyBytes,
        operation: Operation,
        timeout: Duration,
    ) -> Result<CasReply, StoreError> {
        let (timeout, (reply, answer)) = (micros(timeout), oneshot::channel());
        let limit =
            self.queue_limit.saturating_mul(if matches!(operation, Operation::Amend(_)) { 2 } else { 1 });
        if let Some(worker) =
            self.key_queues.join(self, (scope, key), CasCall { operation, timeout, reply }, limit)?
        {
            self.spawn(Box::pin(worker.run()));
        }
        // I/O takes real time, whatever clock the store decides by.
        let answer = self.silence.time(&SystemClock, timeout, u64::MAX, answer).await?;
        answer.map_err(task_ended)?
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        match &self.spawner {
            Some(spawn) => spawn(task),
            None => self.clock.spawn(task),
        }
    }
}

fn task_ended(_: oneshot::Canceled) -> StoreError {
    StoreError::failed("the task that calls the back end was dropped or panicked")
}

#[async_trait]
impl Store for CasStore {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        match &charges.parts[..] {
            [] => Ok(Verdict::new()),
            [part] => {
                let operation = Operation::Decide(charges.mode, part.clone());
                Ok(self.call(part.scope, part.key, operation, charges.timeout).await?.verdict)
            }
            _ => Err(StoreError::failed("parts that are not in one group were sent in one call")),
        }
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        let operation = Operation::Amend(amendment.action.clone());
        Ok(self.call(amendment.scope, amendment.key, operation, amendment.timeout).await?.receipts)
    }

    fn place(&self, _: &Scope, _: &KeyBytes) -> Place {
        Place { group: None, node: 0 }
    }

    /// The store times its own calls. A limiter would take a run of lost swaps for a timeout and fail over, and
    /// contention would then be a way round the limit.
    fn keeps_time(&self) -> bool {
        true
    }

    fn has_calendars(&self) -> bool {
        true
    }

    async fn list(&self, scope: &Scope, cursor: Option<&str>) -> Result<Page, StoreError> {
        let (backend, prefix, after) =
            (self.backend.clone(), format::prefix(scope), cursor.map(String::from));
        let (reply, answer) = oneshot::channel();
        self.spawn(Box::pin(async move {
            let page = backend.list(&prefix, after.as_deref()).await.map(|mut names| Page {
                keys: names.iter().filter_map(|name| format::read_key(name.strip_prefix(&prefix)?)).collect(),
                next: names.pop(),
            });
            // The send fails only if the caller has gone.
            let _ = reply.send(page);
        }));
        answer.await.map_err(task_ended)?.map_err(store_error)
    }
}

impl fmt::Debug for CasStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CasStore").finish_non_exhaustive()
    }
}
