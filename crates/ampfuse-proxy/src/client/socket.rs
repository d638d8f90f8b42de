//! A connection to an upstream, as hyper and h2 see it.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::{ReadLimit, Stream};

pub struct UpstreamSocket {
    pub stream: Stream,
    /// A write met a reset, which the kernel reports only once.
    was_reset: bool,
    is_full: bool,
    read_limit: ReadLimit,
    has_read: Option<Rc<Cell<bool>>>,
}

impl UpstreamSocket {
    pub fn new(stream: Stream) -> Self {
        Self { stream, was_reset: false, is_full: false, read_limit: ReadLimit::default(), has_read: None }
    }

    /// Each read sets `has_read`.
    pub fn for_http2(stream: Stream, has_read: Rc<Cell<bool>>) -> Self {
        Self { read_limit: ReadLimit::none(), has_read: Some(has_read), ..Self::new(stream) }
    }

    /// `None` if the latest write had to wait, since its writer then still holds bytes.
    pub fn into_flushed(self) -> Option<Stream> {
        (!self.is_full).then_some(self.stream)
    }

    /// An upstream may answer and close while we are still sending. hyper would report the failed write and lose that
    /// answer, so the write is let go. The read that follows finds either the answer or the same broken connection.
    #[inline]
    fn unless_closed<T>(&mut self, written: Poll<io::Result<T>>, instead: T) -> Poll<io::Result<T>> {
        self.is_full = written.is_pending();
        Poll::Ready(match ready!(written) {
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                self.was_reset |= error.kind() == io::ErrorKind::ConnectionReset;
                Ok(instead)
            }
            written => written,
        })
    }
}

impl AsyncRead for UpstreamSocket {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        let Self { read_limit, stream, .. } = &mut *self;
        ready!(read_limit.poll_read(stream, cx, buf))?;
        if let Some(has_read) = &self.has_read {
            has_read.set(true);
        }
        // A plain end here would pass for the end of a body that has no length.
        let is_cut_short = self.was_reset && buf.remaining() == room;
        Poll::Ready(if is_cut_short { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for UpstreamSocket {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.unless_closed(written, buf.len())
    }

    /// With this hyper sends a body from where it lies. Otherwise it copies it to a buffer, which grows and stays
    /// large.
    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.unless_closed(written, bufs.iter().map(|buf| buf.len()).sum())
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.unless_closed(flushed, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.stream.as_tcp().is_none() {
            // TLS's closing alert is a courtesy, and not worth waiting for an upstream that has stopped reading.
            let _ = Pin::new(&mut self.stream).poll_shutdown(cx);
        }
        Poll::Ready(Ok(()))
    }
}
