//! A request's body. It streams to the upstream as it arrives, and a copy lets a later attempt start it again.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::{Kept, MAX_KEPT};
use crate::proxy::fault::{Fault, Kind};

/// The caller's side of a body, which all the attempts share.
#[derive(Clone)]
pub struct Source(Rc<RefCell<State>>);

struct State {
    incoming: Incoming,
    length: Option<u64>,
    /// Bytes taken from the caller.
    read: u64,
    kept: Kept,
    is_replaying: bool,
    is_settled: bool,
    trailers: Option<HeaderMap>,
    progress: Progress,
    /// The number of the one [`Upload`] that may read, and its task.
    reader: u32,
    task: Option<Waker>,
    /// How many [`Upload`]s still exist, earlier attempts' too, and who waits to hear that none does.
    holders: u32,
    on_release: Vec<Waker>,
    waiting_since: Option<Instant>,
    waited: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    Unasked,
    Streaming,
    Ended,
    Broken,
}

impl Source {
    pub fn new(incoming: Incoming) -> Self {
        let length = incoming.size_hint().exact();
        Self(Rc::new(RefCell::new(State {
            incoming,
            length,
            read: 0,
            kept: if length > Some(MAX_KEPT as u64) { Kept::Lost } else { Kept::default() },
            is_replaying: false,
            is_settled: false,
            trailers: None,
            progress: Progress::Unasked,
            reader: 0,
            task: None,
            holders: 0,
            on_release: Vec::new(),
            waiting_since: None,
            waited: Duration::ZERO,
        })))
    }

    /// The body from its start. Any earlier reader gets an error.
    pub fn upload(&self) -> Upload {
        let mut state = self.0.borrow_mut();
        state.reader += 1;
        state.holders += 1;
        state.is_replaying = state.read > 0;
        state.task.take().into_iter().for_each(Waker::wake);
        state.stop_waiting();
        Upload { source: Some(self.clone()), number: state.reader, sent: 0, is_done: false }
    }

    pub fn can_replay(&self) -> bool {
        let state = self.0.borrow();
        state.progress != Progress::Broken && (state.read == 0 || state.kept.get().is_some())
    }

    /// Asks something of the whole body, if all of it is at hand.
    pub fn inspect<T>(&self, ask: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let state = self.0.borrow();
        // Over HTTP/2 the end may come apart from the last byte, and hyper reads no further than the length.
        let is_whole = state.progress == Progress::Ended || state.length == Some(state.read);
        state.kept.get().filter(|_| is_whole).map(ask)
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
    pub fn settle(&self) {
        let mut state = self.0.borrow_mut();
        state.is_settled = true;
        if !state.is_replaying {
            state.kept = Kept::Lost;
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
    pub fn silence(&self, now: Instant) -> Option<Duration> {
        self.0.borrow().waiting_since.map(|since| now.duration_since(since))
    }

    /// All the time that it has kept us waiting.
    pub fn waited(&self, now: Instant) -> Duration {
        self.0.borrow().waited + self.silence(now).unwrap_or_default()
    }
}

impl State {
    fn poll_caller(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Fault>> {
        self.progress = Progress::Streaming;
        let Poll::Ready(frame) = Pin::new(&mut self.incoming).poll_frame(cx) else {
            self.waiting_since.get_or_insert_with(Instant::now);
            return Poll::Pending;
        };
        self.stop_waiting();
        let data = match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => Some(data),
            Some(Ok(Err(trailers))) => {
                self.trailers = trailers.into_trailers().ok();
                None
            }
            Some(Err(_)) => {
                self.progress = Progress::Broken;
                return Poll::Ready(Err(Upload::broken()));
            }
            None => None,
        };
        if let Some(data) = &data {
            self.read += data.len() as u64;
            self.kept.push(data);
        }
        if data.is_none() || self.incoming.is_end_stream() {
            self.progress = Progress::Ended;
        }
        Poll::Ready(Ok(data))
    }

    fn stop_waiting(&mut self) {
        self.waited += self.waiting_since.take().map_or(Duration::ZERO, |since| since.elapsed());
    }
}

/// One attempt's side of a body. The default is no body.
#[derive(Default)]
pub struct Upload {
    source: Option<Source>,
    number: u32,
    sent: u64,
    is_done: bool,
}

impl Upload {
    pub fn broken() -> Fault {
        Kind::BadRequest.because("the request's body broke off or is not valid")
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let Self { source: Some(source), number, sent, is_done: is_done @ false } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let state = &mut *source.0.borrow_mut();
        if state.reader != *number || state.progress == Progress::Broken {
            return Poll::Ready(Some(Err(Self::broken())));
        }
        let data = if std::mem::take(&mut state.is_replaying) {
            let copy = Bytes::copy_from_slice(state.kept.get().ok_or_else(Self::broken)?);
            if state.is_settled {
                state.kept = Kept::Lost;
            }
            Some(copy)
        } else if state.progress == Progress::Ended {
            None
        } else {
            state.task = Some(cx.waker().clone());
            ready!(state.poll_caller(cx))?
        };
        *sent = state.read;
        *is_done = data.is_none() || (state.progress == Progress::Ended && state.trailers.is_none());
        Poll::Ready(data.map(Frame::data).or_else(|| state.trailers.clone().map(Frame::trailers)).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.is_done || self.source.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.source.as_ref().map_or(Some(0), Source::length);
        length.map_or_else(SizeHint::default, |length| SizeHint::with_exact(length.saturating_sub(self.sent)))
    }
}

impl Drop for Upload {
    /// With nobody reading, the caller keeps nobody waiting.
    fn drop(&mut self) {
        let Some(Source(state)) = &self.source else { return };
        let state = &mut *state.borrow_mut();
        if state.reader == self.number {
            state.stop_waiting();
        }
        state.holders -= 1;
        state.on_release.drain(..).for_each(Waker::wake);
    }
}
