//! Adapters that slow a stream, a reader or a writer down to a limiter's rate.
//!
//! They are made by [`Limiter::pace`](crate::Limiter::pace), [`pace_reads`](crate::Limiter::pace_reads) and
//! [`pace_writes`](crate::Limiter::pace_writes). Adapters with one limiter and key share its allowance, first
//! in, first out.

mod io;
mod meter;
mod stream;
#[cfg(feature = "tokio")]
mod tokio_io;

pub use io::PacedIo;
pub use stream::{PacedStream, Refused};
