//! An answer's body on an HTTP/2 stream.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::RecvStream;
use http::Response;
use http_body::{Body, Frame, SizeHint};

use super::driver::STREAM_WINDOW;
use super::{Shared, explain};
use crate::error::ProxyError;
use crate::http::http2::ReceivedBody;

/// It tells its connection when it has grown large enough to be slowed by its window.
pub struct Download {
    body: ReceivedBody,
    shared: Rc<Shared>,
}

impl Download {
    pub(super) fn wrap(response: Response<RecvStream>, shared: Rc<Shared>, is_head: bool) -> Response<Self> {
        let (head, stream) = response.into_parts();
        let body = shared.downloads.add(stream, (!is_head).then_some(&head.headers));
        Response::from_parts(head, Self { body, shared })
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, ProxyError>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        if self.body.bytes_read() > 2 * u64::from(STREAM_WINDOW) {
            self.shared.wants_wide_window.set(true);
        }
        frame.map(Option::transpose).map_err(|error| explain(&error))
    }

    pub fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    pub fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
