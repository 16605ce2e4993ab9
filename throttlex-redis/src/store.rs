//! [`RedisStore`]: the handle that limiters hold.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashSet;
use async_trait::async_trait;
use futures::future::{select_ok, try_join_all};
use throttlex_core::cas::CasStore;
use throttlex_core::{
    Amendment, AnyClock, Charges, Clock, Few, Key, KeyBytes, Micros, Mode, Page, Part, Place, Receipt, Scope,
    Store, StoreError, Ticket, Verdict,
};
use tokio::sync::oneshot;
use tokio::task::coop::{Unconstrained, unconstrained};
use tokio::time::timeout;

use crate::builder::RedisStoreBuilder;
use crate::call::{Call, Reply};
use crate::error::{Error, require};
use crate::inbox::Inbox;
use crate::keys::{Keys, SLOTS};
use crate::plugins::{Halves, amends_plugins, is_plugin};
use crate::request::Request;
use crate::routes::Routes;
use crate::survey::Survey;
use crate::target::{Layout, Target};
use crate::values::Values;
use crate::windows::ClockOffset;
use crate::worker::Worker;

/// How long [`RedisStore::connect`] waits for a silent server.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// On how many keys it tries the script, unless it is told of a cluster.
const PROBES: usize = 16;

const READ_ONLY: &str = "the store is read-only";

/// A [`Store`] in Redis or Valkey, which gives every process that uses it one exact limit.
///
/// It has a thread of its own, so it works on any executor and from blocking code, and outlives the runtime
/// that made it. Calls that arrive together share one call of a Lua script. It reconnects, and follows
/// failovers and slots that move, by itself. A call whose reply was lost is never sent again.
///
/// A call joins the queue when it is first polled. A decision that is dropped before it was sent is
/// discarded, while an amendment is sent anyway. Clones are cheap and share everything. Dropping the last
/// one stops the thread, and blocks for up to a second while that delivers the amendments that it has.
///
/// | URL | Means |
/// |---|---|
/// | `redis://[user:password@]host[:port][/database]` | One server, a proxy, or a cluster with one endpoint |
/// | `redis+cluster://[user:password@]host[:port],..` | Redis Cluster, by some of its nodes |
/// | `redis+sentinel://[user:password@]host[:port],../name[/database]` | The primary `name`, by its sentinels |
/// | `rediss://`, `rediss+cluster://`, `rediss+sentinel://` | The same over TLS |
/// | `unix:///path[?db=1&user=app&pass=password]` | One server, by its socket |
#[derive(Clone)]
pub struct RedisStore(Arc<Inner>);

/// A clock to use instead of Redis's.
#[derive(Clone)]
pub(crate) struct OwnClock {
    pub(crate) clock: AnyClock,
    /// What is added to every TTL.
    pub(crate) margin: Duration,
}

struct Inner {
    keys: Keys,
    clock: Option<AnyClock>,
    /// The URL's hosts, for messages.
    address: String,
    is_read_only: bool,
    /// Runs plug-in algorithms.
    adapter: CasStore,
    offset: ClockOffset,
    worker: Worker,
}

impl RedisStore {
    /// A store with the default settings, once Redis has shown that it can charge. See [`RedisStoreBuilder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// A store with the default settings that connects in the background, and so works while Redis is down.
    pub fn lazy(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(url).lazy()
    }

    /// Starts to set up a store.
    pub fn builder(url: impl AsRef<str>) -> RedisStoreBuilder {
        RedisStoreBuilder::new(url.as_ref())
    }

    /// Deletes the state of every limiter under this store's prefix, on every primary, and returns how many
    /// keys that was. It is not atomic: a key that is written meanwhile may stay. Once polled it goes on
    /// even if it is dropped.
    pub async fn clear(&self) -> Result<u64, Error> {
        require(!self.0.is_read_only, READ_ONLY)?;
        let Inner { keys, worker, .. } = &*self.0;
        let (directory, keys) = (worker.directory.clone(), keys.clone());
        worker
            .runtime
            .spawn(async move { directory.clear(&keys).await.map_err(Error::into_public) })
            .await
            .map_err(Error::thread)?
    }

