//! A connection to an upstream, with or without TLS.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::proxy::message::read_again;
use crate::proxy::tunnel::End;

/// It has no vectored writes, for the same reason as a caller's socket.
pub struct Stream {
    inner: Inner,
    /// What an egress proxy's answer had behind it.
    unread: Bytes,
    /// A write met a reset, which the kernel reports only once.
    was_reset: bool,
}

enum Inner {
    Plain(TcpStream),
    Secure(Box<TlsStream<TcpStream>>),
}

impl Stream {
    pub fn plain(stream: TcpStream, unread: Bytes) -> Self {
        Self { inner: Inner::Plain(stream), unread, was_reset: false }
    }

    pub fn secure(stream: TlsStream<TcpStream>) -> Self {
        Self { inner: Inner::Secure(stream.into()), unread: Bytes::new(), was_reset: false }
    }

    pub fn into_end(self, unread: Bytes) -> End {
        match self.inner {
            Inner::Plain(stream) => End::tcp(stream, unread),
            Inner::Secure(stream) => End::other(stream, unread),
        }
    }

    /// An upstream may answer and close while we are still sending. hyper would report the failed write and lose that
    /// answer, so the write is let go. The read that follows finds either the answer or the same broken connection.
    fn unless_closed<T>(&mut self, written: io::Result<T>, instead: T) -> io::Result<T> {
        match written {
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                self.was_reset |= error.kind() == ErrorKind::ConnectionReset;
                Ok(instead)
            }
            written => written,
        }
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if read_again(&mut self.unread, buf) {
            return Poll::Ready(Ok(()));
        }
        let room = buf.remaining();
        ready!(match &mut self.inner {
            Inner::Plain(stream) => Pin::new(stream).poll_read(cx, buf),
            Inner::Secure(stream) => Pin::new(stream).poll_read(cx, buf),
        })?;
        // A plain end here would pass for the end of a body that has no length.
        let is_cut_short = self.was_reset && buf.remaining() == room;
        Poll::Ready(if is_cut_short { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = match &mut self.inner {
            Inner::Plain(stream) => Pin::new(stream).poll_write(cx, buf),
            Inner::Secure(stream) => Pin::new(stream).poll_write(cx, buf),
        };
        written.map(|written| self.unless_closed(written, buf.len()))
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.inner {
            Inner::Plain(_) => Poll::Ready(Ok(())),
            Inner::Secure(stream) => Pin::new(stream).poll_flush(cx).map(|done| self.unless_closed(done, ())),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Inner::Secure(stream) = &mut self.inner {
            // The alert is a courtesy, and not worth waiting for an upstream that has stopped reading.
            let _ = Pin::new(stream).poll_shutdown(cx);
        }
        Poll::Ready(Ok(()))
    }
}
