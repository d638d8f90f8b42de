//! What is known of each caller's HTTP connection, so that its worker can free, drain and close it from outside.

use std::cell::{Cell, OnceCell, RefCell};
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::Version;
use tracing::debug;

use super::Server;
use super::connection::Stage;
use crate::service::ListenerId;

/// How long a connection may go without a complete request head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(300);
/// How many of a worker's connections may keep buffers that have grown, so as not to grow them again for each call.
const MAX_WITH_LARGE_BUFFERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ShutdownSignal {
    /// Finish the calls under way, and take no more.
    Graceful,
    Close,
}

pub struct DownstreamConnection {
    pub server: Rc<Server>,
    pub listener: ListenerId,
    /// What this connection becomes once its answer is out. Over HTTP/2, the stream that was answered takes it at once.
    pub upgrade: Cell<Option<Stage>>,
    pub last: Cell<LastRequest>,
    /// Whether some answer is still to be written.
    pub has_answer_to_write: Cell<bool>,
    /// Requests whose bodies have not been read to the end.
    pub unread_bodies: Cell<u32>,
    /// For how long the caller has not read what we have for it.
    pub stalled: Cell<Option<Duration>>,
    /// Its buffers are to be freed as soon as it is between requests. This stays set while it has none.
    pub should_release_buffers: Cell<bool>,
    signal: Cell<Option<ShutdownSignal>>,
    was_swept_in_drain: Cell<bool>,
    /// For how long it has had no call.
    idle: Cell<Duration>,
    calls: Cell<u32>,
    task: OnceCell<Waker>,
}

/// What the latest request means for the way in which its connection ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastRequest {
    pub may_send_more: bool,
    /// It is the last on its connection, so the caller may close its half and still want the answer.
    pub may_half_close: bool,
    pub version: Version,
    pub idle_timeout: Option<Duration>,
}

impl DownstreamConnection {
    pub fn new(server: Rc<Server>, listener: ListenerId) -> Rc<Self> {
        let downstream = Rc::new(Self {
            server,
            listener,
            upgrade: Cell::default(),
            last: Cell::default(),
            has_answer_to_write: Cell::default(),
            unread_bodies: Cell::default(),
            stalled: Cell::default(),
            should_release_buffers: Cell::new(true),
            signal: Cell::default(),
            was_swept_in_drain: Cell::default(),
            idle: Cell::default(),
            calls: Cell::default(),
            task: OnceCell::new(),
        });
        downstream.server.connections.all.borrow_mut().push(Rc::downgrade(&downstream));
        downstream
    }

    pub fn has_calls(&self) -> bool {
        self.calls.get() > 0
    }

    /// Whether hyper holds nothing of any request or answer, except perhaps the start of the next head.
    pub fn is_between_requests(&self) -> bool {
        !self.has_calls() && !self.has_answer_to_write.get() && self.unread_bodies.get() == 0
    }

    pub fn is_shutting_down(&self) -> bool {
        self.signal.get().is_some()
    }

    /// Names the task that serves it, which stays the same for its whole life.
    pub fn wake_on_signal(&self, cx: &Context<'_>) {
        self.task.get_or_init(|| cx.waker().clone());
    }

    /// Polls `connection`, and passes the worker's signals on to it. `None` if the worker has closed it.
    #[inline]
    pub fn drive<C: Future>(
        &self,
        cx: &mut Context<'_>,
        mut connection: Pin<&mut C>,
        graceful_shutdown: impl Fn(Pin<&mut C>),
    ) -> Poll<Option<C::Output>> {
        loop {
            if let Poll::Ready(result) = connection.as_mut().poll(cx) {
                return Poll::Ready(Some(result));
            }
            match self.signal.take() {
                Some(ShutdownSignal::Graceful) => graceful_shutdown(connection.as_mut()),
                Some(ShutdownSignal::Close) => return Poll::Ready(None),
                None => return Poll::Pending,
            }
        }
    }

    fn signal(&self, signal: ShutdownSignal) {
        self.signal.update(|earlier| earlier.max(Some(signal)));
        self.task.get().into_iter().for_each(Waker::wake_by_ref);
    }

    fn release_buffers(&self) {
        if !self.should_release_buffers.replace(true) {
            self.task.get().into_iter().for_each(Waker::wake_by_ref);
        }
    }

    /// Each time is compared before `interval` is added to it, because the first sweep may come just after it began.
    fn sweep(&self, interval: Duration, is_draining: bool) {
        let idle = self.idle.replace(if self.has_calls() { Duration::ZERO } else { self.idle.get() + interval });
        let stalled = self.stalled.replace(self.stalled.get().map(|time| time + interval));
        if idle >= HEAD_TIMEOUT {
            debug!("Closing a caller's connection, which has had no request for {HEAD_TIMEOUT:?}.");
            self.signal(ShutdownSignal::Close);
        } else if let Some((_, limit)) = stalled.zip(self.last.get().idle_timeout).filter(|(time, limit)| time >= limit)
        {
            debug!("Closing a caller's connection, which has not read its answer for the idle_timeout of {limit:?}.");
            self.signal(ShutdownSignal::Close);
        } else if is_draining && self.was_swept_in_drain.replace(true) {
            self.signal(ShutdownSignal::Graceful);
        } else if !idle.is_zero() {
            self.release_buffers();
        }
    }
}

/// A call under way, from its request's head to the end of its answer.
pub struct InFlightGuard(Rc<DownstreamConnection>);

impl InFlightGuard {
    pub fn new(downstream: &Rc<DownstreamConnection>) -> Self {
        downstream.calls.set(downstream.calls.get() + 1);
        downstream.idle.set(Duration::ZERO);
        downstream.has_answer_to_write.set(true);
        Self(downstream.clone())
    }

    pub(super) fn downstream(&self) -> &Rc<DownstreamConnection> {
        &self.0
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.calls.set(self.0.calls.get() - 1);
    }
}

/// The right to keep large buffers between requests. The count of the `Rc` is the count of those who have it.
pub type LargeBufferPermit = Rc<()>;

/// One worker's callers.
#[derive(Default)]
pub struct DownstreamConnections {
    all: RefCell<Vec<Weak<DownstreamConnection>>>,
    large_buffers: LargeBufferPermit,
    is_draining: Cell<bool>,
}

impl DownstreamConnections {
    pub fn large_buffer_permit(&self) -> Option<LargeBufferPermit> {
        (Rc::strong_count(&self.large_buffers) <= MAX_WITH_LARGE_BUFFERS).then(|| self.large_buffers.clone())
    }

    pub fn sweep(&self, interval: Duration) {
        self.for_each(|downstream| downstream.sweep(interval, self.is_draining.get()));
        let mut all = self.all.borrow_mut();
        all.retain(|downstream| downstream.strong_count() > 0);
        let room = 2 * all.len();
        all.shrink_to(room);
    }

    pub fn release_buffers(&self) {
        self.for_each(DownstreamConnection::release_buffers);
    }

    /// From now on each HTTP/1 answer is the last on its connection, and the sweeps shut the others down.
    pub fn start_draining(&self) {
        self.is_draining.set(true);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.get()
    }

    /// Has the connections of the listeners that `applies` to close when their calls have ended.
    pub fn shut_down(&self, applies: impl Fn(&ListenerId) -> bool) {
        self.for_each(|downstream| {
            if applies(&downstream.listener) {
                downstream.signal(ShutdownSignal::Graceful);
            }
        });
    }

    fn for_each(&self, act: impl Fn(&DownstreamConnection)) {
        self.all.borrow().iter().filter_map(Weak::upgrade).for_each(|downstream| act(&downstream));
    }
}
