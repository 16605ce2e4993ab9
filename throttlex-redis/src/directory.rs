//! Finding the primaries: by asking the sentinels, or the cluster's nodes.

use std::ops::RangeInclusive;
use std::time::Duration;

use ahash::AHashMap;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::{ConnectionAddr, Value, cmd, from_redis_value_ref};
use throttlex_core::Page;

use crate::error::Error;
use crate::keys::{Keys, SLOTS};
use crate::server::Server;
use crate::target::{Layout, Target};

/// How long one server is waited for before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(25);

/// A primary, and slots that it serves.
pub(crate) type Share = (Server, RangeInclusive<u16>);

/// What a sentinel or a cluster's node knows.
struct Topology {
    shares: Vec<Share>,
    /// A cluster's replicas, which may be all that is left to ask.
    replicas: Vec<Server>,
}

pub(crate) struct Directory {
    target: Target,
    /// The servers to ask, the one that last answered first.
    informants: Mutex<Vec<Server>>,
    /// The primaries as last found.
    primaries: Mutex<Vec<Server>>,
}

impl Directory {
    /// Must be called on the store's thread.
    pub(crate) fn new(target: Target) -> Self {
        let is_sentinel = matches!(target.layout, Layout::Sentinel(_));
        let connector = if is_sentinel { &target.sentinels } else { &target.servers };
        let seeds = target.seeds.iter().map(|seed| Server::new(seed.clone(), connector)).collect();
        Self { target, informants: Mutex::new(seeds), primaries: Mutex::default() }
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.target.layout
    }

    /// The data server at `address`.
    pub(crate) fn server(&self, address: ConnectionAddr) -> Server {
        let find = |servers: &Mutex<Vec<Server>>| {
            servers.lock().iter().find(|one| *one.address() == address).cloned()
        };
        let known = find(&self.primaries)
            .or_else(|| find(&self.informants).filter(|_| *self.layout() == Layout::Cluster));
        known.unwrap_or_else(|| Server::new(address.clone(), &self.target.servers))
    }

