//! One exchange with the upstream: what it gave, and what that says.

use ampfuse::{Outcome, Permit, Verdict};
use bytes::{Bytes, BytesMut};
use http::StatusCode;
use reqwest::{Response, Url};

use super::connections::{Connections, Unanswered};
use super::{Envelope, Request};
use crate::{HttpClassifier, blame};

const MAX_BODY_MIB: usize = 16;

/// How an attempt ended.
pub(crate) struct Attempt {
    pub envelope: Envelope,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Trying again would change nothing.
    Final,
    /// The upstream answered with a failure.
    FailedStatus,
    /// There is no answer, but the upstream may have acted.
    Unanswered,
    /// There was no connection, so nothing was sent.
    Unsent,
}

impl From<Envelope> for Attempt {
    fn from(envelope: Envelope) -> Self {
        Self { envelope, ending: Ending::Final }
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

    /// Sends the request and reads the whole answer within the permit's timeout, then votes.
    pub async fn attempt(&self, mut permit: Permit<'_>, request: &Request, url: &Url, is_safe: bool) -> Attempt {
        let is_probe = permit.is_probe();
        let exchange = async {
            // What is left in the pool says nothing of the upstream as it is now.
            let sent = if is_probe {
                self.connections.send_afresh(request, url).await
            } else {
                self.connections.send(request, url, is_safe).await
            };
            match sent {
                Ok(response) => self.read(response).await,
                Err(failure) => {
                    let verdict = blame::judge(&failure.error);
                    (unanswered(failure), verdict)
                }
            }
        };
        let (attempt, verdict) = match permit.timeout() {
            None => exchange.await,
            Some(limit) => tokio::time::timeout(limit, exchange).await.unwrap_or_else(|_| {
                let envelope = Envelope::failed(StatusCode::GATEWAY_TIMEOUT, format!("Timed out after {limit:?}"));
                (Attempt { envelope, ending: Ending::Unanswered }, Outcome::Timeout.into())
            }),
        };
        permit.record(verdict);
        attempt
    }

    async fn read(&self, mut response: Response) -> (Attempt, Verdict) {
        let (status, body) = (response.status(), read_body(&mut response).await);
        let (headers, verdict) = (std::mem::take(response.headers_mut()), self.classifier.judge(status));
        let attempt = match body {
            // The status has said it all, whatever became of the body.
            _ if verdict.outcome().is_failure() => {
                let envelope = Envelope::answered(status, headers, body.ok().flatten().unwrap_or_default());
                Attempt { envelope, ending: Ending::FailedStatus }
            }
            Ok(Some(body)) => Envelope::answered(status, headers, body).into(),
            Ok(None) => {
                Envelope::failed(StatusCode::BAD_GATEWAY, format!("The response body is over {MAX_BODY_MIB} MiB"))
                    .into()
            }
            Err(error) => {
                let attempt = unanswered(Unanswered { error, was_acted_on: true });
                return (attempt, Outcome::Failure.because("a body that broke off"));
            }
        };
        (attempt, verdict)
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

fn unanswered(Unanswered { error, was_acted_on }: Unanswered) -> Attempt {
    let error = error.without_url();
    let (what, ending) = if error.is_redirect() || (error.is_builder() && was_acted_on) {
        ("Cannot follow a redirect", Ending::Final)
    } else if error.is_builder() {
        ("Cannot send the request", Ending::Final)
    } else if error.is_connect() {
        ("Cannot connect", if was_acted_on { Ending::Unanswered } else { Ending::Unsent })
    } else {
        ("The connection failed", Ending::Unanswered)
    };
    let code = if error.is_timeout() { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    let cause = blame::chain(&error).last().unwrap_or(&error);
    Attempt { envelope: Envelope::failed(code, format!("{what}: {cause}")), ending }
}
