//! A wrapper that makes a store misbehave on purpose.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::amendment::Amendment;
use crate::cas::{Backend, BackendError};
use crate::clock::{AnyClock, Clock};
use crate::key_bytes::KeyBytes;
use crate::request::{Charges, Few, Receipt, Scope, Verdict};
use crate::store::{Page, Place, Store, StoreError};
use crate::time::micros;

/// What goes wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It fails, and is not applied.
    Error,
    /// It is applied, and then fails.
    LostReply,
    /// It is applied after this long.
    Delay(Duration),
    /// It is applied at once, and answered after this long.
    LateReply(Duration),
    /// It is neither applied nor answered.
    Hang,
}

/// Injects errors, delays and lost replies into any store, or into a back end of the adapter.
///
/// Clones share the store and the faults, so keep one to steer the one that a limiter has.
///
/// A wrapped store does not [keep its own time](Store::keeps_time), so that a limiter times out a call that
/// hangs here. To test the adapter's own timeouts, wrap its back end.
///
/// ```
/// # use throttlex_core::{MemoryStore, testkit::{Fault, Faulty}};
/// let store = Faulty::new(MemoryStore::new());
/// store.once(Fault::LostReply);
/// store.when(|call| (call % 10 == 0).then_some(Fault::Error));
/// store.heal();
/// ```
pub struct Faulty<S> {
    inner: Arc<S>,
    schedule: Arc<Mutex<FaultSchedule>>,
    clock: AnyClock,
}

#[derive(Default)]
struct FaultSchedule {
    calls: u64,
    next: VecDeque<Fault>,
    rule: Option<Box<dyn FnMut(u64) -> Option<Fault> + Send>>,
}

impl<S> Faulty<S> {
    /// Passes every call on to `inner` until told otherwise.
    pub fn new(inner: S) -> Self {
        Self { inner: Arc::new(inner), schedule: Arc::default(), clock: AnyClock::default() }
    }

    /// Times delays by `clock`. The default is the system clock.
    #[must_use]
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: AnyClock::new(clock), ..self }
    }

    /// Injects `fault` into the next call. Repeated uses queue up, one for each call.
    pub fn once(&self, fault: Fault) {
        self.schedule.lock().next.push_back(fault);
    }

    /// Injects `fault` into every call from now on.
    pub fn always(&self, fault: Fault) {
        self.when(move |_| Some(fault));
    }

    /// Asks `rule` about every call from now on that [`once`](Self::once) has no fault for, in place of any
    /// earlier rule. It gets the call's number, which counts from 1. It runs under this wrapper's lock, so it
    /// must not use the wrapper.
    pub fn when(&self, rule: impl FnMut(u64) -> Option<Fault> + Send + 'static) {
        self.schedule.lock().rule = Some(Box::new(rule));
    }

    /// Injects no more faults. Calls that already hang go on hanging.
    pub fn heal(&self) {
        let mut schedule = self.schedule.lock();
        *schedule = FaultSchedule { calls: schedule.calls, ..FaultSchedule::default() };
    }

    /// How many calls it has had, with a fault or without.
    pub fn calls(&self) -> u64 {
        self.schedule.lock().calls
    }

    async fn inject<T, E: From<StoreError>>(&self, call: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let fault = self.schedule.lock().next_fault();
        let sleep = |length| self.clock.sleep_until(self.clock.now() + micros(length));
        match fault {
            None => call.await,
            Some(Fault::Error) => Err(StoreError::failed("injected error").into()),
            Some(Fault::LostReply) => {
                call.await.and(Err(StoreError::failed("injected loss of the reply").into()))
            }
            Some(Fault::Delay(length)) => {
                sleep(length).await;
                call.await
            }
            Some(Fault::LateReply(length)) => {
                let answer = call.await;
                sleep(length).await;
                answer
            }
            Some(Fault::Hang) => std::future::pending().await,
        }
    }
}

impl FaultSchedule {
    fn next_fault(&mut self) -> Option<Fault> {
        self.calls += 1;
        self.next.pop_front().or_else(|| self.rule.as_mut()?(self.calls))
    }
}

#[async_trait]
impl<S: Store> Store for Faulty<S> {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        self.inject(self.inner.decide(charges)).await
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        self.inject(self.inner.amend(amendment)).await
    }

    fn place(&self, scope: &Scope, key: &KeyBytes) -> Place {
        self.inner.place(scope, key)
    }

    fn has_calendars(&self) -> bool {
        self.inner.has_calendars()
    }

    async fn list(&self, scope: &Scope, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.inject(self.inner.list(scope, cursor)).await
    }
}

#[async_trait]
impl<B: Backend> Backend for Faulty<B> {
    async fn load(&self, key: &str) -> Result<Option<Vec<u8>>, BackendError> {
        self.inject(self.inner.load(key)).await
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        ttl: Duration,
    ) -> Result<bool, BackendError> {
        self.inject(self.inner.swap(key, old, new, ttl)).await
    }

    async fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>, BackendError> {
        self.inject(self.inner.list(prefix, after)).await
    }
}

impl<S> Clone for Faulty<S> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), schedule: self.schedule.clone(), clock: self.clock.clone() }
    }
}

impl<S> fmt::Debug for Faulty<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faulty").field("calls", &self.calls()).finish_non_exhaustive()
    }
}
