//! Limits in a SQLite file.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};
use throttlex_core::cas::{Backend, BackendError, CasStore};
use throttlex_core::{
    Amendment, AnyClock, Charges, Clock, Few, KeyBytes, Page, Place, Receipt, Scope, Store, StoreError,
    Verdict, async_trait,
};

/// With a write-ahead log, `NORMAL` hands each commit to the operating system, and syncs only at checkpoints.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS throttlex (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS throttlex_expires ON throttlex (expires);";
const LOAD: &str = "SELECT value FROM throttlex WHERE key = ?1";
const CREATE: &str = "INSERT INTO throttlex VALUES (?1, ?2, ?3) ON CONFLICT (key) DO NOTHING";
const REPLACE: &str = "UPDATE throttlex SET value = ?2, expires = ?3 WHERE key = ?1 AND value = ?4";
/// Keys are ASCII, so those with the prefix sort below the prefix and a DEL.
const LIST: &str =
    "SELECT key FROM throttlex WHERE key > ?1 AND key < ?2 || char(127) ORDER BY key LIMIT 256";
const PURGE: &str =
    "DELETE FROM throttlex WHERE rowid IN (SELECT rowid FROM throttlex WHERE expires <= ?1 LIMIT 16)";

/// How long one try waits for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_millis(20);
/// The least time that a call or `open` gets. A busy disk stalls for longer than a server is given to reply, and
/// failing over then would admit requests that the file never records.
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);

/// Limits that survive a restart and are shared by the processes of one machine, with no server.
///
/// ```
/// use throttlex::{Limiter, SqliteStore};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("limits.db");
/// let limiter = Limiter::builder("100/day fixed").name("uploads").store(SqliteStore::open(path)?).build()?;
/// assert_eq!(limiter.check("alice").blocking()?.remaining(), 99);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A charge is in the file before its caller is told, so a process that is killed loses none. A power cut can
/// lose the latest. Each write deletes up to 16 rows that have expired. The store timeout is at least 5 s.
///
/// It is a [`CasStore`] on the table `throttlex`, and puts the file in write-ahead mode, which does not work on a
/// network file system. Clones share one connection.
#[derive(Clone)]
pub struct SqliteStore {
    db: Arc<Mutex<Connection>>,
    adapter: CasStore,
}

/// Why a file cannot keep limits.
#[derive(thiserror::Error)]
#[error("cannot keep limits in {path:?}: {cause}")]
pub struct SqliteError {
    path: PathBuf,
    cause: Box<dyn Error + Send + Sync>,
}

struct Rows {
    db: Arc<Mutex<Connection>>,
    clock: AnyClock,
}

impl SqliteStore {
    /// Opens the file at `path`, and creates it if there is none. It blocks while another process sets the file up.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened or written, is no SQLite database, or has another table named `throttlex`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, SqliteError> {
        let path = path.as_ref();
        let db = connect(path).map_err(|cause| SqliteError { path: path.into(), cause })?;
        Ok(Self::on(Arc::new(Mutex::new(db)), AnyClock::default()))
    }

    /// Decides, and deletes expired rows, by `clock`. The default is the system clock.
    #[must_use]
    pub fn clock(self, clock: impl Clock) -> Self {
        Self::on(self.db, AnyClock::new(clock))
    }

    fn on(db: Arc<Mutex<Connection>>, clock: AnyClock) -> Self {
        Self { adapter: CasStore::new(Rows { db: db.clone(), clock: clock.clone() }).clock(clock), db }
    }
}

fn connect(path: &Path) -> Result<Connection, BackendError> {
    // SQLite would take an empty path, `:memory:` or `file:..` for something other than that file.
    let db = Connection::open(std::path::absolute(path)?)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    // Processes that set up a new file at once can be told "busy" without any wait.
    let began = Instant::now();
    while let Err(error) = set_up(&db) {
        if !is_busy(&error) || began.elapsed() > LEAST_TIMEOUT {
            return Err(error.into());
        }
        std::thread::sleep(BUSY_TIMEOUT / 2);
    }
    Ok(db)
}

/// Also shows that the table is ours, and that it can be written: no row expires before time 0.
fn set_up(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(SCHEMA)?;
    [LOAD, CREATE, REPLACE].into_iter().try_for_each(|statement| db.prepare_cached(statement).map(drop))?;
    db.execute(PURGE, [-1]).map(drop)
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

impl Rows {
    /// A reader waits only while another process closes or recovers the log, which takes a sync.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, BackendError> {
        let db = self.db.clone();
        blocking::unblock(move || {
            let db = db.lock();
            db.busy_timeout(LEAST_TIMEOUT)?;
            Ok(query(&db)?)
        })
        .await
    }
}

/// SQLite blocks, so its calls run on a pool of threads.
#[async_trait]
impl Backend for Rows {
    async fn load(&self, key: &str) -> Result<Option<Vec<u8>>, BackendError> {
        let key = key.to_owned();
        self.read(move |db| db.prepare_cached(LOAD)?.query_row([key], |row| row.get(0)).optional()).await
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
        blocking::unblock(move || {
            let mut db = db.lock();
            db.busy_timeout(BUSY_TIMEOUT)?;
            let write = match db.transaction_with_behavior(TransactionBehavior::Immediate) {
                // Another process is writing. That is a lost swap and no failure: nothing was written.
                Err(error) if is_busy(&error) => return Ok(false),
                write => write?,
            };
            let changed = match old {
                None => write.prepare_cached(CREATE)?.execute(params![key, new, expires])?,
                Some(old) => write.prepare_cached(REPLACE)?.execute(params![key, new, expires, old])?,
            };
            write.prepare_cached(PURGE)?.execute([now])?;
            write.commit()?;
            Ok(changed == 1)
        })
        .await
    }

    async fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>, BackendError> {
        let bounds = [after.unwrap_or(prefix).to_owned(), prefix.to_owned()];
        self.read(move |db| db.prepare_cached(LIST)?.query_map(bounds, |row| row.get(0))?.collect()).await
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        self.adapter.decide(&Charges { timeout: charges.timeout.max(LEAST_TIMEOUT), ..charges.clone() }).await
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        let timeout = amendment.timeout.max(LEAST_TIMEOUT);
        self.adapter.amend(&Amendment { timeout, ..amendment.clone() }).await
    }

    fn place(&self, scope: &Scope, key: &KeyBytes) -> Place {
        self.adapter.place(scope, key)
    }

    fn keeps_time(&self) -> bool {
        self.adapter.keeps_time()
    }

    fn has_calendars(&self) -> bool {
        self.adapter.has_calendars()
    }

    async fn list(&self, scope: &Scope, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.adapter.list(scope, cursor).await
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").finish_non_exhaustive()
    }
}

/// The message, which is what `main` prints when it returns this.
impl fmt::Debug for SqliteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
