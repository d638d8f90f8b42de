//! A byte stream of any kind, which can take back bytes that were read from it too early.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A stream that cannot be peeked at is read ahead by this much, which is one TLS record.
const READ_AHEAD: usize = 16 << 10;
/// Copying up to this much into one piece costs less than the kernel's vectored write.
const MAX_JOINED: usize = 4 << 10;

pub struct Stream {
    pub(super) kind: StreamKind,
    pub(super) unread: Bytes,
}

/// TCP is told apart because only it can be spliced, and because it is worth reading without a virtual call.
pub(super) enum StreamKind {
    Tcp(TcpStream),
    Other(Box<dyn Duplex>),
}

pub(super) trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

impl From<TcpStream> for Stream {
    fn from(stream: TcpStream) -> Self {
        Self { kind: StreamKind::Tcp(stream), unread: Bytes::new() }
    }
}

impl Stream {
    /// For TLS, or a stream of an HTTP/2 connection.
    pub fn boxed(stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Self {
        Self { kind: StreamKind::Other(Box::new(stream)), unread: Bytes::new() }
    }

    pub fn as_tcp(&self) -> Option<&TcpStream> {
        if let StreamKind::Tcp(stream) = &self.kind { Some(stream) } else { None }
    }

    /// Makes `bytes` the next to be read.
    pub fn rewind(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    /// Whether the peer has closed its half, with nothing left to read. If nothing has come, the task is woken later.
    pub fn has_ended(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        match &mut self.kind {
            _ if !self.unread.is_empty() => Ok(false),
            StreamKind::Tcp(stream) => Ok(stream.poll_peek(cx, &mut ReadBuf::new(&mut [0]))? == Poll::Ready(0)),
            StreamKind::Other(stream) => {
                let mut record = [MaybeUninit::uninit(); READ_AHEAD];
                let mut buf = ReadBuf::uninit(&mut record);
                let has_read = Pin::new(stream).poll_read(cx, &mut buf)?.is_ready();
                self.unread = Bytes::copy_from_slice(buf.filled());
                Ok(has_read && self.unread.is_empty())
            }
        }
    }

    /// Ready once a read would find bytes, the end or an error. It needs no buffer while it waits.
    pub fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(stream) = self.as_tcp().filter(|_| self.unread.is_empty()) {
            return stream.poll_read_ready(cx).map(drop);
        }
        if self.has_ended(cx).unwrap_or(true) || !self.unread.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub fn readable(&mut self) -> impl Future<Output = ()> {
        std::future::poll_fn(|cx| self.poll_readable(cx))
    }

    /// The bytes that were rewound or read ahead.
    pub fn unread(&self) -> &[u8] {
        &self.unread
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        match &mut self.kind {
            StreamKind::Tcp(stream) => Pin::new(stream).poll_read(cx, buf),
            StreamKind::Other(stream) => Pin::new(stream).poll_read(cx, buf),
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        match &mut self.kind {
            StreamKind::Tcp(stream) => Pin::new(stream).poll_write(cx, buf),
            StreamKind::Other(stream) => Pin::new(stream).poll_write(cx, buf),
        }
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match (bufs, &mut self.kind) {
            ([only], _) => self.poll_write(cx, only),
            _ if bufs.iter().map(|buf| buf.len()).sum::<usize>() <= MAX_JOINED => {
                let mut space = [MaybeUninit::uninit(); MAX_JOINED];
                let mut joined = ReadBuf::uninit(&mut space);
                bufs.iter().for_each(|buf| joined.put_slice(buf));
                self.poll_write(cx, joined.filled())
            }
            (_, StreamKind::Tcp(stream)) => Pin::new(stream).poll_write_vectored(cx, bufs),
            (_, StreamKind::Other(stream)) => Pin::new(stream).poll_write_vectored(cx, bufs),
        }
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.kind {
            StreamKind::Tcp(_) => Poll::Ready(Ok(())),
            StreamKind::Other(stream) => Pin::new(stream).poll_flush(cx),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.kind {
            StreamKind::Tcp(stream) => Pin::new(stream).poll_shutdown(cx),
            StreamKind::Other(stream) => Pin::new(stream).poll_shutdown(cx),
        }
    }
}
