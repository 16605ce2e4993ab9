//! One server, and the pool of connections to it.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bb8_redis::RedisConnectionManager;
use bb8_redis::bb8::{ManageConnection, Pool, PooledConnection};
use futures::future::{Either, select};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    Cmd, ConnectionAddr, ErrorKind, FromRedisValue, IntoConnectionInfo, Pipeline, ProtocolVersion,
    RedisConnectionInfo, RedisError,
};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::error::Error;

/// How long a server has to answer a `PING`.
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// How long it has to give a connection or to answer a [query](Server::query).
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// A Redis server or a sentinel. A node keeps one of its connections, since only one keeps calls in order,
/// and questions about the layout and clearing borrow others.
#[derive(Clone)]
pub(crate) struct Server {
    pool: Pool<Manager>,
    shared: Arc<Shared>,
}

pub(crate) type Connection = PooledConnection<'static, Manager>;

pub(crate) struct Manager {
    redis: RedisConnectionManager,
    shared: Arc<Shared>,
}

pub(crate) struct Pooled {
    pub(crate) redis: MultiplexedConnection,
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
    pub(crate) fn new(address: ConnectionAddr, login: &RedisConnectionInfo) -> Result<Self, Error> {
        // Replies are read as RESP2, and `CLIENT SETINFO` would be one more command to allow.
        let login = login.clone().set_protocol(ProtocolVersion::RESP2).set_skip_set_lib_name();
        let info = address.clone().into_connection_info().map_err(Error::settings)?;
        let info = info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let redis = RedisConnectionManager::new(info).map_err(Error::settings)?;
        let shared =
            Arc::new(Shared { address, generation: AtomicU64::new(0), failure: watch::Sender::new(None) });
        let pool = Pool::builder().max_size(4).retry_connection(false).connection_timeout(QUERY_TIMEOUT);
        Ok(Self { pool: pool.build_unchecked(Manager { redis, shared: shared.clone() }), shared })
    }

    pub(crate) fn address(&self) -> &ConnectionAddr {
        &self.shared.address
    }

    /// The address of another server that this one has named. An empty host is its own.
    pub(crate) fn neighbour(&self, new_host: &str, new_port: u16) -> ConnectionAddr {
        let mut address = self.address().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut address {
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
        let reply = timeout(QUERY_TIMEOUT, commands.query_async(&mut connection.redis)).await;
        reply.map_err(|_| self.shared.silent())?.map_err(|error| self.error(error))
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
        Error::Server { address: self.address.to_string(), cause: cause.to_string() }
    }

    fn silent(&self) -> Error {
        Error::Silent { address: self.address.to_string() }
    }
}

impl Manager {
    async fn open(&self) -> Result<Pooled, RedisError> {
        let generation = self.shared.generation.load(Relaxed);
        let mut redis = self.redis.connect().await?;
        // Silence is timed by the node, which knows what a backlog is.
        redis.set_response_timeout(Duration::MAX);
        self.ping(&mut redis).await?;
        Ok(Pooled { redis, generation, is_new: true })
    }

    async fn ping(&self, redis: &mut MultiplexedConnection) -> Result<(), RedisError> {
        timeout(PING_TIMEOUT, self.redis.is_valid(redis)).await.map_err(std::io::Error::from)?
    }
}

impl ManageConnection for Manager {
    type Connection = Pooled;
    type Error = Error;

    async fn connect(&self) -> Result<Pooled, Error> {
        let opened = self.open().await.map_err(|error| match error.kind() {
            ErrorKind::AuthenticationFailed => self.shared.error(why_refused(&error.to_string())),
            _ if error.is_timeout() => self.shared.silent(),
            _ => self.shared.error(error),
        });
        if let Err(error) = &opened {
            self.shared.failure.send_replace(Some(error.clone()));
        }
        opened
    }

    async fn is_valid(&self, pooled: &mut Pooled) -> Result<(), Error> {
        if self.has_broken(pooled) {
            return Err(self.shared.error("another connection has failed"));
        }
        if std::mem::take(&mut pooled.is_new) {
            return Ok(());
        }
        self.ping(&mut pooled.redis).await.map_err(|error| self.shared.error(error))
    }

    fn has_broken(&self, pooled: &mut Pooled) -> bool {
        pooled.generation != self.shared.generation.load(Relaxed)
    }
}

/// Why a login was refused. The server's own words are not passed on, as they can quote the password.
fn why_refused(reply: &str) -> &'static str {
    if reply.contains("max number of clients") {
        "it has reached its maxclients"
    } else if reply.contains("protected mode") {
        "it is in protected mode"
    } else if reply.contains("without any password configured") {
        "it was given a password, and has none"
    } else {
        "the user name or the password was refused"
    }
}
