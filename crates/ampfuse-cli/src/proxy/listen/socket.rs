//! A caller's socket as hyper's HTTP/1 server sees it.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Version;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::caller::Caller;
use crate::proxy::message::read_again;

/// It has no vectored writes, so hyper joins a head and its body in one buffer, which is cheaper for small ones.
pub struct Socket {
    pub stream: TcpStream,
    pub caller: Rc<Caller>,
    /// What hyper had read and not used when it gave the socket back.
    pub unread: Bytes,
    /// hyper has answered a head that it could not parse. Its bare status was held back, so that we can give the cause.
    pub was_rejected: bool,
    resets_on_close: bool,
    /// hyper has read the end for itself, and knows what to make of it.
    has_ended: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, caller: Rc<Caller>) -> Self {
        Self { stream, caller, unread: Bytes::new(), was_rejected: false, resets_on_close: false, has_ended: false }
    }

    pub fn unreading(self, bytes: Bytes) -> Self {
        Self { unread: [bytes, self.unread].concat().into(), ..self }
    }

    pub fn reset_on_close(&mut self, resets: bool) {
        if std::mem::replace(&mut self.resets_on_close, resets) != resets {
            let _ = SockRef::from(&self.stream).set_linger(resets.then_some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if read_again(&mut self.unread, buf) {
            return Poll::Ready(Ok(()));
        }
        let room = buf.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.has_ended = buf.remaining() == room;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        if !self.caller.is_owed.get() {
            self.was_rejected = true;
            return Poll::Ready(Ok(buf.len()));
        }
        // Such a caller would take a plain close for the end of a body, however we came to close.
        if self.caller.last.get().version == Version::HTTP_10 {
            self.reset_on_close(true);
        }
        let written = Pin::new(&mut self.stream).poll_write(cx, buf);
        let stalled = &self.caller.stalled;
        stalled.set(written.is_pending().then(|| stalled.get().unwrap_or(Duration::ZERO)));
        written
    }

    /// hyper flushes whenever it has nothing left to write, so also before it waits for an answer.
    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let has_calls = self.caller.has_calls();
        self.caller.is_owed.set(has_calls);
        let minds_the_end = has_calls && !self.has_ended && !self.caller.last.get().may_half_close;
        if minds_the_end && self.stream.poll_peek(cx, &mut ReadBuf::new(&mut [0]))? == Poll::Ready(0) {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        Poll::Ready(Ok(()))
    }

    /// The socket outlives hyper's use of it: it may go on as a tunnel or as HTTP/2.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
