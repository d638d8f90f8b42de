//! HTTP/2 from a caller. No stream, whatever becomes of it, may hold up or end the others.

mod stream;

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use h2::server::Builder;
use h2::{Ping, PingPong};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::connection::Next;
use super::downstream::{DownstreamConnection, InFlightGuard};
use crate::http::MAX_HEAD;
use crate::http::http2::ReceivedBodies;
use crate::net::{Stream, clock};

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
/// The time between pings, and the time that a caller has to answer one.
const PING_INTERVAL: Duration = Duration::from_secs(60);

pub async fn serve(downstream: Rc<DownstreamConnection>, stream: Stream) -> Next {
    let should_shut_down = Cell::new(false);
    let mut connection = pin!(run(&downstream, stream, &should_shut_down));
    if let Err(error) = poll_fn(|cx| downstream.drive(cx, connection.as_mut(), |_| should_shut_down.set(true))).await? {
        debug!("A caller's HTTP/2 connection broke: {error}.");
    }
    None
}

/// Reads and writes the connection, and gives each of its streams a task.
async fn run(
    downstream: &Rc<DownstreamConnection>,
    stream: Stream,
    should_shut_down: &Cell<bool>,
) -> Result<(), h2::Error> {
    let mut connection = Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_pending_accept_reset_streams(MAX_EARLY_CANCELS)
        .max_local_error_reset_streams(Some(MAX_STREAM_ERRORS))
        .max_header_list_size(MAX_DECODED_HEAD)
        .max_send_buffer_size(SEND_BUFFER)
        .handshake::<_, Bytes>(stream)
        .await?;
    let (pings, uploads) = (connection.ping_pong(), Rc::<ReceivedBodies>::default());
    let accept_all = poll_fn(|cx| {
        if should_shut_down.take() {
            connection.graceful_shutdown();
        }
        while let Poll::Ready(accepted) = connection.poll_accept(cx)? {
            let Some((request, responder)) = accepted else { return Poll::Ready(Ok(())) };
            let (head, body) = request.into_parts();
            let body = uploads.add(body, Some(&head.headers));
            spawn_local(stream::serve(InFlightGuard::new(downstream), head, body, responder));
        }
        uploads.compact_if_due(Instant::now());
        Poll::Pending
    });
    tokio::select! {
        biased;
        ended = accept_all => ended,
        () = until_dead(pings) => {
            debug!("Closing a caller's HTTP/2 connection, which has not answered a ping.");
            Ok(())
        }
    }
}

async fn until_dead(pings: Option<PingPong>) {
    let Some(mut pings) = pings else { return pending().await };
    loop {
        sleep(PING_INTERVAL).await;
        if clock::timeout(PING_INTERVAL, pings.ping(Ping::opaque())).await.is_none() {
            return;
        }
    }
}
