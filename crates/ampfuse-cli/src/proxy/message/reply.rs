//! The body of whatever goes back to a caller.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::Tended;
use crate::proxy::fault::Fault;
use crate::proxy::guard::Download;
use crate::proxy::listen::Busy;
use crate::proxy::tunnel::Tunnel;

pub struct Reply {
    content: Content,
    pub busy: Option<Busy>,
}

enum Content {
    Whole(Bytes),
    Relayed(Box<Download>),
    /// A download to an HTTP/2 caller, once it has proved longer than one frame.
    Tended(Rc<Tended>),
    /// No body: the connection itself carries on.
    Tunnel(Box<Tunnel>),
}

impl Reply {
    pub fn whole(body: Bytes) -> Self {
        Self { content: Content::Whole(body), busy: None }
    }

    pub fn relayed(download: Box<Download>) -> Self {
        Self { content: Content::Relayed(download), busy: None }
    }

    pub fn tunnel(tunnel: Tunnel) -> Self {
        Self { content: Content::Tunnel(tunnel.into()), busy: None }
    }

    pub fn is_relayed(&self) -> bool {
        matches!(self.content, Content::Relayed(_))
    }

    /// Gives up the concurrency slot of an answer that is only being kept in reserve.
    pub fn vacate(&mut self) {
        if let Content::Relayed(download) = &mut self.content {
            download.vacate();
        }
    }

    /// Empties a body of our own, as for HEAD, and returns the length that it had.
    pub fn withhold(&mut self) -> Option<usize> {
        let Content::Whole(body) = &mut self.content else { return None };
        Some(std::mem::take(body).len()).filter(|&length| length > 0)
    }

    fn tend(&mut self) {
        if let Some(busy) = self.busy.as_ref().filter(|busy| busy.is_multiplexed())
            && let Content::Relayed(download) = std::mem::replace(&mut self.content, Content::Whole(Bytes::new()))
        {
            let tended = Rc::new(Tended::new(download));
            busy.tend(&tended);
            self.content = Content::Tended(tended);
        }
    }

    pub fn take_tunnel(&mut self) -> Option<Box<Tunnel>> {
        match std::mem::replace(&mut self.content, Content::Whole(Bytes::new())) {
            Content::Tunnel(tunnel) => Some(tunnel),
            other => {
                self.content = other;
                None
            }
        }
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Fault;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let next = match &mut self.content {
            Content::Relayed(download) => ready!(download.poll_frame(cx)),
            Content::Tended(download) => ready!(download.poll_frame(cx)),
            Content::Whole(body) if !body.is_empty() => Some(Ok(Frame::data(std::mem::take(body)))),
            _ => None,
        };
        if self.is_end_stream() {
            // hyper keeps a body until an HTTP/2 caller has made room for its last frame.
            self.content = Content::Whole(Bytes::new());
        } else if self.is_relayed() {
            self.tend();
        }
        Poll::Ready(next)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Relayed(download) => download.has_ended(),
            Content::Tended(download) => download.has_ended(),
            Content::Whole(body) => body.is_empty(),
            Content::Tunnel(_) => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Relayed(download) => download.size_hint(),
            Content::Tended(_) => SizeHint::default(),
            Content::Whole(body) => SizeHint::with_exact(body.len() as u64),
            Content::Tunnel(_) => SizeHint::with_exact(0),
        }
    }
}
