//! A limit that lives in a SQLite file, so that processes share it and a restart keeps it.
//!
//! Run it a few times, or several at once. Together they get 100 requests an hour:
//!
//! ```text
//! cargo run --example sqlite_store -- limits.db
//! ```

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};
use throttlex::cas::{Backend, BackendError, CasStore};
use throttlex::{Clock, Limiter, SystemClock, async_trait};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS throttlex (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS throttlex_expires ON throttlex (expires);";
const LOAD: &str = "SELECT value FROM throttlex WHERE key = ?1";
const CREATE: &str = "INSERT INTO throttlex VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
const REPLACE: &str = "UPDATE throttlex SET value = ?2, expires = ?3 WHERE key = ?1 AND value = ?4";
const PURGE: &str =
    "DELETE FROM throttlex WHERE rowid IN (SELECT rowid FROM throttlex WHERE expires <= ?1 LIMIT 16)";

struct Sqlite<C> {
    db: Arc<Mutex<Connection>>,
    clock: C,
}

#[async_trait]
impl<C: Clock> Backend for Sqlite<C> {
    async fn load(&self, key: &str) -> Result<Option<Vec<u8>>, BackendError> {
        let (db, key) = (self.db.clone(), key.to_owned());
        // SQLite blocks, so it runs on a pool of threads.
        smol::unblock(move || {
            Ok(db.lock().prepare_cached(LOAD)?.query_row([key], |row| row.get(0)).optional()?)
        })
        .await
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        ttl: Duration,
    ) -> Result<bool, BackendError> {
        let (db, key, old, new) = (self.db.clone(), key.to_owned(), old.map(Vec::from), new.to_vec());
        let now = self.clock.now();
        let expires = now + ttl.as_micros() as u64;
        smol::unblock(move || {
            let mut db = db.lock();
            let write = match db.transaction_with_behavior(TransactionBehavior::Immediate) {
                // Another process is writing. That is a lost swap and no failure: nothing was written.
                Err(error) if is_busy(&error) => return Ok(false),
                write => write?,
            };
            let changed = match old {
                None => write.prepare_cached(CREATE)?.execute(params![key, new, expires])?,
                Some(old) => write.prepare_cached(REPLACE)?.execute(params![key, new, expires, old])?,
            };
            // SQLite has no TTLs, so each write clears away a few rows that have expired.
            write.prepare_cached(PURGE)?.execute([now])?;
            write.commit()?;
            Ok(changed == 1)
        })
        .await
    }
}

/// A store on the file at `path`, which is created if need be.
pub fn open(path: &Path, clock: impl Clock + Clone) -> rusqlite::Result<CasStore> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_millis(20))?;
    // Processes that set up a new file at once can be told "busy" without any wait.
    let mut pauses = 0..500;
    while let Err(error) = db.execute_batch(SCHEMA) {
        pauses.next().filter(|_| is_busy(&error)).ok_or(error)?;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(CasStore::new(Sqlite { db: Arc::new(Mutex::new(db)), clock: clock.clone() }).clock(clock))
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os()
        .nth(1)
        .map_or_else(|| std::env::temp_dir().join("throttlex-example.db"), Into::into);
    let limiter = Limiter::builder("100/hour sliding")
        .name("example")
        .store(open(&path, SystemClock)?)
        // A disk can stall for longer than the default of 100 ms.
        .store_timeout(Duration::from_secs(5))
        .build()?;
    for admitted in 0..40 {
        if let Err(denied) = limiter.check("alice").blocking() {
            println!("admitted {admitted} of 40, and then: {denied}");
            return Ok(());
        }
    }
    println!("admitted 40 of 40; {} remembers them", path.display());
    Ok(())
}
