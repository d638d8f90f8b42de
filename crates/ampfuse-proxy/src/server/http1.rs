//! HTTP/1 from a caller.
//!
//! hyper never shrinks a connection's buffers. So we take the socket back from it when the connection is idle, which
//! frees them, and hand it to a new hyper connection when bytes arrive.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1::{Builder, Connection, Parts};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tracing::debug;

use super::body::RequestBody;
use super::connection::{CLOSE_TIMEOUT, Next, Stage};
use super::downstream::{DownstreamConnection, InFlightGuard};
use super::request::respond;
use super::socket::DownstreamSocket;
use crate::error::{ErrorKind, ProxyError};
use crate::http::{MAX_FIELDS, MAX_HEAD, ProxyRequest, answer};
use crate::net::Stream;

/// As much of HTTP/2's preface as hyper must have read in order to reject it.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";
/// Long enough for the runtime to notice a request that has already arrived.
const WAIT_BEFORE_CLOSE: Duration = Duration::from_millis(10);

pub async fn wait_for_request(downstream: Rc<DownstreamConnection>, mut stream: Stream) -> Next {
    let has_bytes = poll_fn(|cx| {
        downstream.wake_on_signal(cx);
        match stream.poll_readable(cx) {
            Poll::Pending if downstream.is_shutting_down() => Poll::Ready(false),
            readable => readable.map(|()| true),
        }
    });
    let has_bytes = has_bytes.await || Box::pin(timeout(WAIT_BEFORE_CLOSE, stream.readable())).await.is_ok();
    Some((stream, if has_bytes { Stage::Http1(downstream) } else { Stage::Close }))
}

/// Serves requests until the connection ends, turns into something else, or should give its buffers back.
pub async fn serve(downstream: Rc<DownstreamConnection>, stream: Stream) -> Next {
    downstream.should_release_buffers.set(false);
    let mut connection = {
        let mut builder = Builder::new();
        // The buffers are the smallest that take a whole head, since a stalled caller keeps them full.
        builder.header_read_timeout(None).max_header_size(MAX_HEAD).max_headers(MAX_FIELDS).max_buf_size(MAX_HEAD);
        builder.preserve_header_case(downstream.server.service.keeps_header_case());
        // The socket looks for a hang-up itself. hyper would take a new buffer for that on every call.
        builder.half_close(true);
        builder.serve_connection(
            TokioIo::new(DownstreamSocket::new(stream, downstream.clone())),
            service_fn(|request: Request<Incoming>| {
                let request = ProxyRequest::new(request.map(|body| RequestBody::new(body, &downstream)));
                respond(InFlightGuard::new(&downstream), request)
            }),
        )
    };
    let ended = poll_fn(|cx| match downstream.drive(cx, Pin::new(&mut connection), Connection::graceful_shutdown) {
        Poll::Pending if downstream.should_release_buffers.get() && downstream.is_between_requests() => {
            Poll::Ready(Some(None))
        }
        ended => ended.map(|ended| ended.map(Some)),
    });
    let ended = ended.await?;

    let Parts { io, read_buf, .. } = connection.into_parts();
    let mut socket = io.into_inner();
    if socket.was_rejected || !matches!(ended, Some(Err(_))) {
        socket.reset_on_close(false);
    }
    let DownstreamSocket { mut stream, was_rejected, .. } = socket;
    stream.rewind(&read_buf);
    let stage = match ended {
        None => Stage::Idle(downstream),
        Some(Ok(())) => match downstream.upgrade.take() {
            Some(stage) => stage,
            None if downstream.last.get().may_send_more => Stage::Linger,
            None => Stage::Close,
        },
        Some(Err(error)) if error.is_parse() && stream.unread().starts_with(HTTP2_PREFACE) => Stage::Http2(downstream),
        Some(Err(error)) if was_rejected => {
            debug!("Closing a caller's connection, whose request is not valid: {error}.");
            let bytes = answer::raw_error_response(&rejection(&error));
            timeout(CLOSE_TIMEOUT, stream.write_all(bytes.as_bytes())).await.ok()?.ok()?;
            Stage::Linger
        }
        Some(Err(error)) => {
            debug!("A caller's connection broke: {error}.");
            return None;
        }
    };
    Some((stream, stage))
}

fn rejection(error: &hyper::Error) -> ProxyError {
    if error.is_parse_too_large() {
        return ErrorKind::HeadTooLarge
            .because(format_args!("A head may have at most {} KiB and {MAX_FIELDS} fields", MAX_HEAD >> 10));
    }
    // hyper tells the kinds of parse error apart only in their text.
    let hint = match error.to_string().contains("URI") {
        true => ". In a URL, write %22 for \", %3C for <, %3E for >, %60 for ` and %20 for a space",
        false => "",
    };
    ErrorKind::BadRequest.because(format_args!("The request is not valid HTTP: {error}{hint}"))
}
