//! A middleware for reqwest, with a breaker for each host.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ampfuse::{Breaker, Outcome, Permit, Policy, Refusal, Registry};
use http::Extensions;
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Error, Middleware, Next, Result};

use crate::body::HttpBody;
use crate::{HttpClassifier, blame};

const MAX_HOSTS: usize = 1000;

/// Gives each host and port its own breaker, named `host:port`. Clones share the breakers.
///
/// The timeout runs to the response's head, where the verdict falls, and the concurrency slot is held to the end of
/// the body. A redirect counts towards the host that was asked first. Add it after any retry middleware, so that each
/// attempt asks the breaker.
///
/// [`Refusal::find`] tells a refusal from other errors. A timeout is a middleware error that holds an
/// [`io::Error`](std::io::Error) of the kind `TimedOut`.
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
}

impl BreakerMiddleware {
    /// Guards every host with `policy`.
    pub fn new(policy: Policy) -> Self {
        Self::from_fn(move |name| Breaker::new(name, policy.clone()))
    }

    /// Asks `make` for the breaker of each new `host:port`, so that it can have its own policy or listeners.
    pub fn from_fn(make: impl Fn(&str) -> Breaker + Send + Sync + 'static) -> Self {
        let hosts = Arc::new(Registry::new(MAX_HOSTS));
        Self { hosts, make: Arc::new(make), classifier: HttpClassifier::default(), unguarded: Arc::default() }
    }

    /// Says which statuses are failures. Defaults to 500 to 599, with 429 ignored.
    pub fn classifier(self, classifier: HttpClassifier) -> Self {
        Self { classifier, ..self }
    }

    /// Starts an empty table of at most `hosts` breakers. Defaults to 1,000.
    ///
    /// When it is full, idle closed breakers make way. If there are none, a new host's calls go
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

/// A middleware's own error is missing from the chain of sources, so the refusal has to lie one step down.
#[derive(Debug, thiserror::Error)]
#[error("the circuit breaker for {} refused the request", .0.breaker())]
struct Refused(#[source] Refusal);

#[async_trait::async_trait]
impl Middleware for BreakerMiddleware {
    async fn handle(&self, request: Request, extensions: &mut Extensions, next: Next<'_>) -> Result<Response> {
        let Some(breaker) = self.breaker(request.url()) else {
            self.unguarded.fetch_add(1, Relaxed);
            return next.run(request, extensions).await;
        };
        let mut permit = breaker.acquire_owned().map_err(|refusal| Error::middleware(Refused(refusal)))?;
        let sending = next.run(request, extensions);
        let result = match permit.timeout() {
            Some(limit) => tokio::time::timeout(limit, sending).await.map_err(|_| {
                permit.record(Outcome::Timeout);
                let message = format!("{} did not answer within {limit:?}", breaker.name());
                Error::middleware(std::io::Error::new(std::io::ErrorKind::TimedOut, message))
            })?,
            None => sending.await,
        };
        permit.record(match &result {
            Ok(response) => self.classifier.judge(response.status()),
            Err(Error::Reqwest(error)) => {
                error.status().map_or_else(|| blame::judge(error), |status| self.classifier.judge(status))
            }
            Err(Error::Middleware(_)) => Outcome::Ignored.into(),
        });
        result.map(|response| hold_until_read(response, permit))
    }
}

fn hold_until_read(response: Response, permit: Permit<'static>) -> Response {
    // The URL survives the round trip only as an extension of a type that reqwest keeps to itself.
    let mut url = http::Response::builder().url(response.url().clone());
    let mut response = http::Response::from(response);
    response.extensions_mut().extend(url.extensions_mut().map(std::mem::take).unwrap_or_default());
    response.map(|body| Body::wrap(HttpBody::new(body, permit))).into()
}
