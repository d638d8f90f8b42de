//! What a caller gets in place of a refusal or a failure.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderValue, Response, header};

use super::Ending;
use super::retry::{attempts, may_send_again};
use crate::config::{Fallback, FallbackAnswer, Trouble};
use crate::proxy::message::{Outbound, Reply};
use crate::proxy::route::{Routes, Target};
use crate::proxy::worker::Worker;

pub(super) fn applies(fallback: &Fallback, ending: &Ending) -> bool {
    let trouble = match ending {
        Ending::Refused(_) => Trouble::Refused,
        Ending::Faulted(fault) if fault.kind.blames_upstream() => Trouble::Error,
        Ending::Answered { is_failure: true, .. } => Trouble::Status,
        _ => return false,
    };
    fallback.when.contains(&trouble)
}

/// The fallback's answer, or the `original` ending where it has none to give.
pub(super) async fn fall_back(
    worker: &Rc<Worker>,
    routes: &Routes,
    target: &Target<'_>,
    request: &mut Outbound,
    fallback: &Fallback,
    mut original: Ending,
) -> Ending {
    let (kind, mut response) = match &fallback.answer {
        // A gRPC caller can make nothing of an answer that has no status of gRPC's.
        FallbackAnswer::Static { headers, .. } if request.is_grpc() && !headers.contains_key("grpc-status") => {
            return original;
        }
        FallbackAnswer::Static { status, headers, body } => {
            let mut response = Response::new(Reply::whole(body.clone()));
            (*response.status_mut(), *response.headers_mut()) = (*status, headers.clone());
            ("static", response)
        }
        FallbackAnswer::Upstream(name) => {
            let other = routes.instead_of(target, name).filter(|_| may_send_again(target.upstream, request));
            let Some(other) = other else { return original };
            if !other.endpoint.origin.is_same(&target.endpoint.origin) {
                request.headers.remove(header::AUTHORIZATION);
                request.headers.remove(header::COOKIE);
            }
            if let Ending::Answered { response, .. } = &mut original {
                response.body_mut().vacate();
            }
            let Ending::Answered { response, .. } = attempts(worker, &other, request).await else { return original };
            ("upstream", response)
        }
    };
    target.watched.iter().for_each(|watched| _ = watched.meters.fallbacks.fetch_add(1, Relaxed));
    response.headers_mut().insert("ampfuse-fallback", HeaderValue::from_static(kind));
    Ending::Answered { response, is_failure: false }
}
