//! A back end for the compare-and-swap adapter.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use throttlex::async_trait;
use throttlex::cas::{Backend, BackendError};

/// Keeps values in memory, and never expires them.
#[derive(Default)]
pub struct Map {
    pub values: Mutex<BTreeMap<String, Vec<u8>>>,
    /// How long each load takes, in real time.
    pub delay: Duration,
    /// Loads work only inside a tokio runtime.
    pub needs_tokio: bool,
    pub loses_every_swap: AtomicBool,
}

#[async_trait]
impl Backend for Map {
    async fn load(&self, key: &str) -> Result<Option<Vec<u8>>, BackendError> {
        if self.needs_tokio {
            tokio::spawn(async {}).await?;
        }
        if !self.delay.is_zero() {
            smol::Timer::after(self.delay).await;
        }
        Ok(self.values.lock().get(key).cloned())
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        _: Duration,
    ) -> Result<bool, BackendError> {
        let mut values = self.values.lock();
        let wins = values.get(key).map(Vec::as_slice) == old && !self.loses_every_swap.load(Relaxed);
        Ok(wins.then(|| values.insert(key.into(), new.into())).is_some())
    }

    async fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>, BackendError> {
        let values = self.values.lock();
        let keys = values.range::<str, _>((Excluded(after.unwrap_or(prefix)), Unbounded)).map(|(key, _)| key);
        Ok(keys.take_while(|key| key.starts_with(prefix)).take(100).cloned().collect())
    }
}
