//! One request, from its head to its answer.

use std::convert::Infallible;
use std::rc::Rc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Version, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::body::{DownstreamBody, RequestBody};
use super::connection::{self, Stage};
use super::downstream::{DownstreamConnection, InFlightGuard, LastRequest};
use crate::error::ErrorKind;
use crate::http::{MAX_HEAD, ProxyRequest, ReplayBody, answer};
use crate::net::Stream;
use crate::service::ResponseBody;

/// Takes the request apart at once, so that the future holds it only once.
pub fn respond(
    in_flight: InFlightGuard,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response<DownstreamBody>, Infallible>> {
    let (is_connect, is_http2) = (request.method() == Method::CONNECT, request.version() == Version::HTTP_2);
    let upgrade = (is_connect && is_http2).then(|| hyper::upgrade::on(&mut request));
    let mut request = ProxyRequest::new(request.map(|body| RequestBody::new(body, in_flight.downstream())));
    request.caller = Rc::<DownstreamConnection>::downgrade(in_flight.downstream());
    async move {
        let downstream = in_flight.downstream();
        let (server, listener) = (&downstream.server, &downstream.listener);
        downstream.last.update(|last| LastRequest {
            may_send_more: request.body.is_some() || is_connect,
            may_half_close: is_connect,
            version: request.version,
            ..last
        });
        let internal = if is_connect { server.service.internal_listener(listener, &request) } else { None };
        let mut response = if internal.is_some() {
            Response::new(ResponseBody::Whole(Bytes::new()))
        } else if is_http2 && request.head_size() > MAX_HEAD {
            let error = ErrorKind::HeadTooLarge.because(format_args!("A head may have at most {} KiB", MAX_HEAD >> 10));
            answer::error(&error, None, request.answer_format()).map(ResponseBody::Whole)
        } else {
            server.service.serve(listener, &mut request).await
        };
        downstream.last.update(|last| LastRequest { idle_timeout: response.body().idle_timeout(), ..last });

        let internal = internal.map(|listener| Stage::first(server, listener));
        match (internal.or_else(|| response.body_mut().take_tunnel().map(Stage::Tunnel)), upgrade) {
            (Some(stage), Some(upgrade)) => {
                tokio::task::spawn_local(serve_stream(upgrade, stage, InFlightGuard::new(downstream)));
            }
            (Some(stage), None) => downstream.upgrade.set(Some(stage)),
            (None, _) => {
                let can_go_on = !is_connect && leaves_no_body_behind(&request, &response);
                if !is_http2 && (!can_go_on || server.connections.is_draining()) {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                    downstream.last.update(|last| LastRequest { may_half_close: true, ..last });
                }
            }
        }
        // hyper leaves the body out by itself only in HTTP/1.
        if request.method == Method::HEAD
            && let Some(length) = response.body_mut().strip_body()
        {
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        }
        Ok(response.map(|body| DownstreamBody::new(body, in_flight)))
    }
}

/// Whether the rest of the request's body will be read, by the upstream or by us.
fn leaves_no_body_behind(request: &ProxyRequest, response: &Response<ResponseBody>) -> bool {
    if !response.body().is_relayed() {
        return request.discard_body();
    }
    // An upstream that turns a request down may never read the rest of it.
    response.status().is_success() || request.body.as_ref().is_none_or(ReplayBody::has_ended)
}

/// Serves the stream of an HTTP/2 CONNECT as a connection of its own.
async fn serve_stream(upgrade: OnUpgrade, stage: Stage, in_flight: InFlightGuard) {
    let next = upgrade.await.ok().map(|stream| (Stream::boxed(TokioIo::new(stream)), stage));
    connection::run(next, in_flight.downstream().server.clone(), in_flight).await;
}
