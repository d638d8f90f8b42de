//! The body of an upstream's answer, which holds the connection that it arrives on.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::addresses::Trial;
use super::http2::Download;
use super::pool::Pooled;
use crate::error::ProxyError;
use crate::http::{AttemptBody, ReplayBody};

pub enum IncomingBody {
    Http1(Incoming),
    Http2(Download),
}

impl IncomingBody {
    #[inline]
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, ProxyError>> {
        match self {
            Self::Http1(body) => {
                Pin::new(body).poll_frame(cx).map(Option::transpose).map_err(|error| ProxyError::of_connection(&error))
            }
            Self::Http2(body) => body.poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
        }
    }
}

pub struct UpstreamBody {
    incoming: IncomingBody,
    connection: Option<Pooled>,
    upload: Option<ReplayBody>,
    trial: Option<Box<Trial>>,
    idle_timeout: Option<Duration>,
    is_accepted: bool,
    has_ended: bool,
}

impl UpstreamBody {
    #[inline]
    pub(super) fn wrap(
        response: Response<IncomingBody>,
        connection: Option<Pooled>,
        upload: Option<ReplayBody>,
        trial: Option<Box<Trial>>,
        idle_timeout: Option<Duration>,
    ) -> Response<Self> {
        let (is_accepted, has_ended) = (response.status().as_u16() < 300, response.body().is_end_stream());
        response.map(|incoming| Self { incoming, connection, upload, trial, idle_timeout, is_accepted, has_ended })
    }

    /// The call has succeeded. If it was a retry or a probe, later calls go to the address that answered it.
    #[inline]
    pub fn note_success(&mut self) {
        if let Some(trial) = self.trial.take() {
            trial.succeed();
        }
    }
}

impl Body for UpstreamBody {
    type Data = Bytes;
    type Error = ProxyError;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ProxyError>>> {
        let frame = ready!(self.incoming.poll_frame(cx)).map_err(|error| {
            let is_callers_fault = self.upload.as_ref().is_some_and(ReplayBody::is_broken);
            if is_callers_fault { AttemptBody::broken() } else { error }
        })?;
        self.has_ended = frame.as_ref().is_none_or(Frame::is_trailers) || self.incoming.is_end_stream();
        Poll::Ready(frame.map(Ok))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.has_ended
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.incoming {
            IncomingBody::Http1(body) => body.size_hint(),
            IncomingBody::Http2(body) => body.size_hint(),
        }
    }
}

impl Drop for UpstreamBody {
    #[inline]
    fn drop(&mut self) {
        // Over HTTP/2 the end may come apart from the last byte, and hyper reads no further than the length.
        let is_whole = self.has_ended || self.size_hint().exact() == Some(0);
        let Some(mut connection) = self.connection.take().filter(|_| is_whole) else { return };
        connection.note_whole_answer();
        // An upstream may accept a request in full before it has read the body, and still want that body.
        if let Some(upload) = self.upload.as_ref().filter(|_| self.is_accepted) {
            connection.release_after(upload, self.idle_timeout.unwrap_or(Duration::MAX));
        }
    }
}
