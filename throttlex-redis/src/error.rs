//! Why a store cannot be made, or a server cannot be used.

use std::fmt;

/// Why a [`RedisStore`](crate::RedisStore) cannot be made or cannot reach Redis.
///
/// It never holds a password or a private key. `Debug` shows what `Display` does, so returning one from
/// `main` reads well.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL or a setting cannot be used.
    #[error("bad Redis settings: {0}")]
    Settings(String),
    /// A server cannot be reached, or has refused.
    #[error("Redis at {address}: {cause}")]
    Server {
        /// Its host and port, or the path of its socket.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// A server has not answered in time.
    #[error("Redis at {address} does not answer")]
    Silent {
        /// Its host and port, or the path of its socket.
        address: String,
    },
    /// The store's thread cannot be started, or has ended.
    #[error("the Redis store's thread is not running: {0}")]
    Thread(String),
}

impl Error {
    /// What two servers have failed with, as one error. It is silence only if both are.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Server { address, cause }, other) | (other, Self::Server { address, cause }) => {
                Self::Server { address, cause: format!("{cause}; {other}") }
            }
            (first, _) => first,
        }
    }

    pub(crate) fn settings(cause: impl ToString) -> Self {
        Self::Settings(cause.to_string())
    }

    pub(crate) fn thread(cause: impl ToString) -> Self {
        Self::Thread(cause.to_string())
    }

    pub(crate) fn ended() -> Self {
        Self::thread("it has ended")
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Refuses settings for which something does not hold.
pub(crate) fn require(holds: bool, otherwise: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::settings(otherwise)) }
}
