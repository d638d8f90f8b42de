//! A request's body. It streams to the upstream as it arrives, and a copy lets a later attempt start it again.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

use super::replay_buffer::{MAX_REPLAYED, ReplayBuffer};
use crate::error::{ErrorKind, ProxyError};
use crate::net::clock::Stopwatch;

/// The caller's side of a body, which all the attempts share.
#[derive(Clone)]
pub struct ReplayBody(Rc<RefCell<Shared>>);

/// The caller's body comes last and unsized, so that a body of any type needs no allocation of its own.
type Shared = State<dyn Body<Data = Bytes, Error = ()> + Unpin>;

struct State<B: ?Sized> {
    length: Option<u64>,
    /// Bytes taken from the caller.
    read: u64,
    /// The body from its start. It is `None` once a piece has gone on without being copied.
    buffer: Option<ReplayBuffer>,
    /// A piece that was read ahead and did not fit in the buffer. It follows the buffer's bytes.
    overflow: Option<Bytes>,
    /// Whether the reader has still to send some of the buffer.
    is_replaying: bool,
    /// Whether another attempt could follow, and so need the buffer.
    is_buffering: bool,
    trailers: Option<HeaderMap>,
    progress: Progress,
    /// The number of the one [`AttemptBody`] that may read, and its task.
    reader: u32,
    task: Option<Waker>,
    /// How many [`AttemptBody`]s still exist, earlier attempts' too, and who waits to hear that none does.
    holders: u32,
    on_release: Vec<Waker>,
    /// Runs while the reader waits for the caller.
    waiting: Option<Stopwatch>,
    waited: Duration,
    incoming: B,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    Unasked,
    Streaming,
    Ended,
    Broken,
}

impl ReplayBody {
    pub fn new(incoming: impl Body<Data = Bytes> + Unpin + 'static) -> Self {
        let length = incoming.size_hint().exact();
        Self(Rc::new(RefCell::new(State {
            incoming: incoming.map_err(drop),
            length,
            read: 0,
            buffer: (length <= Some(MAX_REPLAYED as u64)).then(ReplayBuffer::default),
            is_replaying: false,
            is_buffering: true,
            overflow: None,
            trailers: None,
            progress: Progress::Unasked,
            reader: 0,
            task: None,
            holders: 0,
            on_release: Vec::new(),
            waiting: None,
            waited: Duration::ZERO,
        })))
    }

    /// Reads as much as the buffer takes, before any attempt. An error means that the body broke off.
    pub fn poll_read_ahead(&self, cx: &mut Context<'_>) -> Poll<Result<(), ProxyError>> {
        let state = &mut *self.0.borrow_mut();
        while state.progress != Progress::Ended && state.buffer.is_some() && state.overflow.is_none() {
            state.overflow = ready!(state.poll_caller(cx))?.filter(|piece| !state.copy(piece));
        }
        Poll::Ready(Ok(()))
    }

    /// The body from its start. Any earlier reader gets an error. It is copied only if it `may_be_needed_again`.
    pub fn for_attempt(&self, may_be_needed_again: bool) -> AttemptBody {
        let mut state = self.0.borrow_mut();
        state.is_buffering = may_be_needed_again;
        state.reader += 1;
        state.holders += 1;
        state.is_replaying = state.read > 0;
        state.task.take().into_iter().for_each(Waker::wake);
        state.stop_waiting();
        AttemptBody { shared: Some(self.clone()), number: state.reader, sent: 0, is_done: false }
    }

    pub fn can_replay(&self) -> bool {
        let state = self.0.borrow();
        state.progress != Progress::Broken && (state.read == 0 || state.buffer.is_some())
    }

    /// Shows `ask` the whole body, or `None` unless all of it is in the buffer.
    pub fn inspect<T>(&self, ask: impl FnOnce(Option<&[u8]>) -> T) -> T {
        let state = self.0.borrow();
        // Over HTTP/2 the end may come apart from the last byte, and hyper reads no further than the length.
        let is_whole = state.progress == Progress::Ended || state.length == Some(state.read);
        let buffer = state.buffer.as_ref().filter(|_| is_whole && state.overflow.is_none());
        ask(buffer.map(|buffer| buffer.blocks().join(&[])).as_deref())
    }

    /// Whether some connection is still sending it.
    pub fn is_held(&self) -> bool {
        self.0.borrow().holders > 0
    }

    pub fn released(&self) -> impl Future<Output = ()> {
        std::future::poll_fn(|cx| {
            let mut state = self.0.borrow_mut();
            if !state.on_release.iter().any(|waker| waker.will_wake(cx.waker())) {
                state.on_release.push(cx.waker().clone());
            }
            if state.holders > 0 { Poll::Pending } else { Poll::Ready(()) }
        })
    }

    /// No other attempt will follow, so the copy can go as soon as the latest one has no need of it.
    pub fn stop_buffering(&self) {
        let mut state = self.0.borrow_mut();
        state.is_buffering = false;
        if !state.is_replaying {
            state.buffer = None;
        }
    }

