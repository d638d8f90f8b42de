//! An HTTP/2 connection, which many callers share and none may hold up.

mod download;
mod driver;
mod upload;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{FutureExt, ready};
use h2::Reason;
use h2::client::SendRequest;
use http::{Method, Request, Response, header};
use http_body::Body;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::Instant;

pub use self::download::Download;
use super::body::IncomingBody;
use super::connection::{ConnectionInfo, SendError, SendErrorKind};
use crate::error::{ErrorKind, ProxyError};
use crate::http::AttemptBody;
use crate::http::http2::ReceivedBodies;
use crate::net::Stream;

/// If a call is cut short on a connection that has been silent this long, the connection may have died.
const SUSPECT_AFTER: Duration = Duration::from_millis(250);

/// It closes once it has left its pool and its last call has ended.
pub struct Http2 {
    pub info: ConnectionInfo,
    sender: RefCell<SendRequest<Bytes>>,
    shared: Rc<Shared>,
}

/// What a connection's calls and its driver know of each other.
struct Shared {
    calls: Cell<usize>,
    max_calls: Cell<usize>,
    /// Uploads that wait for the upstream to make room.
    blocked_uploads: Cell<usize>,
    downloads: Rc<ReceivedBodies>,
    /// Some answer is large enough to be slowed by its window.
    wants_wide_window: Cell<bool>,
    has_carried_grpc: Cell<bool>,
    last_heard: Cell<Instant>,
    /// A call has been cut short since `last_heard`.
    has_cut_call: Cell<bool>,
    /// It takes no call until the upstream is heard from again.
    is_suspect: Cell<bool>,
    suspected: Notify,
    heard: Notify,
}

impl Http2 {
    /// `origin` names the connection in the log.
    pub async fn handshake(
        stream: Stream,
        origin: &str,
        info: impl FnOnce() -> ConnectionInfo,
    ) -> Result<Self, ProxyError> {
        let shared = Rc::new(Shared {
            calls: Cell::default(),
            max_calls: Cell::default(),
            blocked_uploads: Cell::default(),
            downloads: Rc::default(),
            wants_wide_window: Cell::default(),
            has_carried_grpc: Cell::default(),
            last_heard: Instant::now().into(),
            has_cut_call: Cell::default(),
            is_suspect: Cell::default(),
            suspected: Notify::new(),
            heard: Notify::new(),
        });
        let sender = driver::start(stream, shared.clone(), origin).await.map_err(|error| explain(&error))?;
        Ok(Self { info: info(), sender: sender.into(), shared })
    }

    /// Why it takes no more calls, if it does not.
    pub fn retirement(&self, now: Instant) -> Option<&'static str> {
        let readiness = self.sender.borrow_mut().poll_ready(&mut Context::from_waker(Waker::noop()));
        let has_ended = matches!(readiness, Poll::Ready(Err(_)));
        self.info.retirement(now).or(has_ended.then_some("it has closed, or the upstream sent GOAWAY"))
    }

    /// A blocked upload may have used up the window that the upstream gives the whole connection. Another body would
    /// then wait behind it, for as long as the upstream leaves that upload unread.
    pub fn has_room(&self, has_body: bool) -> bool {
        let Shared { calls, max_calls, blocked_uploads, is_suspect, .. } = &*self.shared;
        calls.get() < max_calls.get() && !is_suspect.get() && !(has_body && blocked_uploads.get() > 0)
    }

    pub fn is_idle(&self) -> bool {
        self.shared.calls.get() == 0
    }

    pub fn is_suspect(&self) -> bool {
        self.shared.is_suspect.get()
    }

    /// Waits until it is no longer suspect.
    pub async fn cleared(&self) {
        self.shared.heard.notified().await;
    }
}

/// One call's use of a connection. Dropping it and the answer's body resets a stream that is still open.
pub struct Http2Call {
    pub connection: Rc<Http2>,
    upload: Option<AbortHandle>,
    /// The request has gone out, and its answer has not ended.
    pub is_awaiting_answer: bool,
}

impl Http2Call {
    pub fn new(connection: Rc<Http2>) -> Self {
        connection.shared.calls.update(|calls| calls + 1);
        Self { connection, upload: None, is_awaiting_answer: false }
    }

    pub fn send(
        &mut self,
        request: Request<AttemptBody>,
    ) -> impl Future<Output = Result<Response<IncomingBody>, SendError>> + use<> {
        let (shared, (mut head, body)) = (self.connection.shared.clone(), request.into_parts());
        let usually_has_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
        if let Some(length) = body.size_hint().exact().filter(|&length| length > 0 || usually_has_body) {
            head.headers.entry(header::CONTENT_LENGTH).or_insert_with(|| length.into());
        }
        shared.has_carried_grpc.update(|had| had || ampfuse_http::internal::is_grpc(&head.headers));
        let is_head = head.method == Method::HEAD;

        // A handle refuses a second request while its first waits for a stream, so each call has its own.
        let mut sender = self.connection.sender.borrow().clone();
        let (answer, stream) = match sender.send_request(Request::from_parts(head, ()), body.is_end_stream()) {
            Ok(halves) => halves,
            Err(error) => return ready(Err(send_error(&error, false))).left_future(),
        };
        self.is_awaiting_answer = true;
        if !body.is_end_stream() {
            self.upload = Some(spawn_local(upload::run(body, stream, shared.clone())).abort_handle());
        }
        let answer = answer.map(move |answer| match answer {
            Ok(response) => Ok(Download::wrap(response, shared, is_head).map(IncomingBody::Http2)),
            Err(error) => Err(send_error(&error, true)),
        });
        answer.right_future()
    }
}

impl Drop for Http2Call {
    fn drop(&mut self) {
        let shared = &self.connection.shared;
        shared.calls.update(|calls| calls - 1);
        if let Some(upload) = &self.upload {
            upload.abort();
        }
        shared.has_cut_call.update(|had| had || self.is_awaiting_answer);
        if self.is_awaiting_answer && shared.last_heard.get().elapsed() >= SUSPECT_AFTER {
            shared.is_suspect.set(true);
            shared.suspected.notify_waiters();
        }
    }
}

fn send_error(error: &h2::Error, was_queued: bool) -> SendError {
    let kind = match error.reason().filter(|_| error.is_remote()) {
        Some(Reason::HTTP_1_1_REQUIRED) => SendErrorKind::Http1Required,
        // h2 gives a GOAWAY only to the streams above the last one that it names.
        Some(_) if error.is_go_away() => SendErrorKind::Unsent,
        Some(Reason::REFUSED_STREAM) => SendErrorKind::Refused,
        _ if error.is_reset() => SendErrorKind::Reset,
        _ if error.is_io() || error.is_go_away() => {
            if was_queued {
                SendErrorKind::Closed
            } else {
                SendErrorKind::Unsent
            }
        }
        _ => {
            let error = ErrorKind::BadRequest.because(format_args!("the request cannot be sent over HTTP/2: {error}"));
            return SendError { error, kind: SendErrorKind::Reset };
        }
    };
    SendError { error: explain(error), kind }
}

/// h2's error does not give the I/O error inside it as its source.
fn explain(error: &h2::Error) -> ProxyError {
    error.get_io().map_or_else(|| ProxyError::of_connection(error), |error| ProxyError::of_connection(error))
}
