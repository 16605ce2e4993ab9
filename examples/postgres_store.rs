//! A store of your own from two methods: limits in a PostgreSQL table.
//!
//! Run it a few times, or several at once. Together they get 100 requests an hour:
//!
//! ```text
//! cargo run --example postgres_store --features postgres -- postgres://app@localhost/app
//! ```

use std::time::Duration;

use deadpool_postgres::tokio_postgres::NoTls;
use deadpool_postgres::{Manager, Pool};
use throttlex::cas::{Backend, BackendError, CasStore};
use throttlex::{Clock, Limiter, SystemClock, async_trait};

/// One transaction. Without the lock, processes that create the table at once can collide.
const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(hashtext('throttlex'));
    CREATE TABLE IF NOT EXISTS throttlex (
        key text COLLATE \"C\" PRIMARY KEY, value bytea NOT NULL, expires bigint NOT NULL);
    CREATE INDEX IF NOT EXISTS throttlex_expires ON throttlex (expires);";
const LOAD: &str = "SELECT value FROM throttlex WHERE key = $1";
const CREATE: &str = "INSERT INTO throttlex VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
const REPLACE: &str = "UPDATE throttlex SET value = $2, expires = $3 WHERE key = $1 AND value = $4";
const LIST: &str = "SELECT key FROM throttlex WHERE key > $1 AND key < $2 || chr(127) ORDER BY key LIMIT 256";
/// It locks the rows that it selects, or it could delete one that has just been written again.
const PURGE: &str = "DELETE FROM throttlex WHERE key = ANY (ARRAY (
    SELECT key FROM throttlex WHERE expires <= $1 ORDER BY expires LIMIT 16 FOR UPDATE SKIP LOCKED))";

struct Postgres<C> {
    pool: Pool,
    clock: C,
}

#[async_trait]
impl<C: Clock> Backend for Postgres<C> {
    async fn load(&self, key: &str) -> Result<Option<Vec<u8>>, BackendError> {
        let db = self.pool.get().await?;
        let row = db.query_opt(&db.prepare_cached(LOAD).await?, &[&key]).await?;
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        ttl: Duration,
    ) -> Result<bool, BackendError> {
        let (db, now) = (self.pool.get().await?, self.clock.now() as i64);
        let expires = now + ttl.as_micros() as i64;
        let changed = match old {
            None => db.execute(&db.prepare_cached(CREATE).await?, &[&key, &new, &expires]).await?,
            Some(old) => {
                db.execute(&db.prepare_cached(REPLACE).await?, &[&key, &new, &expires, &old]).await?
            }
        };
        // PostgreSQL has no TTLs, so each write clears away a few rows that have expired.
        db.execute(&db.prepare_cached(PURGE).await?, &[&now]).await?;
        Ok(changed == 1)
    }

    /// Optional: only `bans` and `top` need it.
    async fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>, BackendError> {
        let rows = self.pool.get().await?.query(LIST, &[&after.unwrap_or(prefix), &prefix]).await?;
        Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }
}

/// A store in the database at `url`. Its I/O runs on the tokio runtime that opens it.
pub async fn open(url: &str, clock: impl Clock + Clone) -> Result<CasStore, BackendError> {
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).build()?;
    pool.get().await?.batch_execute(SCHEMA).await?;
    let runtime = tokio::runtime::Handle::current();
    let store = CasStore::new(Postgres { pool, clock: clock.clone() }).clock(clock);
    Ok(store.spawner(move |task| drop(runtime.spawn(task))))
}

#[tokio::main]
async fn main() -> Result<(), BackendError> {
    let url = std::env::args().nth(1).ok_or("give the database's URL")?;
    let limiter = Limiter::builder("100/hour sliding")
        .name("example")
        .store(open(&url, SystemClock).await?)
        // A commit waits for the disk, which can take longer than the default of 100 ms.
        .store_timeout(Duration::from_secs(5))
        .build()?;
    for admitted in 0..40 {
        if let Err(denied) = limiter.check("alice").await {
            println!("admitted {admitted} of 40, and then: {denied}");
            return Ok(());
        }
    }
    println!("admitted 40 of 40");
    Ok(())
}
