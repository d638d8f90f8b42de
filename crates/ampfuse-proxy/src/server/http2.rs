//! HTTP/2 from a caller. No stream, whatever becomes of it, may hold up or end the others.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http2::{Builder, Connection};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};

use super::connection::Next;
use super::downstream::{DownstreamConnection, InFlightGuard};
use super::request::respond;
use crate::http::MAX_HEAD;
use crate::net::Stream;

const MAX_STREAMS: u32 = 1_000;
/// How much of an upload we hold while its upstream is not reading.
const STREAM_WINDOW: u32 = 64 << 10;
/// h2 announces freed room only once it is half of what is left, so the window has room for every stream and more.
const CONNECTION_WINDOW: u32 = 2 * MAX_STREAMS * STREAM_WINDOW;
/// How much of an answer we hold, beyond its latest piece, while its caller is not reading.
const SEND_BUFFER: usize = 64 << 10;
/// Streams that are cancelled before we have seen them. h2's default of 20 ends the connection on an ordinary burst.
const MAX_EARLY_CANCELS: usize = 10_000;
/// Streams that h2 resets for an error, as when an upload goes on after its refusal. It counts over a connection's
/// life.
const MAX_STREAM_ERRORS: usize = 100_000;
/// Past this h2 itself answers 431, which a gRPC caller cannot read. From `MAX_HEAD` up to this, we answer.
const MAX_DECODED_HEAD: u32 = 16 * MAX_HEAD as u32;
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// Runs each stream on the worker that owns its connection.
#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

pub async fn serve(downstream: Rc<DownstreamConnection>, stream: Stream) -> Next {
    let owner = downstream.clone();
    let mut connection = pin!(
        Builder::new(LocalExecutor)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_pending_accept_reset_streams(MAX_EARLY_CANCELS)
            .max_local_error_reset_streams(MAX_STREAM_ERRORS)
            .max_header_list_size(MAX_DECODED_HEAD)
            .max_send_buf_size(SEND_BUFFER)
            .serve_connection(
                TokioIo::new(stream),
                service_fn(move |request| respond(InFlightGuard::new(&owner), request))
            )
    );
    if let Err(error) = poll_fn(|cx| downstream.drive(cx, connection.as_mut(), Connection::graceful_shutdown)).await? {
        tracing::debug!("A caller's HTTP/2 connection broke: {error:?}.");
    }
    None
}
