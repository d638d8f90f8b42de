//! What a caller gets in place of a refusal or a failure.

use ampfuse_config::{Fallback, FallbackAnswer, FallbackOn};
use http::{HeaderValue, Method, Response};
use tracing::debug;

use super::{CallResult, ResponseBody, Sender, retry};
use crate::cluster::{Target, Upstreams};
use crate::http::ProxyRequest;

/// The fallback's answer if `result` calls for one and there is one to give, or else `result`.
pub(super) async fn apply(
    sender: &impl Sender,
    upstreams: &Upstreams,
    target: &Target<'_>,
    request: &mut ProxyRequest,
    mut result: CallResult,
) -> CallResult {
    let Some(fallback) = target.settings.fallback.as_deref() else { return result };
    if request.method == Method::CONNECT || !covers(fallback, &result) {
        return result;
    }
    match Box::pin(answer(sender, upstreams, target, request, &fallback.answer, &mut result)).await {
        Ok((kind, mut response)) => {
            if let Some(metrics) = target.metrics() {
                metrics.count_fallback();
            }
            sender.note_fallback(kind);
            response.headers_mut().insert("ampfuse-fallback", HeaderValue::from_static(kind));
            CallResult::Answered { response, is_failure: false }
        }
        Err(why) => {
            debug!(upstream = target.name(), "No fallback: {why}.");
            result
        }
    }
}

fn covers(fallback: &Fallback, result: &CallResult) -> bool {
    let case = match result {
        CallResult::Refused(_) => FallbackOn::Refused,
        CallResult::Error(error) if error.kind.blames_upstream() => FallbackOn::Error,
        CallResult::Answered { is_failure: true, .. } => FallbackOn::Status,
        _ => return false,
    };
    fallback.when.contains(&case)
}

/// The kind of fallback and its answer, or why there is none.
async fn answer(
    sender: &impl Sender,
    upstreams: &Upstreams,
    target: &Target<'_>,
    request: &mut ProxyRequest,
    fallback: &FallbackAnswer,
    original: &mut CallResult,
) -> Result<(&'static str, Response<ResponseBody>), &'static str> {
    match fallback {
        FallbackAnswer::Static { headers, .. } if request.is_grpc() && !headers.contains_key("grpc-status") => {
            Err("a gRPC caller cannot read an answer that has no grpc-status")
        }
        FallbackAnswer::Static { status, headers, body } => {
            let mut response = Response::new(ResponseBody::Whole(body.clone()));
            (*response.status_mut(), *response.headers_mut()) = (*status, headers.clone());
            Ok(("static", response))
        }
        FallbackAnswer::Upstream(_) if !request.may_send_again(&target.settings.rules) => {
            Err("the request was sent, and may not be repeated or has a body that was not kept")
        }
        FallbackAnswer::Upstream(_) if request.climbs_out() => Err("the path would climb out of its url"),
        FallbackAnswer::Upstream(name) => {
            let mut other = upstreams.named(name).and_then(Target::of_url).ok_or("its upstream has no url")?;
            if !other.is_within_origins_of(target) {
                request.leave_origin(name);
            }
            original.release_slot();
            match retry::send(sender, &mut other, request).await {
                CallResult::Answered { response, .. } => Ok(("upstream", response)),
                _ => Err("its upstream gave no answer either"),
            }
        }
    }
}
