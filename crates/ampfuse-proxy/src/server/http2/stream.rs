//! One stream of a caller's HTTP/2 connection: a request and its answer, or a tunnel.

use std::future::poll_fn;
use std::time::SystemTime;

use bytes::Bytes;
use h2::Reason;
use h2::server::SendResponse;
use http::{HeaderValue, Method, Request, Response, Version, header, request};
use http_body::Body;
use http_body_util::Empty;

use crate::http::http2::{ReceivedBody, TunnelStream, send_body};
use crate::http::{ProxyRequest, leave_hop};
use crate::net::Stream;
use crate::server::body::DownstreamBody;
use crate::server::connection;
use crate::server::downstream::InFlightGuard;
use crate::server::request::respond;

/// An error means that the caller has cancelled the stream, or that its connection has ended.
pub fn serve(
    in_flight: InFlightGuard,
    head: request::Parts,
    body: ReceivedBody,
    mut responder: SendResponse<Bytes>,
) -> impl Future<Output = Result<(), h2::Error>> {
    let (request, tunnelled) = match head.method {
        Method::CONNECT => (ProxyRequest::new(Request::from_parts(head, Empty::new())), Some(body)),
        _ => (ProxyRequest::new(Request::from_parts(head, body)), None),
    };
    async move {
        let downstream = in_flight.downstream().clone();
        let Ok(response) = tokio::select! {
            biased;
            reason = poll_fn(|cx| responder.poll_reset(cx)) => return Err(reason?.into()),
            response = respond(in_flight, request) => response,
        };
        let (head, body) = split(response);
        if let Some((stage, received)) = downstream.upgrade.take().zip(tunnelled) {
            let stream = Stream::boxed(TunnelStream::new(received, responder.send_response(head, false)?));
            // The answer's body keeps the call in flight.
            Box::pin(connection::run(Some((stream, stage)), downstream.server.clone(), body)).await;
            return Ok(());
        }
        let is_whole = body.is_end_stream();
        let sender = responder.send_response(head, is_whole)?;
        if is_whole { Ok(()) } else { send_body(body, sender, Reason::INTERNAL_ERROR, drop).await }
    }
}

/// Completes the head as hyper does for HTTP/1.
fn split(response: Response<DownstreamBody>) -> (Response<()>, DownstreamBody) {
    let (mut head, body) = response.into_parts();
    // A fallback's headers come from the configuration, and may include some that HTTP/2 forbids.
    if !body.is_relayed() {
        leave_hop(&mut head.headers, Version::HTTP_2);
    }
    if let Some(length) = body.size_hint().exact().filter(|_| !body.is_end_stream()) {
        head.headers.entry(header::CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    head.headers.entry(header::DATE).or_insert_with(|| {
        HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now())).expect("a date is plain ASCII")
    });
    (Response::from_parts(head, ()), body)
}
