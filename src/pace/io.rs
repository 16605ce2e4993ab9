//! Pacing a reader or a writer by bytes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use futures::{AsyncRead, AsyncWrite};
use pin_project_lite::pin_project;
use throttlex_core::Key;

use super::meter::Meter;
use crate::Limiter;

/// The most that a reader takes from its source before it is paid for.
pub(super) const MOST_HELD: usize = 64 << 10;

pin_project! {
    /// A reader or writer with one direction paced, at a cost of 1 a byte. The other direction passes as it
    /// is, so wrap a socket twice to pace both.
    ///
    /// It has the `AsyncRead` and `AsyncWrite` of `futures` and, with the feature `tokio`, those of tokio.
    /// Buffers of any size work: they pass in pieces well below the burst. Giving up on a read or a write
    /// loses no bytes. Where no byte can ever be admitted, or the queue is full, calls fail with
    /// [`QuotaExceeded`](io::ErrorKind::QuotaExceeded), which holds the [`Denied`](crate::Denied).
    pub struct PacedIo<T> {
        #[pin]
        inner: T,
        reads: Option<Reads>,
        writes: Option<Writes>,
    }
}

/// Bytes are read first and paid for before they are handed on, so a quiet source uses no allowance.
struct Reads {
    meter: Meter,
    held: Vec<u8>,
    /// Of `held`, those before `start` have been handed on, and those before `paid` are paid for.
    start: usize,
    paid: usize,
}

/// Bytes are paid for first. What the sink does not take stays paid for the next write.
struct Writes {
    meter: Meter,
    paid: usize,
}

impl Limiter {
    /// Paces what is read from `reader`, under `key`.
    ///
    /// ```
    /// use futures::AsyncReadExt;
    ///
    /// # futures::executor::block_on(async {
    /// let limiter = throttlex::Limiter::new("1MB/s burst 64KB")?;
    /// let mut copy = Vec::new();
    /// limiter.pace_reads("alice", &[7; 100_000][..]).read_to_end(&mut copy).await?;
    /// assert_eq!(copy.len(), 100_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn pace_reads<T>(&self, key: impl Key, reader: T) -> PacedIo<T> {
        let reads = Reads { meter: Meter::new(self, key), held: Vec::new(), start: 0, paid: 0 };
        PacedIo { inner: reader, reads: Some(reads), writes: None }
    }

    /// Paces what is written to `writer`, under `key`.
    pub fn pace_writes<T>(&self, key: impl Key, writer: T) -> PacedIo<T> {
        PacedIo { inner: writer, reads: None, writes: Some(Writes { meter: Meter::new(self, key), paid: 0 }) }
    }
}

impl<T> PacedIo<T> {
    /// The reader or writer inside.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The reader or writer inside, and the bytes that were read from it but not yet handed on.
    pub fn into_parts(self) -> (T, Vec<u8>) {
        (self.inner, self.reads.map_or(Vec::new(), |mut reads| reads.held.split_off(reads.start)))
    }

    pub(super) fn inner(self: Pin<&mut Self>) -> Pin<&mut T> {
        self.project().inner
    }

    /// Reads into `buffer` by way of `read`, which is either trait's method.
    pub(super) fn poll_read_with(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
        read: impl FnOnce(Pin<&mut T>, &mut Context<'_>, &mut [u8]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let this = self.project();
        let Some(Reads { meter, held, start, paid }) = this.reads.as_mut().filter(|_| !buffer.is_empty())
        else {
            return read(this.inner, cx, buffer);
        };
        if *start == held.len() {
            let room = buffer.len().min(meter.piece()).min(MOST_HELD);
            let length = ready!(read(this.inner, cx, &mut buffer[..room]))?;
            (*start, *paid) = (0, 0);
            held.clear();
            held.extend_from_slice(&buffer[..length]);
        }
        if *start == *paid && *paid < held.len() {
            *paid += ready!(meter.poll_pay_bytes(cx, held.len() - *paid))?;
        }
        let length = buffer.len().min(*paid - *start);
        buffer[..length].copy_from_slice(&held[*start..][..length]);
        *start += length;
        Poll::Ready(Ok(length))
    }

    /// Writes from `buffer` by way of `write`, which is either trait's method.
    pub(super) fn poll_write_with(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
        write: impl FnOnce(Pin<&mut T>, &mut Context<'_>, &[u8]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let this = self.project();
        let Some(Writes { meter, paid }) = this.writes.as_mut().filter(|_| !buffer.is_empty()) else {
            return write(this.inner, cx, buffer);
        };
        if *paid == 0 {
            *paid = ready!(meter.poll_pay_bytes(cx, buffer.len()))?;
        }
        let written = ready!(write(this.inner, cx, &buffer[..buffer.len().min(*paid)]))?;
        *paid = paid.saturating_sub(written);
        Poll::Ready(Ok(written))
    }
}

impl<T: AsyncRead> AsyncRead for PacedIo<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_read_with(cx, buffer, T::poll_read)
    }
}

impl<T: AsyncWrite> AsyncWrite for PacedIo<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, buffer, T::poll_write)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_flush(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_close(cx)
    }
}

impl<T: fmt::Debug> fmt::Debug for PacedIo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PacedIo").field(&self.inner).finish()
    }
}
