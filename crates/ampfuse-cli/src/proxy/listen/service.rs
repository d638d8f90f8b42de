//! One request, from its head to its answer.

use std::convert::Infallible;

use http::{HeaderValue, Method, Request, Response, Version, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::caller::{Busy, Caller, LastRequest};
use crate::proxy::message::{Outbound, Reply, Source};
use crate::proxy::route::{Routes, Target};
use crate::proxy::tunnel::{End, Tunnel};
use crate::proxy::{answer, fault::Fault, guard};

/// Takes the request apart at once, so that the future holds it only once.
pub fn respond(
    busy: Busy,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Reply>, Infallible>> {
    let is_connect = request.method() == Method::CONNECT;
    let upgrade = (is_connect && request.version() == Version::HTTP_2).then(|| hyper::upgrade::on(&mut request));
    let mut request = Outbound::new(request);
    async move {
        let caller = busy.caller();
        let routes = caller.worker.routes.latest();
        let mut response = match find(caller, &routes, &mut request) {
            Ok(target) => {
                caller.last.set(last_request(&request, Some(&target)));
                guard::serve(&caller.worker, &routes, &target, &mut request).await
            }
            Err(fault) => {
                caller.last.set(last_request(&request, None));
                answer::fault(&fault, None, request.dialect())
            }
        };

        if let Some(tunnel) = response.body_mut().take_tunnel() {
            match upgrade {
                Some(upgrade) => drop(tokio::task::spawn_local(tunnel_on_stream(tunnel, upgrade, Busy::new(caller)))),
                None => caller.tunnel.set(Some(tunnel)),
            }
        } else {
            let can_go_on = !is_connect && leaves_no_body_behind(&request, &response);
            if !can_go_on && request.version != Version::HTTP_2 {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                caller.last.update(|last| LastRequest { may_half_close: true, ..last });
            }
        }
        // hyper leaves the body out by itself only in HTTP/1.
        if request.method == Method::HEAD
            && let Some(length) = response.body_mut().withhold()
        {
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        }
        response.body_mut().busy = Some(busy);
        Ok(response)
    }
}

fn find<'r>(caller: &Caller, routes: &'r Routes, request: &mut Outbound) -> Result<Target<'r>, Fault> {
    request.leave_hop()?;
    routes.find(&caller.worker.shared, &caller.door, request)
}

/// Whether the rest of the request's body will be read, by the upstream or by us.
fn leaves_no_body_behind(request: &Outbound, response: &Response<Reply>) -> bool {
    if !response.body().is_relayed() {
        return request.discard_body();
    }
    // An upstream that turns a request down may never read the rest of it.
    response.status().is_success() || request.body.as_ref().is_none_or(Source::has_ended)
}

fn last_request(request: &Outbound, target: Option<&Target<'_>>) -> LastRequest {
    LastRequest {
        may_send_more: request.body.is_some() || request.method == Method::CONNECT,
        may_half_close: request.method == Method::CONNECT,
        version: request.version,
        idle_timeout: target.and_then(|target| target.upstream.idle_timeout),
    }
}

async fn tunnel_on_stream(tunnel: Box<Tunnel>, upgrade: OnUpgrade, _busy: Busy) {
    if let Ok(stream) = upgrade.await {
        tunnel.run(End::other(TokioIo::new(stream), bytes::Bytes::new())).await;
    }
}
