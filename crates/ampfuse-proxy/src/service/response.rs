//! The body of whatever goes back to a caller.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::Tunnel;
use super::watchdog::WatchedBody;
use crate::error::ProxyError;

pub enum ResponseBody {
    /// An answer of our own, or a static fallback.
    Whole(Bytes),
    Relayed(WatchedBody),
    /// No body: the connection itself carries on.
    Tunnel(Box<Tunnel>),
}

impl ResponseBody {
    const EMPTY: Self = Self::Whole(Bytes::new());

    pub fn is_relayed(&self) -> bool {
        matches!(self, Self::Relayed(_))
    }

    /// For how long its caller may leave it unread.
    pub fn idle_timeout(&self) -> Option<Duration> {
        if let Self::Relayed(body) = self { body.idle_timeout() } else { None }
    }

    /// Empties a body of our own, as for HEAD, and returns the length that it had.
    pub fn strip_body(&mut self) -> Option<usize> {
        let Self::Whole(body) = self else { return None };
        Some(std::mem::take(body).len()).filter(|&length| length > 0)
    }

    pub fn take_tunnel(&mut self) -> Option<Box<Tunnel>> {
        match std::mem::replace(self, Self::EMPTY) {
            Self::Tunnel(tunnel) => Some(tunnel),
            other => {
                *self = other;
                None
            }
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = ProxyError;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ProxyError>>> {
        let next = match &mut *self {
            Self::Relayed(body) => ready!(body.poll_frame(cx)),
            Self::Whole(body) if !body.is_empty() => Some(Ok(Frame::data(std::mem::take(body)))),
            _ => None,
        };
        if self.is_end_stream() {
            // A body is kept until an HTTP/2 caller has made room for its last frame, which must not hold the slot.
            *self = Self::EMPTY;
        }
        Poll::Ready(next)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Relayed(body) => body.is_end_stream(),
            Self::Whole(body) => body.is_empty(),
            Self::Tunnel(_) => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Relayed(body) => body.size_hint(),
            Self::Whole(body) => SizeHint::with_exact(body.len() as u64),
            Self::Tunnel(_) => SizeHint::with_exact(0),
        }
    }
}
