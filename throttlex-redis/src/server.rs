//! One server, and the pool of connections to it.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bb8::{ManageConnection, Pool, PooledConnection};
use futures::future::{Either, select, select_all};
use redis::aio::ConnectionLike;
use redis::{
    Cmd, ConnectionAddr, ErrorKind, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, Value,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::connector::{Connector, Socket};
use crate::error::Error;

/// How much longer than a few round trips a server may take over a `PING` or a survey.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long it has to answer a [query](Server::query).
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// How many seconds a connection may take, with its login. Another attempt starts in each of them, as a
/// silent one may be lost and not just slow.
const CONNECT_SECONDS: u64 = 10;
/// A connection that has lain in the pool for longer may have been forgotten by a NAT.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// A Redis server or a sentinel. A node keeps one of its connections, since only one keeps calls in order,
/// and questions about the layout and clearing borrow others.
#[derive(Clone)]
pub(crate) struct Server {
    pool: Pool<Manager>,
    shared: Arc<Shared>,
}

pub(crate) type Connection = PooledConnection<'static, Manager>;

pub(crate) struct Manager {
    connector: Connector,
    shared: Arc<Shared>,
}

pub(crate) struct Pooled {
    pub(crate) socket: Socket,
    /// When it last had a reply.
    pub(crate) used: Instant,
    /// How long its last `PING` took.
    pub(crate) round_trip: Duration,
    generation: u64,
    is_new: bool,
}

struct Shared {
    address: ConnectionAddr,
    /// Connections that were made before this last rose are not used again.
    generation: AtomicU64,
    /// Why the last attempt to connect failed. bb8 would keep that from those who wait.
    failure: watch::Sender<Option<Error>>,
}

impl Server {
    /// Connects to nothing yet. Must be called on the store's thread.
    pub(crate) fn new(address: ConnectionAddr, connector: &Connector) -> Self {
        let shared =
            Arc::new(Shared { address, generation: AtomicU64::new(0), failure: watch::Sender::new(None) });
        let pool = Pool::builder().max_size(4).retry_connection(false);
        let pool = pool.connection_timeout(Duration::from_secs(CONNECT_SECONDS));
        Self {
            pool: pool.build_unchecked(Manager { connector: connector.clone(), shared: shared.clone() }),
            shared,
        }
    }

    pub(crate) fn address(&self) -> &ConnectionAddr {
        &self.shared.address
    }

    /// The address of another server that this one has named. An empty host is its own.
    pub(crate) fn neighbour(&self, new_host: &str, new_port: u16) -> ConnectionAddr {
        let mut address = self.address().clone();
        if let ConnectionAddr::Tcp(host, port) = &mut address {
            *port = new_port;
            if !new_host.is_empty() {
                *host = new_host.into();
            }
        }
        address
    }

    /// A connection that has just answered.
    pub(crate) async fn connection(&self) -> Result<Connection, Error> {
        let mut failure = self.shared.failure.subscribe();
        let error = match select(pin!(self.pool.get_owned()), pin!(failure.changed())).await {
            Either::Left((Ok(connection), _)) => return Ok(connection),
            _ => self.shared.failure.borrow().clone(),
        };
        Err(error.unwrap_or_else(|| self.shared.silent()))
    }

    /// Runs one command.
    pub(crate) async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        self.query(Pipeline::new().add_command(command.clone())).await.map(|(reply,)| reply)
    }

    /// Runs several commands.
    pub(crate) async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Error> {
        let mut connection = self.connection().await?;
        let reply = timeout(QUERY_TIMEOUT, commands.query_async(&mut connection.socket.redis)).await;
        connection.used = Instant::now();
        reply.map_err(|_| self.shared.silent())?.map_err(|error| self.error(error))
    }

    /// Runs quick commands on one connection, and gives each one's reply, which may be an error.
    pub(crate) async fn exchange(
        &self,
        pooled: &mut Pooled,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, Error> {
        self.shared.exchange(pooled, commands).await
    }

    pub(crate) async fn ping(&self, pooled: &mut Pooled) -> Result<(), Error> {
        self.shared.ping(pooled).await
    }

    /// Closes each of the present connections when it is next returned or asked for. Whatever has broken one
    /// has most likely broken all.
    pub(crate) fn distrust(&self) {
        self.shared.generation.fetch_add(1, Relaxed);
    }

    pub(crate) fn error(&self, cause: impl fmt::Display) -> Error {
        self.shared.error(cause)
    }
}

impl Shared {
    fn error(&self, cause: impl fmt::Display) -> Error {
        Error::server(self.address.to_string(), cause.to_string())
    }

    fn silent(&self) -> Error {
        Error::Silent { address: self.address.to_string() }
    }

    async fn exchange(&self, pooled: &mut Pooled, commands: &Pipeline) -> Result<Vec<Value>, Error> {
        let wait = REPLY_TIMEOUT + 4 * pooled.round_trip;
        let replies = pooled.socket.redis.req_packed_commands(commands, 0, commands.len());
        let replies = timeout(wait, replies).await.map_err(|_| self.silent())?;
        pooled.used = Instant::now();
        replies.map_err(|error| self.error(format!("the connection was lost: {error}")))
    }

    async fn ping(&self, pooled: &mut Pooled) -> Result<(), Error> {
        let start = Instant::now();
        if let [Value::ServerError(error)] = &self.exchange(pooled, Pipeline::new().ping()).await?[..] {
            return Err(self.error(error));
        }
        pooled.round_trip = start.elapsed();
        Ok(())
    }
}

impl Manager {
    async fn open(&self) -> Result<Pooled, Error> {
        let login = self.connector.login().await.map_err(|cause| self.shared.error(cause))?;
        let attempts = (0..CONNECT_SECONDS).map(|second| Box::pin(self.attempt(second, &login)));
        select_all(attempts).await.0.map_err(|error| match error.kind() {
            _ if error.to_string().contains("max number of clients") => {
                self.shared.error("it has reached its maxclients")
            }
            ErrorKind::AuthenticationFailed => {
                self.shared.error(why_refused(&error.to_string())).into_refusal()
            }
            // Its replies are not Redis's.
            ErrorKind::Parse => self.shared.error(error).into_refusal(),
            _ if error.is_timeout() => self.shared.silent(),
            _ => self.shared.error(error),
        })
    }

    async fn attempt(&self, after_seconds: u64, login: &RedisConnectionInfo) -> Result<Pooled, RedisError> {
        if after_seconds > 0 {
            sleep(Duration::from_secs(after_seconds)).await;
        }
        let mut socket = self.connector.open(&self.shared.address, login).await?;
        let start = Instant::now();
        redis::cmd("PING").exec_async(&mut socket.redis).await?;
        let generation = self.shared.generation.load(Relaxed);
        Ok(Pooled { socket, used: Instant::now(), round_trip: start.elapsed(), generation, is_new: true })
    }
}

impl ManageConnection for Manager {
    type Connection = Pooled;
    type Error = Error;

    async fn connect(&self) -> Result<Pooled, Error> {
        let opened = timeout(Duration::from_secs(CONNECT_SECONDS), self.open()).await;
        let opened = opened.unwrap_or_else(|_| Err(self.shared.silent()));
        if let Err(error) = &opened {
            self.shared.failure.send_replace(Some(error.clone()));
        }
        opened
    }

    async fn is_valid(&self, pooled: &mut Pooled) -> Result<(), Error> {
        if self.has_broken(pooled) || pooled.used.elapsed() > STALE_AFTER {
            return Err(self.shared.error("the connection may have failed"));
        }
        if std::mem::take(&mut pooled.is_new) {
            return Ok(());
        }
        self.shared.ping(pooled).await
    }

    fn has_broken(&self, pooled: &mut Pooled) -> bool {
        pooled.generation != self.shared.generation.load(Relaxed)
    }
}

/// Why a login was refused. The server's own words are not passed on, as they can quote the password.
fn why_refused(reply: &str) -> &'static str {
    if reply.contains("protected mode") {
        "it is in protected mode"
    } else if reply.contains("without any password configured") {
        "it was given a password, and has none"
    } else {
        "the user name or the password was refused"
    }
}
