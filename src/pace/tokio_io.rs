//! tokio's I/O traits for a paced reader or writer.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::PacedIo;

impl<T: AsyncRead> AsyncRead for PacedIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Initializing all of a huge buffer for every small piece would take quadratic time.
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(super::io::MOST_HELD));
        let read = self.poll_read_with(cx, room, |inner, cx, room| {
            let mut room = ReadBuf::new(room);
            inner.poll_read(cx, &mut room).map_ok(|()| room.filled().len())
        });
        read.map_ok(|length| buffer.advance(length))
    }
}

impl<T: AsyncWrite> AsyncWrite for PacedIo<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, buffer, T::poll_write)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_shutdown(cx)
    }
}
