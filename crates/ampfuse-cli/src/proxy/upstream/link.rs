//! A connection that speaks HTTP, with the task that drives it.

use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::Either;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::Instant;

use super::stream::Stream;
use crate::proxy::fault::Fault;
use crate::proxy::message::{Form, MAX_BUFFER, MAX_FIELDS, MAX_HEAD, Upload};
use crate::state::Watched;

/// An older connection takes no new call, so that a name which has moved is followed.
const MAX_AGE: Duration = Duration::from_secs(60);
const PING_AFTER: Duration = Duration::from_secs(5);
/// gRPC servers hang up on a client that pings more often than this.
const GRPC_PING_AFTER: Duration = Duration::from_secs(305);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const STREAM_WINDOW: u32 = 1 << 20;
/// Room for many streams, so that one whose caller is not reading does not hold up the others.
const CONNECTION_WINDOW: u32 = 64 << 20;

pub type Unanswered = TrySendError<Request<Upload>>;

pub enum Link {
    Http1(Box<Single>),
    Http2(Rc<Multiplexed>),
}

/// Carries one call at a time. Dropping it closes the connection, whatever is still to be written.
pub struct Single {
    pub sender: http1::SendRequest<Upload>,
    pub birth: Birth,
    form: Form,
    task: AbortHandle,
}

/// Closes once it has left its pool and its last call has ended.
pub struct Multiplexed {
    pub sender: http2::SendRequest<Upload>,
    pub birth: Birth,
    /// How many calls at once the upstream allows.
    pub max_streams: Rc<Cell<usize>>,
    pub answers: Cell<u64>,
    /// It has a stream that the upstream will not read and that hyper cannot reset, so it will not close by itself.
    pub is_clogged: Cell<bool>,
    tasks: Tasks,
}

/// Runs the tasks of one HTTP/2 connection, and remembers the first, which owns the socket.
#[derive(Clone, Default)]
struct Tasks(Rc<OnceCell<AbortHandle>>);

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let task = spawn_local(task);
        self.0.get_or_init(|| task.abort_handle());
    }
}

pub struct Birth {
    at: Instant,
    /// The breaker of the call that dialled it, and how often that had opened by then.
    breaker: Option<(Arc<Watched>, u64)>,
}

impl Birth {
    pub fn now(watched: Option<&Arc<Watched>>) -> Self {
        Self { at: Instant::now(), breaker: watched.map(|it| (it.clone(), it.openings.count.load(Relaxed))) }
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        now.duration_since(self.at) < MAX_AGE
            && self.breaker.as_ref().is_none_or(|(watched, then)| watched.openings.count.load(Relaxed) == *then)
    }
}

pub fn http1() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.max_header_size(MAX_HEAD).max_headers(MAX_FIELDS).max_buf_size(MAX_BUFFER);
    // RFC 9112, 5.1 and 5.2: a proxy mends these in a response.
    builder.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    builder
}

impl Link {
    pub async fn establish(stream: Stream, form: Form, birth: Birth, is_for_grpc: bool) -> Result<Self, Fault> {
        let (stream, broken) = (TokioIo::new(stream), |error: hyper::Error| Fault::of_connection(&error));
        if form != Form::Http2 {
            let (sender, connection) = http1().handshake(stream).await.map_err(broken)?;
            let task = spawn_local(connection).abort_handle();
            return Ok(Self::Http1(Box::new(Single { sender, birth, form, task })));
        }
        let tasks = Tasks::default();
        let (sender, mut connection) = http2::Builder::new(tasks.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(if is_for_grpc { GRPC_PING_AFTER } else { PING_AFTER })
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEAD as u32)
            .max_send_buf_size(MAX_BUFFER)
            .handshake(stream)
            .await
            .map_err(broken)?;
        let max_streams = Rc::new(Cell::new(connection.current_max_send_streams()));
        let published = max_streams.clone();
        spawn_local(poll_fn(move |cx| {
            published.set(connection.current_max_send_streams());
            Pin::new(&mut connection).poll(cx)
        }));
        let (answers, is_clogged) = Default::default();
        Ok(Self::Http2(Rc::new(Multiplexed { sender, birth, max_streams, answers, is_clogged, tasks })))
    }

    pub fn form(&self) -> Form {
        match self {
            Self::Http1(single) => single.form,
            Self::Http2(_) => Form::Http2,
        }
    }

    pub fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, Unanswered>> + use<> {
        match self {
            Self::Http1(single) => Either::Left(single.sender.try_send_request(request)),
            Self::Http2(shared) => Either::Right(shared.sender.clone().try_send_request(request)),
        }
    }
}

impl Drop for Single {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Drop for Multiplexed {
    fn drop(&mut self) {
        if self.is_clogged.get()
            && let Some(socket_task) = self.tasks.0.get()
        {
            socket_task.abort();
        }
    }
}
