//! An HTTP client with a breaker, retries and a fallback, which answers every request with an envelope.

mod attempt;
mod builder;
mod connections;
mod envelope;
mod request;
#[cfg(feature = "redis")]
mod sharing;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use ampfuse::{Breaker, Mode, Retrier, State};
use http::StatusCode;
use tokio::sync::Notify;

pub(crate) use self::attempt::Attempt;
use self::attempt::{Ending, Transport};
pub use self::builder::{BuildError, ClientBuilder};
pub use self::envelope::{Envelope, Failure, ResponseType};
pub use self::request::Request;
use crate::{Repeatable, retry_after};

/// A request with a longer body is not sent twice.
const MAX_REPLAYED_BYTES: usize = 1 << 20;

type Fallback = Box<dyn Fn(&Request) -> serde_json::Result<Vec<u8>> + Send + Sync>;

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
    /// Wakes the calls that are waiting to retry when the breaker opens.
    opened: Arc<Notify>,
    retrier: Retrier,
    repeatable: Repeatable,
    fallback: Option<Fallback>,
    fallback_on_error: bool,
    /// The breaker is shared for as long as this is kept.
    #[cfg(feature = "redis")]
    _fleet: Option<ampfuse_redis::Fleet>,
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
        self.fall_back(&request, self.last_attempt(&request).await)
    }

    pub(crate) async fn last_attempt(&self, request: &Request) -> Attempt {
        let Shared { transport, breaker, opened, retrier, repeatable, .. } = &*self.0;
        let url = match request.target() {
            Ok(url) => url,
            Err(flaw) => return Envelope::failed(StatusCode::BAD_REQUEST, flaw).into(),
        };
        // Made before anything is sent, so that no opening is missed.
        let mut opened = pin!(opened.notified());
        let mut permit = match breaker.acquire() {
            Ok(permit) => permit,
            Err(refusal) => return Envelope::refused(refusal).into(),
        };
        let mut retries = retrier.begin();
        let is_safe =
            repeatable.allows(request.method(), request.headers()) && request.body().len() <= MAX_REPLAYED_BYTES;
        loop {
            let attempt = transport.attempt(permit, request, &url, is_safe).await;
            let may_repeat = match attempt.ending {
                Ending::Final => false,
                Ending::FailedStatus | Ending::Unanswered => is_safe,
                Ending::Unsent => true,
            };
            if !may_repeat || (breaker.state() == State::Open && is_enforcing(breaker)) {
                return attempt;
            }
            let Some(wait) = retries.next_wait(retry_after(attempt.envelope.headers())) else { return attempt };
            if tokio::time::timeout(wait, &mut opened).await.is_ok() {
                return attempt;
            }
            let Ok(next) = breaker.acquire() else { return attempt };
            permit = next;
        }
    }

    pub(crate) fn fall_back(&self, request: &Request, Attempt { envelope, ending }: Attempt) -> Envelope {
        let is_unanswered = matches!(ending, Ending::Unanswered | Ending::Unsent);
        match &self.0.fallback {
            Some(fallback) if envelope.refusal().is_some() || (is_unanswered && self.0.fallback_on_error) => {
                envelope.replaced_by(fallback(request))
            }
            _ => envelope,
        }
    }
}

/// A breaker that only observes must not change what is sent, retries included.
fn is_enforcing(breaker: &Breaker) -> bool {
    breaker.policy().mode() == Mode::Enforce
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("breaker", self.breaker()).finish_non_exhaustive()
    }
}
