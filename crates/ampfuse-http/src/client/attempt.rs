//! One exchange with the upstream: what it gave, and what that says.

use std::cell::Cell;

use ampfuse::{Outcome, Permit, Verdict};
use bytes::{Bytes, BytesMut};
use http::StatusCode;
use reqwest::{Response, Url, redirect};

use super::{Envelope, Request};
use crate::{HttpClassifier, blame};

const MAX_BODY_MIB: usize = 16;

tokio::task_local! {
    /// reqwest reports a failed dial in the same way whether or not a redirect led to it, but after a redirect the
    /// request has been acted on.
    static WAS_REDIRECTED: Cell<bool>;
}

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
    http: reqwest::Client,
    classifier: HttpClassifier,
}

impl Transport {
    pub fn new(http: reqwest::ClientBuilder) -> reqwest::Result<Self> {
        let follow = redirect::Policy::custom(|redirect| {
            _ = WAS_REDIRECTED.try_with(|flag| flag.set(true));
            redirect::Policy::default().redirect(redirect)
        });
        let classifier = HttpClassifier::default().failures([500..=999]).ignored([]);
        Ok(Self { http: http.redirect(follow).build()?, classifier })
    }

    /// Sends the request and reads the whole answer within the permit's timeout, then votes.
    pub async fn attempt(&self, mut permit: Permit<'_>, request: &Request, url: &Url) -> Attempt {
        let exchange = WAS_REDIRECTED.scope(Cell::new(false), self.exchange(request, url));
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

    async fn exchange(&self, request: &Request, url: &Url) -> (Attempt, Verdict) {
        let mut outgoing = self.http.request(request.method().clone(), url.clone()).headers(request.headers().clone());
        // Many servers refuse a POST that does not state its length, even when that is zero.
        if request.body().is_empty() && matches!(request.method().as_str(), "POST" | "PUT" | "PATCH") {
            outgoing = outgoing.headers([(http::header::CONTENT_LENGTH, 0.into())].into_iter().collect());
        }
        match outgoing.body(request.body().clone()).send().await {
            Ok(response) => self.read(response).await,
            Err(error) => {
                let verdict = blame::judge(&error);
                (unanswered(error), verdict)
            }
        }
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
            Err(error) => return (unanswered(error), Outcome::Failure.because("a body that broke off")),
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

fn unanswered(error: reqwest::Error) -> Attempt {
    let error = error.without_url();
    let was_redirected = WAS_REDIRECTED.with(Cell::get);
    let (what, ending) = if error.is_redirect() || (error.is_builder() && was_redirected) {
        ("Cannot follow a redirect", Ending::Final)
    } else if error.is_builder() {
        ("Cannot send the request", Ending::Final)
    } else if error.is_connect() {
        ("Cannot connect", if was_redirected { Ending::Unanswered } else { Ending::Unsent })
    } else {
        ("The connection failed", Ending::Unanswered)
    };
    let code = if error.is_timeout() { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    let cause = blame::chain(&error).last().unwrap_or(&error);
    Attempt { envelope: Envelope::failed(code, format!("{what}: {cause}")), ending }
}
