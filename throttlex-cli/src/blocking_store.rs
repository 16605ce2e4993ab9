//! Redis as a command uses it.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use futures_lite::future::block_on;
use throttlex::redis::RedisStore;
use throttlex::store::{Action, Amendment, Charges, Few, Micros, Mode, Page, Place, Receipt, Scope, Verdict};
use throttlex::{KeyBytes, Store, StoreError, async_trait};

/// In place of the policy's `timeout`, which is meant for a server next to its Redis.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// A store that finishes each call before it returns, so that nothing depends on the timing of threads, and
/// that remembers its first failure, which a limiter would hide behind `on failure`.
pub struct BlockingStore {
    store: RedisStore,
    failure: OnceLock<StoreError>,
    hold: AtomicU64,
    is_reading: AtomicBool,
}

impl BlockingStore {
    pub fn new(store: RedisStore) -> Self {
        Self { store, failure: OnceLock::new(), hold: AtomicU64::new(0), is_reading: AtomicBool::new(false) }
    }

    /// Fails if any call has. The limiter's answers since then came from `on failure`, and not from Redis.
    pub fn first_error(&self) -> Result<(), StoreError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Makes the slots that are taken from now on last this much longer, so that they need no renewal.
    pub fn hold_for(&self, duration: Micros) {
        self.hold.store(duration, Relaxed);
    }

    /// Runs `reading`, a query for usage, to its end. Its peeks are not blocked on one by one, so they share a round
    /// trip, and their errors go to the caller.
    pub fn read<T>(&self, reading: impl Future<Output = T>) -> T {
        self.is_reading.store(true, Relaxed);
        let answer = block_on(reading);
        self.is_reading.store(false, Relaxed);
        answer
    }

    /// Sends nothing more.
    pub fn close(&self) {
        self.failure.get_or_init(|| StoreError::failed("it is closed"));
    }

    fn finish<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        self.first_error()?;
        block_on(call).inspect_err(|error| _ = self.failure.set(error.clone()))
    }
}

#[async_trait]
impl Store for BlockingStore {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        let mut charges = Charges { timeout: TIMEOUT, ..charges.clone() };
        if let Mode::Hold { ttl: Some(ttl), .. } = &mut charges.mode {
            *ttl += self.hold.load(Relaxed);
        }
        if charges.mode == Mode::Peek && self.is_reading.load(Relaxed) {
            return self.store.decide(&charges).await;
        }
        self.finish(self.store.decide(&charges))
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        match amendment.action {
            Action::Renew { .. } => Ok(Few::new()),
            _ => self.finish(self.store.amend(&Amendment { timeout: TIMEOUT, ..amendment.clone() })),
        }
    }

    fn place(&self, scope: &Scope, key: &KeyBytes) -> Place {
        self.store.place(scope, key)
    }

    fn keeps_time(&self) -> bool {
        true
    }

    fn has_calendars(&self) -> bool {
        self.store.has_calendars()
    }

    async fn list(&self, scope: &Scope, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.store.list(scope, cursor).await
    }
}