    /// Who serves which slots. After `trouble` another server is asked first, in case the last is cut off.
    pub(crate) async fn discover(&self, trouble: bool) -> Result<Vec<Share>, Error> {
        let mut informants = self.informants.lock().clone();
        informants.rotate_left(usize::from(trouble));
        let (turn, Topology { shares, replicas }) = self.first_answer(&informants).await?;
        informants.rotate_left(turn);
        let mut primaries = Vec::new();
        add_new(&mut primaries, shares.iter().map(|(server, _)| server));
        if *self.layout() == Layout::Cluster {
            let members = || primaries.iter().chain(&replicas);
            let is_member = |server: &Server| members().any(|one| one.address() == server.address());
            informants.retain(|server| self.target.seeds.contains(server.address()) || is_member(server));
            add_new(&mut informants, members());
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
                let names;
                (cursor, names) = scan(&server, cursor, &pattern).await?;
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

    /// One step through the records whose names have this `start`. A cursor is a primary's own, and its address.
    pub(crate) async fn list(&self, start: &[u8], cursor: Option<&str>) -> Result<Page, Error> {
        if cursor.is_none() {
            self.discover(false).await?;
        }
        let mut primaries: Vec<_> =
            self.primaries.lock().iter().map(|it| (it.address().to_string(), it.clone())).collect();
        primaries.sort_by(|(one, _), (other, _)| one.cmp(other));
        let place = cursor.map_or(Some((0, 0)), |cursor| {
            let (own, address) = cursor.split_once(' ')?;
            Some((primaries.iter().position(|(known, _)| known == address)?, own.parse().ok()?))
        });
        let (index, own) =
            place.ok_or_else(|| Error::settings("the primary that was being scanned is one no more"))?;
        let (own, names) = scan(&primaries[index].1, own, &Keys::pattern_for(start)).await?;
        Ok(Page {
            keys: names.iter().filter_map(|name| Keys::read(name, start)).collect(),
            next: primaries.get(index + usize::from(own == 0)).map(|(address, _)| format!("{own} {address}")),
        })
    }

    /// The first answer, and whose it is.
    async fn first_answer(&self, informants: &[Server]) -> Result<(usize, Topology), Error> {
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
                Ok(topology) => return Ok((turn, topology)),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.into_iter().reduce(Error::and).unwrap_or_else(|| Error::settings("the URL has no host")))
    }

    async fn ask(&self, informant: &Server) -> Result<Topology, Error> {
        let primary = match self.layout() {
            Layout::Single => informant.clone(),
            Layout::Cluster => return self.ask_node(informant).await,
            Layout::Sentinel(service) => self.ask_sentinel(informant, service).await?,
        };
        Ok(Topology { shares: vec![(primary, 0..=0)], replicas: Vec::new() })
    }

    async fn ask_node(&self, node: &Server) -> Result<Topology, Error> {
        let ranges: Vec<Vec<Value>> = node.ask(cmd("CLUSTER").arg("SLOTS")).await.map_err(|error| {
            error.explain(
                "cluster support disabled",
                "it is not a cluster node, so leave `+cluster` out of the URL",
            )
        })?;
        let (mut known, mut shares, mut replicas) = (AHashMap::new(), Vec::new(), Vec::new());
        let mut server = |member: &Value| {
            let (host, port) = read_member(member)?;
            let address = node.neighbour(&host, port);
            Some(known.entry((host, port)).or_insert_with(|| self.server(address)).clone())
        };
        for range in &ranges {
            let [first, last, primary, others @ ..] = &range[..] else { continue };
            let slots = number(first).zip(number(last)).map(|(first, last)| first..=last);
            let slots = slots.filter(|slots| !slots.is_empty() && *slots.end() < SLOTS);
            shares.extend(server(primary).zip(slots));
            replicas.extend(others.iter().filter_map(&mut server));
        }
        if shares.is_empty() {
            return Err(node.error("it knows of no node that serves a slot"));
        }
        Ok(Topology { shares, replicas })
    }

    async fn ask_sentinel(&self, sentinel: &Server, service: &str) -> Result<Server, Error> {
        let named: Option<(String, u16)> = sentinel
            .ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service))
            .await
            .map_err(|error| {
                let error = error.explain("unknown command", "it is not a sentinel");
                error.explain("NOAUTH", "a sentinel's own password goes in `?sentinel_password=`")
            })?;
        let (host, port) =
            named.ok_or_else(|| sentinel.error(format!("it knows no primary named {service:?}")))?;
        let server = self.server(sentinel.neighbour(&host, port));
        if self.primaries.lock().iter().all(|known| known.address() != server.address()) {
            let role: Vec<Value> = server.ask(&cmd("ROLE")).await?;
            if !matches!(role.first(), Some(Value::BulkString(role)) if role == b"master") {
                return Err(server.error("a sentinel names it as the primary, but it is not one"));
            }
        }
        Ok(server)
    }
}

/// The next cursor, and some names. It keeps Redis busy for well under a millisecond.
async fn scan(server: &Server, cursor: u64, pattern: &[u8]) -> Result<(u64, Vec<Vec<u8>>), Error> {
    server.ask(cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(500)).await
}

/// The host and port of a node in the reply to `CLUSTER SLOTS`.
fn read_member(member: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = member.as_sequence()? else { return None };
    let host = from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
    // A node that has not announced the kind of name that the cluster gives out is called `?`.
    (host != "?").then_some((host, number(port)?))
}

fn number(value: &Value) -> Option<u16> {
    from_redis_value_ref(value).ok()
}

fn add_new<'a>(servers: &mut Vec<Server>, more: impl IntoIterator<Item = &'a Server>) {
    for server in more {
        if servers.iter().all(|known| known.address() != server.address()) {
            servers.push(server.clone());
        }
    }
}
