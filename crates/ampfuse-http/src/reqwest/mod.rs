//! A middleware for reqwest, with a breaker for each host.

mod reuse;

use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use ampfuse::{Breaker, Outcome, Permit, Policy, Refusal, Registry, timer};
use bytes::Bytes;
use http::Extensions;
use http_body::{Frame, SizeHint};
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Error, Middleware, Next, Result};

use self::reuse::UsedConnections;
use crate::body::HttpBody;
use crate::{HttpClassifier, Repeatable, blame, reqwest_error};

const MAX_HOSTS: usize = 1000;
/// A middleware cannot ask for a new connection, so a resend may meet another stale one.
const MAX_RESENDS: usize = 8;

/// Gives each host and port its own breaker, named `host:port`. Clones share the breakers.
///
/// The timeout runs to the response's head. The body is [judged too](HttpClassifier), and holds the concurrency slot
/// to its end. A redirect counts towards the host that was asked first. Add it after any retry middleware, so that each
/// attempt asks the breaker.
///
/// A pooled connection that the upstream has closed is no failure, and a [`Repeatable`] request is sent again.
///
/// [`Refusal::find`] tells a refusal from other errors, and [`is_timeout`] a timeout. The breaker's timeout is a
/// middleware error that holds an [`io::Error`] of the kind `TimedOut`.
///
/// ```
/// use ampfuse::{Policy, Refusal};
/// use ampfuse_http::reqwest::BreakerMiddleware;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let breakers = BreakerMiddleware::new(Policy::default());
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(breakers.clone()).build();
///
/// let url: reqwest::Url = "http://localhost/prices".parse().unwrap();
/// breakers.breaker(&url).unwrap().force_open("maintenance", None);
/// let error = client.get(url).send().await.unwrap_err();
/// assert_eq!(Refusal::find(&error).unwrap().breaker(), "localhost:80");
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct BreakerMiddleware {
    hosts: Arc<Registry>,
    make: Arc<dyn Fn(&str) -> Breaker + Send + Sync>,
    classifier: HttpClassifier,
    unguarded: Arc<AtomicU64>,
    used: Arc<UsedConnections>,
}

impl BreakerMiddleware {
    /// Guards every host with `policy`.
    pub fn new(policy: Policy) -> Self {
        Self::from_fn(move |name| Breaker::new(name, policy.clone()))
    }

    /// Asks `make` for the breaker of each new `host:port`, so that it can have its own policy or listeners.
    pub fn from_fn(make: impl Fn(&str) -> Breaker + Send + Sync + 'static) -> Self {
        let (hosts, used) = (Arc::new(Registry::new(MAX_HOSTS)), Arc::new(UsedConnections::new()));
        Self { hosts, make: Arc::new(make), classifier: HttpClassifier::default(), unguarded: Arc::default(), used }
    }

    /// Says which statuses are failures. Defaults to 500 to 599, with 429 ignored.
    pub fn classifier(self, classifier: HttpClassifier) -> Self {
        Self { classifier, ..self }
    }

    /// Starts an empty table of at most `hosts` breakers. Defaults to 1,000.
    ///
    /// When it is full, idle breakers are evicted. If there are none, a new host's calls go
    /// [unguarded](Self::unguarded).
    pub fn max_hosts(self, hosts: usize) -> Self {
        Self { hosts: Arc::new(Registry::new(hosts)), ..self }
    }

    /// The breaker that guards `url`, made if need be. `None` if the URL has no host or the table has no room.
    ///
    /// Letter case, a final dot, and whether a default port is written make no difference.
    pub fn breaker(&self, url: &Url) -> Option<Breaker> {
        let host = url.host_str()?;
        let name = format!("{}:{}", host.strip_suffix('.').unwrap_or(host), url.port_or_known_default()?);
        self.hosts.get_or_insert_with(&name, || (self.make)(&name))
    }

    /// Every breaker in the table, in no particular order.
    pub fn breakers(&self) -> Vec<Breaker> {
        self.hosts.values()
    }

    /// How many calls were passed on with no breaker.
    pub fn unguarded(&self) -> u64 {
        self.unguarded.load(Relaxed)
    }
}

impl fmt::Debug for BreakerMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerMiddleware").field("hosts", &self.hosts.len()).finish_non_exhaustive()
    }
}

