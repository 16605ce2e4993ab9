//! Finding the primaries: by asking the sentinels, or the cluster's nodes.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::{ConnectionAddr, Value, cmd, from_redis_value_ref};

use crate::error::Error;
use crate::keys::Keys;
use crate::server::Server;
use crate::target::{Layout, Target};

/// How long one server is waited for before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(25);

/// A primary, and slots that it serves.
pub(crate) type Share = (Server, RangeInclusive<u16>);

pub(crate) struct Directory {
    target: Target,
    /// The servers to ask, the one that last answered first.
    informants: Mutex<Vec<Server>>,
    /// The primaries as last found.
    primaries: Mutex<Vec<Server>>,
}

impl Directory {
    /// Must be called on the store's thread.
    pub(crate) fn new(target: Target) -> Result<Self, Error> {
        let login =
            if let Layout::Sentinel(_) = target.layout { &target.sentinel_login } else { &target.login };
        let seeds = target.seeds.iter().map(|seed| Server::new(seed.clone(), login));
        let informants = Mutex::new(seeds.collect::<Result<_, _>>()?);
        Ok(Self { target, informants, primaries: Mutex::default() })
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.target.layout
    }

    /// The data server at `address`.
    pub(crate) fn server(&self, address: ConnectionAddr) -> Result<Server, Error> {
        let find = |servers: &Mutex<Vec<Server>>| {
            servers.lock().iter().find(|one| *one.address() == address).cloned()
        };
        let known = find(&self.primaries)
            .or_else(|| find(&self.informants).filter(|_| *self.layout() == Layout::Cluster));
        known.map_or_else(|| Server::new(address.clone(), &self.target.login), Ok)
    }

    /// Who serves which slots. After `trouble` another server is asked first, in case the last is cut off.
    pub(crate) async fn discover(&self, trouble: bool) -> Result<Vec<Share>, Error> {
        let mut informants = self.informants.lock().clone();
        informants.rotate_left(usize::from(trouble));
        let (turn, shares) = self.first_answer(&informants).await?;
        informants.rotate_left(turn);
        let mut primaries = Vec::new();
        add_new(&mut primaries, shares.iter().map(|(server, _)| server));
        if *self.layout() == Layout::Cluster {
            let is_primary = |server: &Server| primaries.iter().any(|one| one.address() == server.address());
            informants.retain(|server| self.target.seeds.contains(server.address()) || is_primary(server));
            add_new(&mut informants, &primaries);
        }
        *self.informants.lock() = informants;
        *self.primaries.lock() = primaries;
        Ok(shares)
    }

    /// Deletes `keys` on every primary, and counts them.
    pub(crate) async fn clear(&self, keys: &Keys) -> Result<u64, Error> {
        self.discover(false).await?;
        let (primaries, pattern, mut deleted) = (self.primaries.lock().clone(), keys.pattern(), 0);
        for server in primaries {
            let mut cursor = 0_u64;
            loop {
                let mut scan = cmd("SCAN");
                scan.arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(1_000);
                let names: Vec<Vec<u8>>;
                (cursor, names) = server.ask(&scan).await?;
                // One at a time, as they lie in different slots.
                let mut deletions = redis::pipe();
                for name in names.iter().filter(|name| keys.contains(name)) {
                    deletions.del(name);
                }
                if !deletions.is_empty() {
                    deleted += server.query::<Vec<u64>>(&deletions).await?.iter().sum::<u64>();
                }
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(deleted)
    }

    /// The first answer, and whose it is.
    async fn first_answer(&self, informants: &[Server]) -> Result<(usize, Vec<Share>), Error> {
        let mut questions = FuturesUnordered::new();
        for (turn, informant) in informants.iter().enumerate() {
            questions.push(async move {
                if turn > 0 {
                    tokio::time::sleep(HEAD_START * turn as u32).await;
                }
                (turn, self.ask(informant).await)
            });
        }
        let mut errors = Vec::new();
        while let Some((turn, answer)) = questions.next().await {
            match answer {
                Ok(shares) => return Ok((turn, shares)),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.into_iter().reduce(Error::and).unwrap_or_else(|| Error::settings("the URL has no host")))
    }

    async fn ask(&self, informant: &Server) -> Result<Vec<Share>, Error> {
        match self.layout() {
            Layout::Single => Ok(vec![(informant.clone(), 0..=0)]),
            Layout::Cluster => self.ask_node(informant).await,
            Layout::Sentinel(service) => Ok(vec![(self.ask_sentinel(informant, service).await?, 0..=0)]),
        }
    }

    async fn ask_node(&self, node: &Server) -> Result<Vec<Share>, Error> {
        let ranges: Vec<Vec<Value>> = node.ask(cmd("CLUSTER").arg("SLOTS")).await?;
        let mut shares = Vec::<Share>::new();
        for (host, port, slots) in ranges.iter().filter_map(|range| read_range(range)) {
            let address = node.neighbour(&host, port);
            let known = shares.iter().map(|(server, _)| server).rfind(|server| *server.address() == address);
            shares.push((known.cloned().map_or_else(|| self.server(address), Ok)?, slots));
        }
        if shares.is_empty() { Err(node.error("it knows of no node that serves a slot")) } else { Ok(shares) }
    }

    async fn ask_sentinel(&self, sentinel: &Server, service: &str) -> Result<Server, Error> {
        let named: Option<(String, u16)> =
            sentinel.ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service)).await?;
        let (host, port) =
            named.ok_or_else(|| sentinel.error(format!("it knows no primary named {service:?}")))?;
        let server = self.server(sentinel.neighbour(&host, port))?;
        if self.primaries.lock().iter().all(|known| known.address() != server.address()) {
            let role: Vec<Value> = server.ask(&cmd("ROLE")).await?;
            if !matches!(role.first(), Some(Value::BulkString(role)) if role == b"master") {
                return Err(server.error("a sentinel names it as the primary, but it is not one"));
            }
        }
        Ok(server)
    }
}

/// The primary's host and port, and the slots, in one item of `CLUSTER SLOTS`.
fn read_range(range: &[Value]) -> Option<(String, u16, RangeInclusive<u16>)> {
    let [first, last, Value::Array(primary), ..] = range else { return None };
    let [host, port, ..] = &primary[..] else { return None };
    let number = |value| from_redis_value_ref::<u16>(value).ok();
    let host = from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
    // A node that has not announced the kind of name that the cluster gives out is called `?`.
    (host != "?").then_some((host, number(port)?, number(first)?..=number(last)?))
}

fn add_new<'a>(servers: &mut Vec<Server>, more: impl IntoIterator<Item = &'a Server>) {
    for server in more {
        if servers.iter().all(|known| known.address() != server.address()) {
            servers.push(server.clone());
        }
    }
}
