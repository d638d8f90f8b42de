//! One exchange with the upstream: what it gave, and what that means to the breaker.

use std::time::Duration;

use ampfuse::{Outcome, Permit, Verdict, timer};
use bytes::{Bytes, BytesMut};
use http::StatusCode;
use reqwest::{Response, Url};

use super::connections::{Connections, SendError};
use super::{Envelope, Request};
use crate::judge::{CallEnd, Judged, ResponseHead};
use crate::{HttpClassifier, blame, reqwest_error};

const MAX_BODY_MIB: usize = 16;

/// How an attempt ended.
pub(crate) struct Attempt {
    pub envelope: Envelope,
    /// `None` if trying again would change nothing.
    pub error: Option<AttemptError>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AttemptError {
    /// The upstream answered with a failure.
    FailedStatus,
    /// There is no answer, but the upstream may have acted.
    Unanswered,
    /// There was no connection, so nothing was sent.
    Unsent,
}

impl From<Envelope> for Attempt {
    fn from(envelope: Envelope) -> Self {
        Self { envelope, error: None }
    }
}

#[derive(Debug)]
pub(super) struct Transport {
    connections: Connections,
    classifier: HttpClassifier,
}

impl Transport {
    pub fn new(connections: Connections) -> Self {
        Self { connections, classifier: HttpClassifier::default().failures([500..=999]).ignored([]) }
    }

    /// Sends the request and reads the whole answer within the permit's timeout, then records the outcome.
    pub async fn attempt(&self, mut permit: Permit<'_>, request: &Request, url: &Url, is_safe: bool) -> Attempt {
        let (is_probe, is_large_upload) =
            (permit.is_probe(), reqwest_error::is_large_upload(Some(request.body().len())));
        let exchange = async {
            // A probe gets a new connection, since one that was pooled before the outage says nothing of the upstream
            // now.
            let sent = if is_probe {
                self.connections.send_afresh(request, url).await
            } else {
                self.connections.send(request, url, is_safe).await
            };
            match sent {
                Ok(response) => self.read(response, is_large_upload).await,
                Err(SendError { error, was_acted_on, .. }) => {
                    let verdict = reqwest_error::judge(&error, is_large_upload);
                    (unanswered(error, was_acted_on), verdict)
                }
            }
        };
        let timed = timer::within(permit.timeout(), exchange).await;
        timed.excuse(&mut permit);
        let (attempt, verdict) = timed.result.unwrap_or_else(|limit| {
            let envelope = Envelope::failed(StatusCode::GATEWAY_TIMEOUT, format!("Timed out after {limit:?}"));
            (Attempt { envelope, error: Some(AttemptError::Unanswered) }, Outcome::Timeout.into())
        });
        permit.record(verdict);
        attempt
    }

    async fn read(&self, mut response: Response, is_early: bool) -> (Attempt, Verdict) {
        let (status, length) = (response.status(), response.content_length());
        let (body, headers) = (read_body(&mut response).await, std::mem::take(response.headers_mut()));
        let head = ResponseHead { status, headers: &headers, length, is_early, elapsed: Duration::ZERO };
        let (end, body) = match (self.classifier.judge_head(head, None), body) {
            // The status has said it all, whatever became of the body.
            (Judged::AtHead(end), Err(_)) => (end, Some(Bytes::new())),
            (Judged::AtHead(end), Ok(body)) => (end, body),
            (Judged::ByBody(mut judge), Ok(body)) => {
                let end = judge.on_data(body.as_deref().unwrap_or_default());
                (end.unwrap_or_else(|| judge.on_end(None, head.elapsed)), body)
            }
            (Judged::ByBody(judge), Err(error)) => {
                return (unanswered(error, true), into_verdict(judge.on_break(head.elapsed)));
            }
        };
        let attempt = match body {
            _ if self.classifier.outcome(status.as_u16()).is_failure() => {
                let envelope = Envelope::answered(status, headers, body.unwrap_or_default());
                Attempt { envelope, error: Some(AttemptError::FailedStatus) }
            }
            Some(body) => Envelope::answered(status, headers, body).into(),
            None => {
                let message = format!("The response body is over {MAX_BODY_MIB} MiB");
                Envelope::failed(StatusCode::BAD_GATEWAY, message).into()
            }
        };
        (attempt, into_verdict(end))
    }
}

fn into_verdict(end: CallEnd) -> Verdict {
    match end {
        CallEnd::Verdict(verdict) => verdict,
        CallEnd::Cancelled => Outcome::Ignored.into(),
    }
}

/// `None` if the body is too long.
async fn read_body(response: &mut Response) -> reqwest::Result<Option<Bytes>> {
    let is_too_long = |length: u64| length > (MAX_BODY_MIB << 20) as u64;
    if response.content_length().is_some_and(is_too_long) {
        return Ok(None);
    }
    let mut body = BytesMut::new();
    while let Some(chunk) = response.chunk().await? {
        if is_too_long((body.len() + chunk.len()) as u64) {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body.freeze()))
}

fn unanswered(error: reqwest::Error, was_acted_on: bool) -> Attempt {
    let error = error.without_url();
    let (what, kind) = if error.is_redirect() || (error.is_builder() && was_acted_on) {
        ("Cannot follow a redirect", None)
    } else if error.is_builder() {
        ("Cannot send the request", None)
    } else if error.is_connect() {
        ("Cannot connect", Some(if was_acted_on { AttemptError::Unanswered } else { AttemptError::Unsent }))
    } else {
        ("The connection failed", Some(AttemptError::Unanswered))
    };
    let code = if error.is_timeout() { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    let cause = blame::causes(&error).last().unwrap_or(&error);
    Attempt { envelope: Envelope::failed(code, format!("{what}: {cause}")), error: kind }
}
