//! A request after which a connection stops being HTTP: a CONNECT, or an upgrade.

use std::pin::pin;

use futures_util::future::{Either, select};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;

use super::http1::handshake;
use crate::error::ProxyError;
use crate::http::AttemptBody;
use crate::net::Stream;

/// Returns the answer and, if the upstream agrees, the stream.
pub async fn upgrade(
    stream: Stream,
    request: Request<AttemptBody>,
    keeps_header_case: bool,
) -> Result<(Response<Incoming>, Option<Stream>), ProxyError> {
    let broken = |error: hyper::Error| ProxyError::of_connection(&error);
    let is_connect = request.method() == Method::CONNECT;
    let (mut sender, mut connection) = handshake(stream, keeps_header_case);

    let answer = pin!(sender.send_request(request));
    let (response, has_ended) = match select(answer, &mut connection).await {
        Either::Left((response, _)) => (response.map_err(broken)?, false),
        Either::Right((_, answer)) => (answer.await.map_err(broken)?, true),
    };
    let status = response.status();
    let has_agreed = if is_connect { status.is_success() } else { status == StatusCode::SWITCHING_PROTOCOLS };
    if has_agreed {
        let parts = connection.into_parts();
        let mut stream = parts.io.into_inner().stream;
        stream.rewind(&parts.read_buf);
        return Ok((response, Some(stream)));
    }
    if !has_ended {
        tokio::task::spawn_local(connection);
    }
    Ok((response, None))
}
