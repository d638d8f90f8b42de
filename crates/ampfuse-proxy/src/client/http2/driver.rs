//! The task that reads and writes an HTTP/2 connection, sizes its windows, and finds out if it has died.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, Connection, SendRequest};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::Shared;
use crate::client::socket::UpstreamSocket;
use crate::http::MAX_HEAD;
use crate::net::{Stream, clock};

/// What we hold at most of an answer that its caller is not reading.
pub const STREAM_WINDOW: u32 = 128 << 10;
const MAX_CALLS: usize = 1_000;
/// More than all its streams can use, so that those which nobody reads never hold up the others.
const CONNECTION_WINDOW: u32 = 2 * MAX_CALLS as u32 * STREAM_WINDOW;
/// A small window slows a large answer from far away. So a few connections, with a few calls each, get wide ones.
const WIDE_STREAM_WINDOW: u32 = 1 << 20;
const MAX_CALLS_WHEN_WIDE: usize = 4;
static WIDE_CONNECTIONS: Semaphore = Semaphore::const_new(4);
const SEND_BUFFER: usize = 64 << 10;

/// A connection with calls on it is checked after this much silence.
const CHECK_AFTER: Duration = Duration::from_secs(5);
/// While a check has gone unanswered for longer than this, the connection takes no new call.
const CHECK_OVERDUE: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

struct Driver {
    connection: Connection<UpstreamSocket, Bytes>,
    has_read: Rc<Cell<bool>>,
    wide: Option<SemaphorePermit<'static>>,
}

/// Returns once the upstream's settings have come, since until then we do not know how many calls it takes.
pub async fn start(stream: Stream, shared: Rc<Shared>, origin: &str) -> Result<SendRequest<Bytes>, h2::Error> {
    let has_read = Rc::new(Cell::new(false));
    let (sender, connection) = Builder::new()
        .initial_max_send_streams(0)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .enable_push(false)
        .handshake(UpstreamSocket::for_http2(stream, has_read.clone()))
        .await?;
    let mut driver = Driver { connection, has_read, wide: None };
    let ended = poll_fn(|cx| match driver.poll(cx, &shared) {
        Poll::Pending if shared.max_calls.get() == 0 => Poll::Pending,
        Poll::Pending => Poll::Ready(None),
        Poll::Ready(result) => Poll::Ready(Some(result)),
    });
    match ended.await {
        None => drop(spawn_local(run(driver.into(), shared, origin.into()))),
        Some(Err(error)) if !error.is_remote() => return Err(error),
        // The first request learns from the handle why the upstream left, which may be that it wants HTTP/1.1.
        Some(_) => {}
    }
    Ok(sender)
}

async fn run(driver: RefCell<Driver>, shared: Rc<Shared>, origin: Box<str>) {
    tokio::select! {
        biased;
        // The checks come first, so that the same poll writes what they send.
        () = until_dead(&driver, &shared) => debug!(origin, "Connection closed: the upstream no longer answers on it."),
        _ = poll_fn(|cx| driver.borrow_mut().poll(cx, &shared)) => {}
    }
}

impl Driver {
    fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<Result<(), h2::Error>> {
        if shared.wants_wide_window.take() && self.wide.is_none() && shared.calls.get() <= MAX_CALLS_WHEN_WIDE {
            let permit = WIDE_CONNECTIONS.try_acquire().ok();
            self.wide = permit.filter(|_| self.connection.set_initial_window_size(WIDE_STREAM_WINDOW).is_ok());
        }
        let result = Pin::new(&mut self.connection).poll(cx);
        let own_limit = if self.wide.is_some() { MAX_CALLS_WHEN_WIDE } else { MAX_CALLS };
        shared.max_calls.set(self.connection.max_concurrent_send_streams().min(own_limit));

        if self.has_read.take() {
            let now = Instant::now();
            shared.last_heard.set(now);
            shared.has_cut_call.set(false);
            shared.is_suspect.set(false);
            shared.heard.notify_waiters();
            shared.downloads.compact_if_due(now);
        }
        result
    }

    /// Repeats a setting, which the upstream must acknowledge. gRPC servers hang up on a client that often sends PING.
    fn send_check(&mut self) {
        let window = if self.wide.is_some() { WIDE_STREAM_WINDOW } else { STREAM_WINDOW };
        // This fails only if an acknowledgement is already due, and that serves as well.
        let _ = self.connection.set_initial_window_size(window);
    }
}

/// Returns once the upstream has left a check unanswered. Time for which we could not run is not held against it.
async fn until_dead(driver: &RefCell<Driver>, shared: &Rc<Shared>) {
    loop {
        let wait = CHECK_AFTER.checked_sub(shared.last_heard.get().elapsed()).unwrap_or(CHECK_AFTER);
        let _ = timeout(wait, shared.suspected.notified()).await;
        // One that has left its pool closes by itself, unless the upstream has stopped reading.
        let is_closing = Rc::strong_count(shared) == 1;
        let silence_matters = shared.calls.get() > 0 || shared.has_cut_call.get() || is_closing;
        let is_due = silence_matters && shared.last_heard.get().elapsed() >= CHECK_AFTER;
        if !is_due && !shared.is_suspect.get() {
            continue;
        }
        driver.borrow_mut().send_check();
        let mut heard = std::pin::pin!(shared.heard.notified());
        if clock::timeout(CHECK_OVERDUE, heard.as_mut()).await.is_some() {
            continue;
        }
        shared.is_suspect.set(true);
        while clock::timeout(CHECK_TIMEOUT, heard.as_mut()).await.is_none() {
            // A gRPC stream may be meant to last for days, so only its own timeouts end it.
            if !(shared.has_carried_grpc.get() && shared.calls.get() > 0) {
                return;
            }
        }
    }
}
