//! The peer on Redis, which is what one would write by hand: one script call for each decision.

use redis::IntoConnectionInfo;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;

/// A day, in microseconds.
pub const DAY: u64 = 86_400_000_000;

/// The least that a token bucket in Redis can be: one number, the time at which it is empty. Its arguments are
/// the count and the period in microseconds, and it returns what is left, or -1.
pub const BUCKET: &str = "
local time = redis.call('TIME')
local now, count, period = time[1] * 1e6 + time[2], tonumber(ARGV[1]), tonumber(ARGV[2])
local empty = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + period / count
if empty - now > period then return -1 end
redis.call('SET', KEYS[1], empty, 'PX', math.ceil((empty - now) / 1000))
return math.floor((period - (empty - now)) * count / period)";

/// A script that Redis has loaded, and the limit that it is called with.
pub struct Script {
    /// What `SCRIPT LOAD` gave.
    pub digest: String,
    /// The limit's count.
    pub count: u64,
    /// The limit's period, in microseconds.
    pub period: u64,
}

impl Script {
    /// Makes one decision. Panics if Redis fails.
    pub async fn admits(&self, connection: &mut MultiplexedConnection, key: &str) -> bool {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.digest).arg(1).arg(key).arg(self.count).arg(self.period);
        command.query_async::<i64>(connection).await.unwrap() >= 0
    }
}

/// A connection with `TCP_NODELAY`, as `RedisStore`'s are. Panics if there is no Redis at `url`.
pub async fn connect(url: &str) -> MultiplexedConnection {
    let info = url.into_connection_info().unwrap().set_tcp_settings(TcpSettings::default().set_nodelay(true));
    redis::Client::open(info).unwrap().get_multiplexed_async_connection().await.unwrap()
}