    /// What the servers have said of themselves that endangers limits: an eviction policy other than
    /// `noeviction`. Each is also logged once, as a warning of the `log` facade.
    pub fn warnings(&self) -> Vec<String> {
        self.0.worker.survey.warnings()
    }

    pub(crate) fn start(
        target: Target,
        keys: Keys,
        clock: Option<OwnClock>,
        max_queue: usize,
        is_read_only: bool,
    ) -> Result<Self, Error> {
        let address = target.seeds.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let routes = Routes::new(if target.layout == Layout::Cluster { SLOTS } else { 1 });
        let margin = clock.as_ref().map(|own| own.margin.as_millis() as u64);
        let survey = Survey::new(keys.clone(), &target.layout, is_read_only);
        let worker = Worker::start(target, Inbox::new(max_queue), routes, survey, margin)?;
        let clock = clock.map(|own| own.clock);
        let adapter = CasStore::new(Values { keys: keys.clone(), inbox: worker.inbox.clone() });
        let adapter = adapter.clock(clock.clone().unwrap_or_default());
        Ok(Self(Arc::new(Inner {
            keys,
            clock,
            adapter,
            address,
            is_read_only,
            offset: ClockOffset::default(),
            worker,
        })))
    }

    /// Shows that Redis can charge. It takes two rounds, as a connection's first call uses `EVAL` and later ones
    /// `EVALSHA`. Of a cluster's primaries, any one will do.
    pub(crate) async fn probe(&self) -> Result<(), Error> {
        let is_cluster = *self.0.worker.directory.layout() == Layout::Cluster;
        let keys =
            if is_cluster { self.key_on_each_primary().await? } else { random_keys().take(PROBES).collect() };
        let probes = || keys.iter().map(|key| Box::pin(self.probe_one_key(*key)));
        let result = async {
            if is_cluster {
                select_ok(probes()).await?;
                return select_ok(probes()).await.map(drop);
            }
            self.probe_one_key(keys[0]).await?;
            // Some of these fail if a cluster was taken for one server.
            try_join_all(probes().take(self.0.worker.inbox.bound())).await.map(drop)
        };
        let address = self.0.address.clone();
        match result.await.map_err(|error| error.inner().clone()) {
            Ok(()) => Ok(()),
            Err(StoreError::Timeout) => Err(Error::Silent { address }),
            Err(error) => {
                let own = if let StoreError::Failed(cause) | StoreError::Refused(cause) = &error {
                    cause.downcast_ref().cloned()
                } else {
                    None
                };
                Err(own.unwrap_or_else(|| Error::Server { address, cause: error.to_string() }))
            }
        }
    }

    /// Gives at least one key, or else an error.
    async fn key_on_each_primary(&self) -> Result<Vec<KeyBytes>, Error> {
        let Inner { keys, address, worker, .. } = &*self.0;
        let directory = worker.directory.clone();
        let search =
            worker.runtime.spawn(async move { timeout(CONNECT_TIMEOUT, directory.discover(false)).await });
        let found =
            search.await.map_err(Error::thread)?.map_err(|_| Error::Silent { address: address.clone() })?;
        let shares = found.map_err(Error::into_public)?;
        let mut seen = AHashSet::new();
        let firsts = shares.iter().filter(|(server, _)| seen.insert(server.address().to_string()));
        Ok(firsts
            .filter_map(|(_, slots)| random_keys().find(|key| slots.contains(&keys.slot(key))))
            .collect())
    }

    async fn probe_one_key(&self, key: KeyBytes) -> Result<(), StoreError> {
        let scope = Scope::new("".into(), "probe".into());
        if self.0.is_read_only {
            let parts = [Part { scope, key, ban: None, charges: Few::new() }].into_iter().collect();
            return self
                .decide(&Charges { mode: Mode::Peek, parts, timeout: CONNECT_TIMEOUT })
                .await
                .map(drop);
        }
        self.send(Request::probe(&self.0.keys, &scope, &key)?, CONNECT_TIMEOUT)?
            .await
            .map_err(ended)?
            .map(drop)
    }

