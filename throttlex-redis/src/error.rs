//! Why a store cannot be made, or a server cannot be used.

use std::fmt;

use throttlex_core::StoreError;

/// Words of the replies by which a server turns a client away for as long as nobody changes a setting.
const REFUSALS: [&str; 14] = [
    "NOAUTH",
    "WRONGPASS",
    "NOPERM",
    "DENIED",
    "READONLY",
    "MOVED",
    "CROSSSLOT",
    "unknown command",
    "ACL failure",
    "The user executing the script",
    "DB index is out of range",
    "SELECT is not allowed",
    "cluster support disabled",
    "peer certificate",
];
/// Words of the replies that a server gives before it has written anything, while it cannot serve for now.
const OUTAGES: [&str; 7] = ["LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "OOM", "MISCONF", "NOREPLICAS"];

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
    /// A `Server` that turns this client away. Callers get it as that.
    #[doc(hidden)]
    #[error("Redis at {address}: {cause}")]
    Refused { address: String, cause: String },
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
    /// What a server has answered, or why it has not.
    pub(crate) fn server(address: String, cause: String) -> Self {
        let is_refusal = REFUSALS.iter().any(|words| cause.contains(words));
        let error = Self::Server { address, cause };
        if is_refusal { error.into_refusal() } else { error }
    }

    /// Puts an `explanation` before a server's own cause, if that has these `words`.
    pub(crate) fn explain(mut self, words: &str, explanation: &str) -> Self {
        if let Self::Server { cause, .. } | Self::Refused { cause, .. } = &mut self
            && cause.contains(words)
        {
            *cause = format!("{explanation} ({cause})");
        }
        self
    }

    pub(crate) fn into_refusal(self) -> Self {
        if let Self::Server { address, cause } = self { Self::Refused { address, cause } } else { self }
    }

    pub(crate) fn into_public(self) -> Self {
        if let Self::Refused { address, cause } = self { Self::Server { address, cause } } else { self }
    }

    /// The error of a call that has not run.
    pub(crate) fn of_unapplied_call(self) -> StoreError {
        match self {
            Self::Refused { .. } => StoreError::refused(self.into_public()),
            _ => StoreError::failed(self).unapplied(),
        }
    }

    /// The error of a call that got this as its reply.
    pub(crate) fn of_answered_call(self) -> StoreError {
        match &self {
            Self::Server { cause, .. } if !OUTAGES.iter().any(|word| cause.contains(word)) => {
                StoreError::failed(self)
            }
            _ => self.of_unapplied_call(),
        }
    }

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
