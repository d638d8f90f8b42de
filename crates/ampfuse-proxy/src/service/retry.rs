//! Attempts at one upstream, until one will do or no more are allowed.
//!
//! A request of which nothing was sent moves on to another endpoint, which is no retry and needs no `retry` key.

use std::mem;
use std::time::Duration;

use ampfuse::Retries;
use ampfuse::cluster::Call;
use tracing::debug;

use super::{CallResult, ResponseBody, Sender};
use crate::cluster::{Admission, RetrySettings, Target};
use crate::http::ProxyRequest;

/// The result of the last attempt that was made, or the refusal of the first.
///
/// One endpoint's answer is not given up for another's failure to connect, which says less.
pub(super) async fn send(sender: &impl Sender, target: &mut Target<'_>, request: &mut ProxyRequest) -> CallResult {
    if let Err(error) = target.find_part(request).await {
        return CallResult::Error(error);
    }
    let (target, mut call) = (&*target, target.call());
    let mut admission = match target.admit(&mut call, request) {
        Ok(admission) => admission,
        Err(refusal) => {
            sender.note_refusal(target, request, &refusal);
            return CallResult::Refused(refusal);
        }
    };
    let mut retries = target.settings.retry.as_deref().map(|settings| (settings, settings.retrier.begin()));
    let mut earlier_answer: Option<Box<CallResult>> = None;
    loop {
        let was_sent_before = mem::take(&mut request.was_sent);
        let original_head = admission.endpoint.headers.as_ref().map(|headers| headers.set_on(request));
        let mut result = sender.send(admission, target, request).await;
        if let Some(head) = original_head {
            head.restore(request);
        }
        let is_unsent = !request.was_sent;
        request.was_sent |= was_sent_before;

        if is_unsent && let Some(elsewhere) = fail_over(&result, target, &mut call, request) {
            admission = elsewhere;
            continue;
        }
        if let Some(answer) = earlier_answer.take().filter(|_| is_unsent) {
            result = *answer;
        }
        let Some((settings, retries)) = &mut retries else { return result };
        let Some(requested_wait) = calls_for_retry(&result, settings) else { return result };
        admission = match Box::pin(admit_retry(&mut result, retries, requested_wait, target, &mut call, request)).await
        {
            Ok(admission) => admission,
            Err(NoRetry::Because(why)) => {
                debug!(upstream = target.name(), "No retry: {why}.");
                return result;
            }
            Err(NoRetry::Refused(refusal)) => {
                debug!(upstream = target.name(), "No retry: {refusal}.");
                sender.note_refusal(target, request, &refusal);
                return result;
            }
        };
        if let Some(metrics) = target.metrics() {
            metrics.count_retry();
        }
        if target.has_endpoints() && matches!(result, CallResult::Answered { .. }) {
            earlier_answer = Some(Box::new(result));
        }
    }
}

fn fail_over<'t>(
    result: &CallResult,
    target: &'t Target<'_>,
    call: &mut Call<'_>,
    request: &ProxyRequest,
) -> Option<Admission<'t>> {
    let CallResult::Error(error) = result else { return None };
    (error.kind.blames_upstream() && request.can_replay()).then_some(())?;
    let admission = target.admit_elsewhere(call, request)?;
    debug!(
        upstream = target.name(),
        endpoint = admission.permits.endpoint(),
        "Moving on, as nothing was sent: {error}."
    );
    Some(admission)
}

/// `Some` if the result is one to retry. It holds the wait that the upstream asked for, if any.
fn calls_for_retry(result: &CallResult, retry: &RetrySettings) -> Option<Option<Duration>> {
    match result {
        CallResult::Answered { response, .. } if matches!(response.body(), ResponseBody::Tunnel(_)) => None,
        CallResult::Answered { response, is_failure } => {
            retry.covers(response.status(), *is_failure).then(|| ampfuse_http::retry_after(response.headers()))
        }
        CallResult::Error(error) => error.kind.blames_upstream().then_some(None),
        CallResult::Refused(_) => None,
    }
}

enum NoRetry {
    Because(&'static str),
    Refused(ampfuse::Refusal),
}

/// Admits a retry: to another endpoint at once, or else to the same one after a wait.
async fn admit_retry<'t>(
    last: &mut CallResult,
    retries: &mut Retries<'_>,
    requested_wait: Option<Duration>,
    target: &'t Target<'_>,
    call: &mut Call<'_>,
    request: &ProxyRequest,
) -> Result<Admission<'t>, NoRetry> {
    use NoRetry::Because;

    if !request.may_send_again(&target.settings.rules) {
        return Err(Because("the request was sent, and may not be repeated or has a body that was not kept"));
    }
    if target.is_open(call) {
        return Err(Because("the breaker is open"));
    }
    // One endpoint's `Retry-After` says nothing of the others.
    let wait = retries.next_wait(requested_wait.filter(|_| !target.has_endpoints()));
    let wait = wait.ok_or(Because("no retry or budget is left, or Retry-After is long"))?;
    last.release_slot();
    if let Some(elsewhere) = target.admit_elsewhere(call, request) {
        return Ok(elsewhere);
    }
    let wait = Retries::lengthen(wait, requested_wait).ok_or(Because("Retry-After is long"))?;
    if !target.pause(call, wait).await {
        return Err(Because("the breaker opened during the wait"));
    }
    // The last attempt may have gone on reading the body meanwhile, past what can be replayed.
    if !request.can_replay() {
        return Err(Because("the request's body has outgrown its buffer"));
    }
    target.admit(call, request).map_err(NoRetry::Refused)
}