    /// Whether the caller has been asked for any of it, and so has been told to continue.
    pub fn was_asked_for(&self) -> bool {
        self.0.borrow().progress != Progress::Unasked
    }

    pub fn has_ended(&self) -> bool {
        self.0.borrow().progress == Progress::Ended
    }

    pub fn is_broken(&self) -> bool {
        self.0.borrow().progress == Progress::Broken
    }

    pub fn length(&self) -> Option<u64> {
        self.0.borrow().length
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.borrow().read
    }

    /// For how long the caller has now kept us waiting.
    pub fn silence(&self) -> Option<Duration> {
        self.0.borrow().waiting.as_ref().map(Stopwatch::elapsed)
    }

    /// All the time that it has kept us waiting.
    pub fn waited(&self) -> Duration {
        self.0.borrow().waited + self.silence().unwrap_or_default()
    }
}

impl Shared {
    fn poll_caller(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, ProxyError>> {
        self.progress = Progress::Streaming;
        let Poll::Ready(frame) = Pin::new(&mut self.incoming).poll_frame(cx) else {
            self.waiting.get_or_insert_with(Stopwatch::start);
            return Poll::Pending;
        };
        self.stop_waiting();
        let data = match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => Some(data),
            Some(Ok(Err(trailers))) => {
                self.trailers = trailers.into_trailers().ok();
                None
            }
            Some(Err(())) => {
                self.progress = Progress::Broken;
                return Poll::Ready(Err(AttemptBody::broken()));
            }
            None => None,
        };
        if let Some(data) = &data {
            self.read += data.len() as u64;
        }
        if data.is_none() || self.incoming.is_end_stream() {
            self.progress = Progress::Ended;
        }
        Poll::Ready(Ok(data))
    }

    /// Says whether the buffer took the piece.
    fn copy(&mut self, piece: &[u8]) -> bool {
        self.buffer.as_mut().is_some_and(|buffer| buffer.push(piece, self.length))
    }

    /// The next piece of the buffer for a reader that has `sent` so many bytes, unless it has sent them all.
    fn replay(&mut self, sent: u64) -> Result<Option<Bytes>, ProxyError> {
        let blocks = self.buffer.as_ref().ok_or_else(AttemptBody::broken)?.blocks();
        let piece = Bytes::copy_from_slice(blocks.piece_at(sent as usize));
        self.is_replaying = sent as usize + piece.len() < blocks.len();
        if !self.is_replaying && !self.is_buffering {
            self.buffer = None;
        }
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }

    /// The next piece that no attempt has had yet.
    fn poll_new(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, ProxyError>> {
        if let Some(piece) = self.overflow.take() {
            self.buffer = None;
            return Poll::Ready(Ok(Some(piece)));
        }
        if self.progress == Progress::Ended {
            return Poll::Ready(Ok(None));
        }
        self.task = Some(cx.waker().clone());
        let piece = ready!(self.poll_caller(cx))?;
        if piece.as_ref().is_some_and(|piece| !(self.is_buffering && self.copy(piece))) {
            self.buffer = None;
        }
        Poll::Ready(Ok(piece))
    }

    fn stop_waiting(&mut self) {
        self.waited += self.waiting.take().map_or(Duration::ZERO, |stopwatch| stopwatch.elapsed());
    }
}

/// One attempt's side of a body. The default is no body.
#[derive(Default)]
pub struct AttemptBody {
    shared: Option<ReplayBody>,
    number: u32,
    sent: u64,
    is_done: bool,
}

impl AttemptBody {
    pub fn broken() -> ProxyError {
        ErrorKind::BadRequest.because("the request's body broke off or is not valid")
    }
}

impl Body for AttemptBody {
    type Data = Bytes;
    type Error = ProxyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ProxyError>>> {
        let Self { shared: Some(shared), number, sent, is_done: is_done @ false } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let state = &mut *shared.0.borrow_mut();
        if state.reader != *number || state.progress == Progress::Broken {
            return Poll::Ready(Some(Err(Self::broken())));
        }
        let replayed = if state.is_replaying { state.replay(*sent)? } else { None };
        let data = if replayed.is_some() { replayed } else { ready!(state.poll_new(cx))? };
        *sent += data.as_ref().map_or(0, |data| data.len() as u64);
        let has_sent_all = state.progress == Progress::Ended && *sent == state.read;
        *is_done = data.is_none() || (has_sent_all && state.trailers.is_none());
        Poll::Ready(data.map(Frame::data).or_else(|| state.trailers.clone().map(Frame::trailers)).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.is_done || self.shared.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.shared.as_ref().map_or(Some(0), ReplayBody::length);
        length.map_or_else(SizeHint::default, |length| SizeHint::with_exact(length.saturating_sub(self.sent)))
    }
}

impl Drop for AttemptBody {
    /// Once no attempt is reading, time no longer counts as spent waiting for the caller.
    fn drop(&mut self) {
        let Some(ReplayBody(state)) = &self.shared else { return };
        let state = &mut *state.borrow_mut();
        if state.reader == self.number {
            state.stop_waiting();
        }
        state.holders -= 1;
        state.on_release.drain(..).for_each(Waker::wake);
    }
}
