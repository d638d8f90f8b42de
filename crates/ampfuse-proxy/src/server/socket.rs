//! A caller's socket as hyper's HTTP/1 server sees it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Version;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::downstream::{DownstreamConnection, LargeBufferPermit};
use crate::net::{ReadLimit, Stream};

/// The size of hyper's read buffer until a read fills it.
const FIRST_BUFFER: usize = 8 << 10;

pub struct DownstreamSocket {
    pub stream: Stream,
    downstream: Rc<DownstreamConnection>,
    /// hyper could not parse a head. Its bare 400 cannot be configured, so we discard that and write one with the
    /// cause.
    pub was_rejected: bool,
    resets_on_close: bool,
    /// hyper has itself read the end of the stream, so we need not look for it.
    has_ended: bool,
    read_limit: ReadLimit,
    has_large_buffers: bool,
    large_buffer_permit: Option<LargeBufferPermit>,
}

impl DownstreamSocket {
    pub fn new(stream: Stream, downstream: Rc<DownstreamConnection>) -> Self {
        Self {
            stream,
            downstream,
            was_rejected: false,
            resets_on_close: false,
            has_ended: false,
            read_limit: ReadLimit::default(),
            has_large_buffers: false,
            large_buffer_permit: None,
        }
    }

    pub fn reset_on_close(&mut self, resets: bool) {
        if std::mem::replace(&mut self.resets_on_close, resets) != resets
            && let Some(tcp) = self.stream.as_tcp()
        {
            let _ = SockRef::from(tcp).set_linger(resets.then_some(Duration::ZERO));
        }
    }

    #[inline]
    fn note_stall<T>(&self, written: Poll<T>) -> Poll<T> {
        self.downstream.stalled.update(|time| written.is_pending().then(|| time.unwrap_or(Duration::ZERO)));
        written
    }

    /// In a burst, large buffers would pile up faster than the sweep frees them. So only a few connections keep theirs.
    fn keep_or_release_large_buffers(&mut self) {
        self.large_buffer_permit = self.downstream.server.connections.large_buffer_permit();
        if self.large_buffer_permit.is_none() {
            self.downstream.should_release_buffers.set(true);
        }
    }
}

impl AsyncRead for DownstreamSocket {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        let Self { read_limit, stream, .. } = &mut *self;
        ready!(read_limit.poll_read(stream, cx, buf))?;
        self.has_ended = buf.remaining() == room;
        self.has_large_buffers |= room - buf.remaining() >= FIRST_BUFFER;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for DownstreamSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    /// With this hyper does not copy a body into its write buffer, which therefore never grows.
    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !self.downstream.has_answer_to_write.get() {
            self.was_rejected = true;
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        // An HTTP/1.0 caller takes a plain close for the end of the body, so an abort must be a reset.
        if self.downstream.last.get().version == Version::HTTP_10 {
            self.reset_on_close(true);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.note_stall(written)
    }

    /// hyper flushes whenever it has nothing left to write, so also before it waits for an answer.
    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        ready!(self.note_stall(flushed))?;
        let has_calls = self.downstream.has_calls();
        let ends_answer = self.downstream.has_answer_to_write.replace(has_calls) && !has_calls;
        if ends_answer && self.has_large_buffers && self.large_buffer_permit.is_none() {
            self.keep_or_release_large_buffers();
        }
        let watches_for_hang_up = has_calls && !self.has_ended && !self.downstream.last.get().may_half_close;
        if watches_for_hang_up && self.stream.has_ended(cx)? {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        Poll::Ready(Ok(()))
    }

    /// The socket outlives hyper's use of it: it may go on as a tunnel or as HTTP/2.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
