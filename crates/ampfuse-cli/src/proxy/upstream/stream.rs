//! A connection to an upstream, with or without TLS.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::proxy::tunnel::End;

/// It has no vectored writes, for the same reason as a caller's socket.
pub struct Stream {
    inner: Inner,
    /// What an egress proxy's answer had behind it.
    unread: Bytes,
}

enum Inner {
    Plain(TcpStream),
    Secure(Box<TlsStream<TcpStream>>),
}

impl Stream {
    pub fn plain(stream: TcpStream, unread: Bytes) -> Self {
        Self { inner: Inner::Plain(stream), unread }
    }

    pub fn secure(stream: TlsStream<TcpStream>) -> Self {
        Self { inner: Inner::Secure(stream.into()), unread: Bytes::new() }
    }

    pub fn into_end(self, unread: Bytes) -> End {
        match self.inner {
            Inner::Plain(stream) => End::tcp(stream, unread),
            Inner::Secure(stream) => End::other(stream, unread),
        }
    }
}

/// An upstream may answer and close while we are still sending. hyper would report the failed write and lose that
/// answer, so the write is let go. The read that follows finds either the answer or the same broken connection.
fn unless_closed<T>(written: Poll<io::Result<T>>, instead: T) -> Poll<io::Result<T>> {
    written.map(|result| match result {
        Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Ok(instead),
        result => result,
    })
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        match &mut self.inner {
            Inner::Plain(stream) => Pin::new(stream).poll_read(cx, buf),
            // Many servers close with no TLS alert. HTTP's own framing shows whether anything is missing.
            Inner::Secure(stream) => Pin::new(stream).poll_read(cx, buf).map(|result| match result {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
                result => result,
            }),
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = match &mut self.inner {
            Inner::Plain(stream) => Pin::new(stream).poll_write(cx, buf),
            Inner::Secure(stream) => Pin::new(stream).poll_write(cx, buf),
        };
        unless_closed(written, buf.len())
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.inner {
            Inner::Plain(_) => Poll::Ready(Ok(())),
            Inner::Secure(stream) => unless_closed(Pin::new(stream).poll_flush(cx), ()),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.inner {
            Inner::Plain(_) => Poll::Ready(Ok(())),
            // The alert is a courtesy, and not worth waiting for an upstream that has stopped reading.
            Inner::Secure(stream) => Poll::Ready(Ok(drop(Pin::new(stream).poll_shutdown(cx)))),
        }
    }
}
