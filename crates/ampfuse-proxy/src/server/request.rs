//! One request, from its head to its answer.

use std::convert::Infallible;
use std::rc::Rc;

use bytes::Bytes;
use http::{HeaderValue, Method, Response, Version, header};

use super::body::DownstreamBody;
use super::connection::Stage;
use super::downstream::{DownstreamConnection, InFlightGuard, LastRequest};
use crate::error::ErrorKind;
use crate::http::{MAX_HEAD, ProxyRequest, ReplayBody, answer};
use crate::service::ResponseBody;

/// It is no `async fn`, whose future would hold the request twice.
#[inline]
pub fn respond(
    in_flight: InFlightGuard,
    mut request: ProxyRequest,
) -> impl Future<Output = Result<Response<DownstreamBody>, Infallible>> {
    let (is_connect, is_http2) = (request.method == Method::CONNECT, request.version == Version::HTTP_2);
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
        if let Some(stage) = internal.or_else(|| response.body_mut().take_tunnel().map(Stage::Tunnel)) {
            downstream.upgrade.set(Some(stage));
        } else {
            let can_go_on = !is_connect && leaves_no_body_behind(&request, &response);
            if !is_http2 && (!can_go_on || server.connections.is_draining()) {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                downstream.last.update(|last| LastRequest { may_half_close: true, ..last });
            }
        }
        // hyper would leave the body out by itself, but h2 would not.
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
