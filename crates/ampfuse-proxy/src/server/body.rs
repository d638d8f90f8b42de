//! The bodies of a request and of its response, which tell the caller's connection when it is between requests.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::downstream::{DownstreamConnection, InFlightGuard};
use crate::error::ProxyError;
use crate::service::ResponseBody;

/// An HTTP/1 request's body, which its connection counts as unread until its end has been seen.
pub struct RequestBody {
    incoming: Incoming,
    unread_on: Option<Rc<DownstreamConnection>>,
}

impl RequestBody {
    #[inline]
    pub fn new(incoming: Incoming, downstream: &Rc<DownstreamConnection>) -> Self {
        let unread_on = (!incoming.is_end_stream()).then(|| downstream.clone());
        downstream.unread_bodies.update(|count| count.wrapping_add(unread_on.is_some().into()));
        Self { incoming, unread_on }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.incoming).poll_frame(cx)).transpose()?;
        if (frame.as_ref().is_none_or(Frame::is_trailers) || self.incoming.is_end_stream())
            && let Some(downstream) = self.unread_on.take()
        {
            downstream.unread_bodies.update(|count| count.wrapping_sub(1));
        }
        Poll::Ready(frame.map(Ok))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

/// A response's body, during which its call is still in flight.
pub struct DownstreamBody {
    body: ResponseBody,
    _in_flight: InFlightGuard,
}

impl DownstreamBody {
    #[inline]
    pub fn new(body: ResponseBody, in_flight: InFlightGuard) -> Self {
        Self { body, _in_flight: in_flight }
    }

    pub fn is_relayed(&self) -> bool {
        self.body.is_relayed()
    }
}

impl Body for DownstreamBody {
    type Data = Bytes;
    type Error = ProxyError;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ProxyError>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
