//! A replay's own key prefix in a Redis that others may be using.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_lite::future::block_on;
use throttlex::redis::RedisStore;
use throttlex::store::{Micros, Ticket};

use super::clock::ReplayClock;
use crate::blocking_store::BlockingStore;
use crate::console::warn;

/// Redis expires keys in real time, an hour after their state would end if the replay ran at the pace of the
/// recording. A replay that has lost nearly that much may lose state.
const MAX_LAG: Duration = Duration::from_secs(55 * 60);

/// Keys under a random prefix. Dropping it removes them.
pub struct Namespace {
    pub store: Arc<BlockingStore>,
    redis: RedisStore,
    prefix: String,
    lag: Lag,
    began: Instant,
}

/// How far the replay has fallen behind the recording's pace, since the moment at which it was furthest ahead.
#[derive(Default)]
struct Lag {
    lag: Duration,
    last: Option<(Duration, Micros)>,
}

impl Namespace {
    pub fn connect(url: &str, clock: &ReplayClock) -> Result<Self> {
        let prefix = format!("throttlex-replay-{:x}", Ticket::random().0);
        let redis = block_on(RedisStore::builder(url).prefix(&prefix).clock(clock.clone()).connect())?;
        redis.warnings().iter().for_each(warn);
        let store = Arc::new(BlockingStore::new(redis.clone()));
        Ok(Self { store, redis, prefix, lag: Lag::default(), began: Instant::now() })
    }

    /// Fails if, up to the recording's `time`, a call to Redis has failed or a key may have expired too early.
    pub fn verify(&mut self, time: Micros) -> Result<()> {
        self.store.first_error()?;
        ensure!(
            self.lag.at(self.began.elapsed(), time) < MAX_LAG,
            "the replay is an hour slower than the traffic, so Redis would expire its state: replay in memory"
        );
        Ok(())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        self.store.close();
        if let Err(error) = block_on(self.redis.clear()) {
            warn(format_args!("the keys {}:* stay until they expire: {error}", self.prefix));
        }
    }
}

impl Lag {
    fn at(&mut self, real: Duration, recorded: Micros) -> Duration {
        if let Some((was_real, was_recorded)) = self.last.replace((real, recorded)) {
            self.lag =
                (self.lag + real - was_real).saturating_sub(Duration::from_micros(recorded - was_recorded));
        }
        self.lag
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_gained_earlier_makes_up_for_no_lag() {
        let mut lag = Lag::default();
        let steps = [(7, 1_000), (8, 90_000), (108, 90_010), (109, 90_041)];
        let lags =
            steps.map(|(real, recorded)| lag.at(Duration::from_secs(real), recorded * 1_000_000).as_secs());
        assert_eq!(lags, [0, 0, 90, 60]);
    }
}
