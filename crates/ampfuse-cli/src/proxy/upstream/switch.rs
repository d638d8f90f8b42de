//! A request after which a connection stops being HTTP: a CONNECT, or an upgrade.

use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{Either, select};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::link::http1;
use crate::proxy::fault::Fault;
use crate::proxy::message::Upload;

/// Returns the answer and, if it agrees, the stream with whatever was read past that answer.
pub async fn switch<S>(stream: S, request: Request<Upload>) -> Result<(Response<Incoming>, Option<(S, Bytes)>), Fault>
where
    S: AsyncRead + AsyncWrite + Unpin + 'static,
{
    let broken = |error: hyper::Error| Fault::of_connection(&error);
    let is_connect = request.method() == Method::CONNECT;
    let (mut sender, mut connection) = http1().handshake(TokioIo::new(stream)).await.map_err(broken)?;

    let answer = pin!(sender.send_request(request));
    let (response, has_ended) = match select(answer, &mut connection).await {
        Either::Left((response, _)) => (response.map_err(broken)?, false),
        Either::Right((_, answer)) => (answer.await.map_err(broken)?, true),
    };
    let status = response.status();
    if if is_connect { status.is_success() } else { status == StatusCode::SWITCHING_PROTOCOLS } {
        let parts = connection.into_parts();
        return Ok((response, Some((parts.io.into_inner(), parts.read_buf))));
    }
    if !has_ended {
        tokio::task::spawn_local(connection);
    }
    Ok((response, None))
}
