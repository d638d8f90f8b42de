//! A response body that keeps its call's concurrency slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ampfuse::Permit;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

pin_project! {
    /// A response body that counts as a call in flight until it ends or is dropped.
    #[derive(Debug)]
    pub struct HttpBody<B> {
        #[pin]
        inner: B,
        permit: Option<Permit<'static>>,
    }
}

impl<B: Body> HttpBody<B> {
    pub(crate) fn new(inner: B, permit: Permit<'static>) -> Self {
        Self { permit: (!inner.is_end_stream()).then_some(permit), inner }
    }
}

impl<B: Body> Body for HttpBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.inner.as_mut().poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) || this.inner.is_end_stream() {
            *this.permit = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
