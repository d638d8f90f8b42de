//! One attempt, from its admission to the head of its answer.

use std::pin::pin;

use ampfuse::Outcome;
use http::{Method, Response};
use hyper::body::Incoming;

use super::deferred::{Deferred, Judgement};
use super::{Call, Download, Ending};
use crate::config::Trouble;
use crate::proxy::fault::{Fault, Kind};
use crate::proxy::message::{Outbound, Reply, relay_response};
use crate::proxy::route::{Target, Upstream};
use crate::proxy::tunnel::Tunnel;
use crate::proxy::upstream::{self, Lease, Reuse};

pub(super) async fn attempt(mut call: Call, target: &Target<'_>, request: &mut Outbound) -> Ending {
    if request.method == Method::CONNECT {
        return Box::pin(open_tunnel(call, target)).await;
    }
    if request.is_websocket() {
        return Box::pin(open_websocket(call, target, request)).await;
    }
    let (worker, reuse) = (call.worker.clone(), if call.is_probe() { Reuse::Never } else { Reuse::AsOf(call.began) });
    let answer = call.within(target.upstream, pin!(upstream::exchange(&worker, reuse, target, request))).await;
    let download = match answer {
        Ok((mut response, lease)) => match relay_response(&mut response, false) {
            Ok(()) => judge(call, target.upstream, request, response, Some(lease)),
            Err(fault) => return fail(&mut call, fault),
        },
        Err(fault) => return fail(&mut call, fault),
    };
    if download.body().awaits_inspection() && can_act_on_failure(target.upstream) {
        return Box::pin(inspect_first(download)).await;
    }
    answered(download)
}

async fn open_tunnel(mut call: Call, target: &Target<'_>) -> Ending {
    let worker = call.worker.clone();
    let opened = call.within(target.upstream, pin!(upstream::open_tunnel(&worker, target))).await;
    match opened {
        Ok(end) => {
            let tunnel = Tunnel::new(end, call, target.upstream);
            Ending::Answered { response: Response::new(Reply::tunnel(tunnel)), is_failure: false }
        }
        Err(fault) => fail(&mut call, fault),
    }
}

async fn open_websocket(mut call: Call, target: &Target<'_>, request: &mut Outbound) -> Ending {
    let (worker, upstream) = (call.worker.clone(), target.upstream);
    let answer = call.within(upstream, pin!(upstream::offer_websocket(&worker, target, request))).await;
    match answer.and_then(|(mut response, end)| relay_response(&mut response, true).map(|()| (response, end))) {
        Ok((response, Some(end))) => {
            call.status = response.status().as_u16();
            call.vote(Outcome::Success.into());
            let tunnel = Reply::tunnel(Tunnel::new(end, call, upstream));
            Ending::Answered { response: response.map(|_| tunnel), is_failure: false }
        }
        Ok((response, None)) => answered(judge(call, upstream, request, response, None)),
        Err(fault) => fail(&mut call, fault),
    }
}

/// Votes on an answer's head, or leaves the vote to its body.
fn judge(
    mut call: Call,
    upstream: &Upstream,
    request: &Outbound,
    response: Response<Incoming>,
    lease: Option<Lease>,
) -> Response<Box<Download>> {
    call.status = response.status().as_u16();
    let deferred = match Deferred::judge(&call, upstream, request, &response) {
        Ok(judgement) => {
            Judgement::cast(judgement, &mut call);
            None
        }
        Err(deferred) => Some(deferred),
    };
    response.map(|body| Download::new(body, call, deferred, lease, upstream.idle_timeout))
}

fn can_act_on_failure(upstream: &Upstream) -> bool {
    upstream.retrying.is_some() || upstream.fallback.as_ref().is_some_and(|it| it.when.contains(&Trouble::Status))
}

/// Holds an answer back until its body has been judged, since a failure may yet be replaced.
async fn inspect_first(mut response: Response<Box<Download>>) -> Ending {
    match response.body_mut().hold_until_judged().await {
        Ok(()) => answered(response),
        Err(fault) => Ending::Faulted(fault),
    }
}

fn answered(response: Response<Box<Download>>) -> Ending {
    // An answer that was only late, in observe mode, is still the one that the caller wants.
    let is_failure = response.body().outcome() == Some(Outcome::Failure);
    Ending::Answered { response: response.map(Reply::relayed), is_failure }
}

fn fail(call: &mut Call, fault: Fault) -> Ending {
    // A body that breaks off is a caller that hung up, which dropping the call says.
    if fault.kind != Kind::BadRequest {
        call.vote(fault.kind.verdict());
    }
    Ending::Faulted(fault)
}
