//! Real servers on loopback for ThrottleX's tests and benchmarks.
//!
//! Everything here listens on a free port of 127.0.0.1, blocks until it is ready, panics if it cannot get
//! there, and stops when dropped. The programs are `redis-server`, `nutcracker`, `nginx` and `pg_ctl`, or what
//! `REDIS_SERVER`, `TWEMPROXY_PROGRAM`, `NGINX_PROGRAM` and `PG_CTL` name.

mod cluster;
mod nginx;
mod port;
#[cfg(unix)]
mod postgres;
mod process;
mod proxy;
mod relay;
mod sentinel;
mod server;
mod twemproxy;
mod wait;

pub use cluster::Cluster;
pub use nginx::Nginx;
pub use port::Port;
#[cfg(unix)]
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use relay::Relay;
pub use sentinel::Sentinel;
pub use server::Redis;
pub use twemproxy::Twemproxy;
pub use wait::wait_until;