    /// Has the script apply an amendment that names no plug-in.
    pub(crate) async fn amend_record(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        let request = |time| Request::amend(&self.0.keys, amendment, time, &self.0.offset);
        Ok(self.call(request, amendment.timeout).await?.receipts(&amendment.action))
    }

    fn halves(&self, timeout: Duration) -> Halves<'_> {
        Halves { script: self, adapter: &self.0.adapter, timeout }
    }

    fn now(&self) -> Option<Micros> {
        self.0.clock.as_ref().map(Clock::now)
    }

    /// Sends a request. If the script refuses it, its boundaries may have been made for the wrong time, so they are
    /// made once more for the time that the refusal tells.
    #[inline]
    async fn call(
        &self,
        request: impl Fn(Option<Micros>) -> Result<Request, StoreError>,
        timeout: Duration,
    ) -> Reply {
        let mut may_repeat = true;
        loop {
            let request = request(self.now())?;
            may_repeat &= request.has_calendars;
            match self.send(request, timeout)?.await.map_err(ended)? {
                Err(error) if may_repeat && self.0.offset.learn(&error) => may_repeat = false,
                reply => return reply,
            }
        }
    }

    /// The reply is exempt from tokio's budget, under which a task that joins many calls would poll them all
    /// again for every few that are answered.
    #[inline]
    fn send(
        &self,
        request: Request,
        timeout: Duration,
    ) -> Result<Unconstrained<oneshot::Receiver<Reply>>, StoreError> {
        let (call, reply) = Call::new(request, timeout);
        self.0.worker.inbox.push(call).map(|()| unconstrained(reply))
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        if charges.parts.is_empty() {
            return Ok(Verdict::new());
        }
        if self.0.is_read_only && charges.mode != Mode::Peek {
            return Err(StoreError::failed(READ_ONLY));
        }
        if charges.parts.iter().flat_map(|part| &part.charges).any(|charge| is_plugin(&charge.quota)) {
            return Box::pin(self.halves(charges.timeout).decide(charges)).await;
        }
        let request = |time| Request::decide(&self.0.keys, charges, time, &self.0.offset);
        Ok(self.call(request, charges.timeout).await?.verdict(charges))
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        if self.0.is_read_only {
            return Err(StoreError::failed(READ_ONLY));
        }
        if amends_plugins(&amendment.action) {
            return Box::pin(self.halves(amendment.timeout).amend(amendment)).await;
        }
        self.amend_record(amendment).await
    }

    fn place(&self, _: &Scope, key: &KeyBytes) -> Place {
        let slot = self.0.keys.slot(key);
        let Worker { survey, routes, .. } = &self.0.worker;
        Place { group: survey.sharding().group(key, slot), node: routes.shard(slot).into() }
    }

    fn keeps_time(&self) -> bool {
        true
    }

    fn has_calendars(&self) -> bool {
        true
    }

    /// A page is one `SCAN` on one primary.
    async fn list(&self, scope: &Scope, cursor: Option<&str>) -> Result<Page, StoreError> {
        let Inner { keys, worker, .. } = &*self.0;
        let (directory, start, cursor) =
            (worker.directory.clone(), keys.start_of(scope), cursor.map(String::from));
        let page = worker.runtime.spawn(async move { directory.list(&start, cursor.as_deref()).await });
        page.await.map_err(Error::thread).and_then(|page| page).map_err(StoreError::failed)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("address", &self.0.address).finish_non_exhaustive()
    }
}

/// Never ends.
fn random_keys() -> impl Iterator<Item = KeyBytes> {
    std::iter::repeat_with(|| Ticket::random().0.to_key_bytes())
}

fn ended(_: oneshot::error::RecvError) -> StoreError {
    StoreError::failed(Error::ended())
}
