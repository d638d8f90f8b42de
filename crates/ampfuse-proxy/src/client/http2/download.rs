//! Receiving an answer's body on an HTTP/2 stream.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use http::{Response, header};
use http_body::{Frame, SizeHint};

use super::driver::STREAM_WINDOW;
use super::{Shared, explain};
use crate::error::ProxyError;

/// Small frames are joined up to the size of a full one.
const MAX_JOINED: usize = 16 << 10;

/// The reader's handle. The connection holds the stream, so that it can reach one that nobody reads.
pub struct Download {
    shared: Rc<Shared>,
    key: usize,
    length: Option<u64>,
    read: u64,
}

pub(super) struct Received {
    stream: RecvStream,
    /// Taken from the stream by [`Self::compact`]. It still counts against the stream's window.
    compacted: VecDeque<BytesMut>,
    /// The reader is waiting, and h2 holds its waker.
    is_awaited: bool,
}

impl Received {
    /// Copies the frames that wait for a reader into a few buffers.
    ///
    /// A window limits only their payload. Small frames take many times that in memory, and when too many are queued
    /// h2 closes the whole connection.
    pub fn compact(&mut self) {
        let mut cx = Context::from_waker(Waker::noop());
        while !self.is_awaited
            && let Poll::Ready(Some(Ok(data))) = self.stream.poll_data(&mut cx)
        {
            match self.compacted.back_mut() {
                Some(last) if last.len() + data.len() <= MAX_JOINED => last.extend_from_slice(&data),
                _ => self.compacted.push_back(data[..].into()),
            }
        }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, h2::Error>> {
        let data = match self.compacted.pop_front() {
            Some(data) => Some(data.freeze()),
            None => ready!(self.stream.poll_data(cx)).transpose()?,
        };
        let Some(data) = data else { return self.stream.poll_trailers(cx).map_ok(|it| it.map(Frame::trailers)) };
        // This fails only on a stream that has closed, which needs no more room.
        let _ = self.stream.flow_control().release_capacity(data.len());
        Poll::Ready(Ok(Some(Frame::data(data))))
    }
}

impl Download {
    pub(super) fn wrap(response: Response<RecvStream>, shared: Rc<Shared>, is_head: bool) -> Response<Self> {
        // h2 checks the body against this length.
        let declared = || response.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let length = if is_head || response.body().is_end_stream() { Some(0) } else { declared() };
        response.map(|stream| {
            let received = Received { stream, compacted: VecDeque::new(), is_awaited: false };
            let key = shared.downloads.borrow_mut().insert(received);
            Self { shared, key, length, read: 0 }
        })
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, ProxyError>> {
        let received = &mut self.shared.downloads.borrow_mut()[self.key];
        let frame = received.poll_frame(cx);
        received.is_awaited = frame.is_pending();
        let frame = ready!(frame).map_err(|error| explain(&error))?;
        self.read += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        if self.read > 2 * u64::from(STREAM_WINDOW) {
            self.shared.wants_wide_window.set(true);
        }
        Poll::Ready(Ok(frame))
    }

    pub fn is_end_stream(&self) -> bool {
        let received = &self.shared.downloads.borrow()[self.key];
        received.compacted.is_empty() && received.stream.is_end_stream()
    }

    pub fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::default, |length| SizeHint::with_exact(length.saturating_sub(self.read)))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.shared.downloads.borrow_mut().remove(self.key);
    }
}
