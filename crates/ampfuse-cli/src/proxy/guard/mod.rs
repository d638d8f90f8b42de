//! Between a request and its upstream: the breaker, retries and the fallback.

mod attempt;
mod call;
mod deferred;
mod download;
mod fallback;
mod graphql;
mod retry;
mod timers;

use std::rc::Rc;

use ampfuse::{Reason, Refusal};
use http::{Method, Response};

pub use self::call::Call;
pub use self::download::Download;
pub use self::retry::is_harmless_twice;
pub use self::timers::Timers;
use super::answer;
use super::fault::Fault;
use super::message::{Outbound, Reply};
use super::route::{Routes, Target};
use super::worker::Worker;

/// How the attempts at one upstream ended.
enum Ending {
    Answered { response: Response<Reply>, is_failure: bool },
    Faulted(Fault),
    Refused(Refusal),
}

pub async fn serve(
    worker: &Rc<Worker>,
    routes: &Routes,
    target: &Target<'_>,
    request: &mut Outbound,
) -> Response<Reply> {
    let ending = retry::attempts(worker, target, request).await;
    if let (Ending::Refused(refusal), Some(watched)) = (&ending, &target.watched)
        && refusal.reason() == Reason::Open
        && let Some(flag) = routes.known_flag(&request.headers)
    {
        watched.meters.short_circuit(flag);
    }
    let ending = match &target.upstream.fallback {
        Some(fallback) if request.method != Method::CONNECT && fallback::applies(fallback, &ending) => {
            // Boxed, like everything that few calls need, to keep the future of an ordinary call small.
            Box::pin(fallback::fall_back(worker, routes, target, request, fallback, ending)).await
        }
        _ => ending,
    };
    match ending {
        Ending::Answered { response, .. } => {
            request.body.iter().filter(|_| response.body().is_relayed()).for_each(|body| body.settle());
            response
        }
        Ending::Faulted(fault) => answer::fault(&fault, Some(target.name()), target.dialect(request)),
        Ending::Refused(refusal) => answer::refusal(&refusal, target.dialect(request)),
    }
}