/// Whether a request timed out, by the breaker's limit or by reqwest's own, however deeply `error` wraps that.
///
/// Use it in place of `reqwest_middleware::Error::is_timeout`, which knows only reqwest's.
///
/// ```
/// use std::time::Duration;
/// use ampfuse_http::reqwest::{BreakerMiddleware, is_timeout};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let silent_upstream = format!("http://{}", listener.local_addr()?);
/// let breakers = BreakerMiddleware::new(ampfuse::Policy::builder().timeout(Duration::from_millis(10)).build()?);
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(breakers).build();
///
/// assert!(is_timeout(&client.get(silent_upstream).send().await.unwrap_err()));
/// # Ok(()) }
/// ```
pub fn is_timeout(error: &(dyn StdError + 'static)) -> bool {
    blame::causes(error).any(|error| {
        error.downcast_ref().is_some_and(Error::is_timeout)
            || error.downcast_ref().is_some_and(reqwest::Error::is_timeout)
            || error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::TimedOut)
    })
}

/// reqwest-middleware leaves a middleware's own error out of the chain of sources, so the error that callers look for
/// is this one's source.
#[derive(Debug, thiserror::Error)]
enum BreakerError {
    #[error("the circuit breaker for {} refused the request", .0.breaker())]
    Refused(#[source] Refusal),
    #[error("{host} did not answer within {limit:?}")]
    TimedOut { host: String, limit: Duration, source: io::Error },
}

#[async_trait::async_trait]
impl Middleware for BreakerMiddleware {
    async fn handle(&self, request: Request, extensions: &mut Extensions, next: Next<'_>) -> Result<Response> {
        let Some(breaker) = self.breaker(request.url()) else {
            self.unguarded.fetch_add(1, Relaxed);
            return next.run(request, extensions).await;
        };
        let mut permit =
            breaker.acquire_owned().map_err(|refusal| Error::middleware(BreakerError::Refused(refusal)))?;
        let length = request.body().map_or(Some(0), |body| body.as_bytes().map(<[u8]>::len));
        let is_large_upload = reqwest_error::is_large_upload(length);
        let timed = timer::within(permit.timeout(), self.send(request, extensions, next)).await;
        timed.excuse(&mut permit);
        let error = match timed.result {
            Ok(Ok(response)) => return Ok(self.judge(response, permit, is_large_upload)),
            Ok(Err(error)) => error,
            Err(limit) => {
                permit.record(Outcome::Timeout);
                let kind = io::ErrorKind::TimedOut;
                let timed_out = BreakerError::TimedOut { host: breaker.name().to_owned(), limit, source: kind.into() };
                return Err(Error::middleware(io::Error::new(kind, timed_out)));
            }
        };
        permit.record(match (&error, error.status()) {
            (_, Some(status)) => self.classifier.judge(status),
            (Error::Reqwest(error), _) if !self.used.is_stale(error) => reqwest_error::judge(error, is_large_upload),
            _ => Outcome::Ignored.into(),
        });
        Err(error)
    }
}

impl BreakerMiddleware {
    /// Sends the request, and again if it is safe to repeat and has met a stale connection.
    async fn send(&self, request: Request, extensions: &mut Extensions, next: Next<'_>) -> Result<Response> {
        if Repeatable::default().allows(request.method(), request.headers()) {
            for _ in 0..MAX_RESENDS {
                let Some(copy) = request.try_clone() else { break };
                match next.clone().run(copy, extensions).await {
                    Err(Error::Reqwest(error)) if self.used.is_stale(&error) => {}
                    result => return result,
                }
            }
        }
        next.run(request, extensions).await
    }

    fn judge(&self, response: Response, permit: Permit<'static>, is_early: bool) -> Response {
        self.used.add(&response);
        // The URL survives the round trip only as an extension of a type that reqwest keeps to itself.
        let mut url = http::Response::builder().url(response.url().clone());
        let mut response = http::Response::from(response);
        response.extensions_mut().extend(url.extensions_mut().map(std::mem::take).unwrap_or_default());
        let response = HttpBody::wrap(response, permit, is_early, |head| self.classifier.judge_head(head, None));
        response.map(|body| Body::wrap(ReqwestBody(body))).into()
    }
}

/// A judged body that can tell reqwest's own timeout from a break.
struct ReqwestBody(HttpBody<Body>);

impl http_body::Body for ReqwestBody {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.0).poll_judged(cx, reqwest::Error::is_timeout)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
