//! Receiving bodies on an HTTP/2 connection, in no more memory than their windows allow.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use http::{HeaderMap, header};
use http_body::{Body, Frame, SizeHint};
use slab::Slab;
use tokio::time::Instant;

/// Small frames are joined up to the size of a full one.
const MAX_JOINED: usize = 16 << 10;
const COMPACT_EVERY: Duration = Duration::from_millis(20);

/// One connection's streams. It holds them, so that it can reach those that nobody reads.
#[derive(Default)]
pub struct ReceivedBodies {
    streams: RefCell<Slab<Received>>,
    compacted: Cell<Option<Instant>>,
}

impl ReceivedBodies {
    /// `headers` are those of the body's message, unless that is an answer to HEAD.
    pub fn add(self: &Rc<Self>, stream: RecvStream, headers: Option<&HeaderMap>) -> ReceivedBody {
        let length = match headers.filter(|_| !stream.is_end_stream()) {
            // h2 checks the body against this length.
            Some(headers) => headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok()),
            None => Some(0),
        };
        let key = self.streams.borrow_mut().insert(Received { stream, compacted: VecDeque::new(), reader: None });
        ReceivedBody { bodies: self.clone(), key, length, read: 0 }
    }

    /// Copies the frames that wait for a reader into a few buffers. A connection calls it whenever it has read.
    ///
    /// A window limits only their payload. Each frame keeps the whole buffer that it was read into, and when too many
    /// small ones are queued h2 closes the connection.
    pub fn compact_if_due(&self, now: Instant) {
        if self.compacted.get().is_none_or(|last| now - last >= COMPACT_EVERY) {
            self.compacted.set(Some(now));
            self.streams.borrow_mut().iter_mut().for_each(|(_, received)| received.compact());
        }
    }
}

struct Received {
    stream: RecvStream,
    /// Taken from the stream by [`Self::compact`]. It still counts against the stream's window.
    compacted: VecDeque<BytesMut>,
    /// The task that waits to read. h2 holds one waker, so compacting must not put another in its place.
    reader: Option<Waker>,
}

impl Received {
    fn compact(&mut self) {
        let mut cx = Context::from_waker(self.reader.as_ref().unwrap_or(Waker::noop()));
        while let Poll::Ready(Some(Ok(data))) = self.stream.poll_data(&mut cx) {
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

/// The reader's handle to one of [`ReceivedBodies`].
pub struct ReceivedBody {
    bodies: Rc<ReceivedBodies>,
    key: usize,
    length: Option<u64>,
    read: u64,
}

impl ReceivedBody {
    pub fn bytes_read(&self) -> u64 {
        self.read
    }
}

impl Body for ReceivedBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Self { bodies, key, read, .. } = self.get_mut();
        let received = &mut bodies.streams.borrow_mut()[*key];
        let frame = received.poll_frame(cx);
        received.reader = frame.is_pending().then(|| cx.waker().clone());
        let frame = ready!(frame)?;
        *read += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        let received = &self.bodies.streams.borrow()[self.key];
        received.compacted.is_empty() && received.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::default, |length| SizeHint::with_exact(length.saturating_sub(self.read)))
    }
}

impl Drop for ReceivedBody {
    fn drop(&mut self) {
        self.bodies.streams.borrow_mut().remove(self.key);
    }
}
