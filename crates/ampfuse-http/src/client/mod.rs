//! An HTTP client with a breaker, retries and a fallback, which answers every request with an envelope.

mod attempt;
mod builder;
mod connections;
mod dial;
mod envelope;
mod fallback;
mod hop;
mod request;
mod settings;
#[cfg(feature = "redis")]
mod sharing;

use std::fmt;
use std::sync::Arc;

use ampfuse::{Breaker, Permit, Retrier, Retries};
use http::StatusCode;
use reqwest::Url;

pub(crate) use self::attempt::Attempt;
use self::attempt::{AttemptError, Transport};
pub use self::builder::{BuildError, ClientBuilder};
pub use self::envelope::{Envelope, Failure, ResponseType};
use self::fallback::Fallback;
pub use self::request::Request;
use crate::{Repeatable, retry_after};

/// A request with a longer body is not sent twice.
const MAX_REPLAYED_BYTES: usize = 1 << 20;

/// An HTTP client for one upstream, with a breaker, retries and a fallback. Clones are cheap, and share all three.
///
/// Failures are connection errors, timeouts and statuses from 500. Each attempt asks the breaker and is one outcome.
/// It follows up to 10 redirects, reads bodies of up to 16 MiB, replays bodies of up to 1 MiB, and obeys the proxy
/// variables. It needs a tokio runtime.
///
/// ```
/// use ampfuse_http::Client;
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), ampfuse_http::BuildError> {
/// let client = Client::builder("prices").max_failures(3).fallback(|_request| json!({"price": 40})).build()?;
///
/// client.breaker().force_open("maintenance", None);
/// let envelope = client.get("http://localhost/prices/7").await;
/// assert_eq!(envelope.to_string(), r#"{"http-status":200,"response-type":"fallback","data":{"price":40}}"#);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    transport: Transport,
    breaker: Breaker,
    retrier: Retrier,
    repeatable: Repeatable,
    fallback: Fallback,
    #[cfg(feature = "redis")]
    membership: Option<sharing::Membership>,
}

impl Client {
    /// Starts from the defaults. `name` is the breaker's.
    pub fn builder(name: impl Into<Arc<str>>) -> ClientBuilder {
        ClientBuilder::new(name.into())
    }

    /// Its breaker, to read or to force.
    pub fn breaker(&self) -> &Breaker {
        &self.0.breaker
    }

    /// Sends a `GET` request.
    pub async fn get(&self, url: impl Into<String>) -> Envelope {
        self.send(Request::get(url)).await
    }

    /// Sends a request, and retries it where that is safe. Dropping the future cancels it and its retries.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has its I/O and its timer. The `blocking` feature's client needs none.
    pub async fn send(&self, request: impl Into<Request>) -> Envelope {
        let request = request.into();
        self.finish(&request, self.begin(&request).await)
    }

    /// All of a call that needs a runtime. The blocking client runs this on its own thread.
    pub(crate) async fn begin(&self, request: &Request) -> Attempt {
        self.0.fallback.run_if_async(request, self.0.last_attempt(request).await).await
    }

    /// The rest of a call, which runs on the caller's thread.
    pub(crate) fn finish(&self, request: &Request, attempt: Attempt) -> Envelope {
        self.0.fallback.run_if_sync(request, attempt)
    }
}

impl Shared {
    async fn last_attempt(&self, request: &Request) -> Attempt {
        let url = match request.target() {
            Ok(url) => url,
            Err(reason) => return Envelope::failed(StatusCode::BAD_REQUEST, reason).into(),
        };
        #[cfg(feature = "redis")]
        if let Some(membership) = &self.membership {
            membership.wait_for_first_sync().await;
        }
        let attempt = match self.breaker.acquire() {
            Ok(permit) => self.attempt_with_retries(permit, request, &url).await,
            Err(refusal) => return Envelope::refused(refusal).into(),
        };
        #[cfg(feature = "redis")]
        if let Some(membership) = &self.membership
            && attempt.error.is_some()
            && self.breaker.state() == ampfuse::State::Open
        {
            membership.publish_trip().await;
        }
        attempt
    }

    async fn attempt_with_retries<'a>(&'a self, mut permit: Permit<'a>, request: &Request, url: &Url) -> Attempt {
        let mut retries = self.retrier.begin();
        let is_safe =
            self.repeatable.allows(request.method(), request.headers()) && request.body().len() <= MAX_REPLAYED_BYTES;
        loop {
            let attempt = self.transport.attempt(permit, request, url, is_safe).await;
            if !attempt.error.is_some_and(|error| is_safe || error == AttemptError::Unsent) {
                return attempt;
            }
            let requested = retry_after(attempt.envelope.headers());
            let Some(wait) = retries.next_wait_unless_open(&self.breaker, requested) else { return attempt };
            if !Retries::pause(&self.breaker, tokio::time::sleep(wait)).await {
                return attempt;
            }
            let Ok(next) = self.breaker.acquire() else { return attempt };
            permit = next;
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("breaker", self.breaker()).finish_non_exhaustive()
    }
}
