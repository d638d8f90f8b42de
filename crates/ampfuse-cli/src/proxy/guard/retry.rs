//! Attempts at one upstream, until one will do or no more are allowed.

use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ampfuse::{Mode, State};
use http::Method;

use super::attempt::attempt;
use super::{Call, Ending, graphql};
use crate::proxy::message::Outbound;
use crate::proxy::route::{Retrying, Target, Upstream};
use crate::proxy::worker::Worker;

pub(super) async fn attempts(worker: &Rc<Worker>, target: &Target<'_>, request: &mut Outbound) -> Ending {
    match (Call::admit(worker, target, request), &target.upstream.retrying) {
        (Ok(call), None) => attempt(call, target, request).await,
        (Ok(call), Some(retrying)) => Box::pin(with_retries(call, retrying, target, request)).await,
        (Err(refusal), _) => Ending::Refused(refusal),
    }
}

async fn with_retries(mut call: Call, retrying: &Retrying, target: &Target<'_>, request: &mut Outbound) -> Ending {
    let (worker, mut retries) = (call.worker.clone(), retrying.retrier.begin());
    loop {
        let mut ending = attempt(call, target, request).await;
        let requested = match &ending {
            Ending::Answered { response, is_failure }
                if response.body().is_relayed() && retrying.covers(response.status(), *is_failure) =>
            {
                ampfuse_http::retry_after(response.headers())
            }
            Ending::Faulted(fault) if fault.kind.blames_upstream() => None,
            _ => return ending,
        };
        if !may_send_again(target.upstream, request) || is_open(target) {
            return ending;
        }
        let Some(wait) = retries.next_wait(requested) else { return ending };
        if let Ending::Answered { response, .. } = &mut ending {
            response.body_mut().vacate();
        }
        // The last attempt may have gone on reading the body meanwhile, past what can be replayed.
        if !wait_unless_opened(target, wait).await || !request.can_replay() {
            return ending;
        }
        let Ok(admitted) = Call::admit(&worker, target, request) else { return ending };
        target.watched.iter().for_each(|watched| _ = watched.meters.retries.fetch_add(1, Relaxed));
        call = admitted;
    }
}

fn is_open(target: &Target<'_>) -> bool {
    target.upstream.policy.mode() == Mode::Enforce
        && target.watched.as_ref().is_some_and(|watched| watched.breaker.state() == State::Open)
}

/// Says whether the whole wait passed.
async fn wait_unless_opened(target: &Target<'_>, wait: Duration) -> bool {
    let opened = async {
        let Some(watched) = &target.watched else { return std::future::pending().await };
        loop {
            let opening = pin!(watched.openings.notify.notified());
            if is_open(target) {
                return;
            }
            opening.await;
        }
    };
    tokio::time::timeout(wait, opened).await.is_err()
}

/// Whether a request may go out once more, to this upstream or to its fallback.
pub fn may_send_again(upstream: &Upstream, request: &Outbound) -> bool {
    request.can_replay() && (!request.was_sent || is_repeatable(upstream, request))
}

/// Whether a request that met a stale connection may be resent. A safe one may, even if `methods` leaves it out.
pub fn is_harmless_twice(upstream: &Upstream, request: &Outbound) -> bool {
    (request.method.is_safe() && upstream.graphql_codes.is_none()) || is_repeatable(upstream, request)
}

/// Whether an upstream may be left to act on a request twice.
fn is_repeatable(upstream: &Upstream, request: &Outbound) -> bool {
    let by_method = || upstream.repeatable.allows(&request.method, &request.headers);
    match (&upstream.graphql_codes, &request.body) {
        (None, _) => by_method(),
        (Some(_), Some(body)) => body.inspect(graphql::is_query_body).unwrap_or(false),
        (Some(_), None) => request.method != Method::POST && by_method() && graphql::is_query_url(request.uri.query()),
    }
}
