//! Sends a request through reqwest: over which connection, along which redirects, and again if the connection was
//! stale.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use reqwest::{ClientBuilder, Response, Url, redirect};
use tower::layer::layer_fn;
use tower::{Service, ServiceExt, service_fn};

use super::Request;
use super::dial::AbandonedDials;
use super::hop::{self, Credentials, Hop};
use crate::reqwest_error::is_dead_connection;

const USER_AGENT: &str = concat!("ampfuse/", env!("CARGO_PKG_VERSION"));
/// A cancelled call leaves an HTTP/2 connection in the pool, so only a ping can get a dead one out.
const PING_AFTER: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

tokio::task_local! {
    /// reqwest tells its redirect policy and its connector nothing of the request, but calls both on the request's
    /// task.
    static PROGRESS: RefCell<Progress>;
}

/// How far a request has got, which reqwest's errors do not say.
struct Progress {
    hop: Hop,
    /// The credentials in the request that was last handed to reqwest.
    credentials: Credentials,
    was_redirected: bool,
    /// The latest hop has a connection that was made for it, not one that has been lying idle.
    has_dialled: bool,
    /// We stopped reqwest at a redirect that would leak credentials. `hop` has followed it without them, and must be
    /// sent.
    is_stopped: bool,
}

/// A request that got no response.
pub(super) struct SendError {
    pub error: reqwest::Error,
    /// It was redirected or sent before, so even a failed dial does not prove that the upstream never saw it.
    pub was_acted_on: bool,
    is_stale: bool,
}

#[derive(Debug)]
pub(super) struct Connections {
    pooled: reqwest::Client,
    /// reqwest can neither empty its pool nor bypass it, so this one keeps no connection.
    fresh: reqwest::Client,
    default_credentials: Vec<HeaderName>,
}

impl Connections {
    /// What [`new`](Self::new) takes: two builders that are alike, since one cannot be cloned.
    pub fn builders() -> [ClientBuilder; 2] {
        std::array::from_fn(|_| {
            // A `Referer` would tell the target of a redirect any key in the first URL's query.
            let http = reqwest::Client::builder().user_agent(USER_AGENT).referer(false);
            http.http2_keep_alive_interval(PING_AFTER).http2_keep_alive_timeout(PING_TIMEOUT)
        })
    }

    pub fn new([pooled, fresh]: [ClientBuilder; 2]) -> reqwest::Result<Self> {
        let build = |http: ClientBuilder| {
            let abandoned = AbandonedDials::new();
            let layer = layer_fn(move |connector| {
                let abandoned = abandoned.clone();
                service_fn(move |target| connect(abandoned.clone(), Clone::clone(&connector), target))
            });
            http.redirect(redirect::Policy::custom(on_redirect)).connector_layer(layer).build()
        };
        let (pooled, fresh) = (build(pooled)?, build(fresh.pool_max_idle_per_host(0))?);
        Ok(Self { default_credentials: hop::default_credentials(&pooled), pooled, fresh })
    }

    /// Sends over the pool. If that connection turns out to be dead and `may_resend`, sends again over a new one.
    pub async fn send(&self, request: &Request, url: &Url, may_resend: bool) -> Result<Response, SendError> {
        match self.send_over(&self.pooled, request, url).await {
            Err(error) if may_resend && error.is_stale => {
                self.send_afresh(request, url).await.map_err(|error| SendError { was_acted_on: true, ..error })
            }
            result => result,
        }
    }

    /// Sends over a new connection.
    pub async fn send_afresh(&self, request: &Request, url: &Url) -> Result<Response, SendError> {
        self.send_over(&self.fresh, request, url).await
    }

    async fn send_over(&self, http: &reqwest::Client, request: &Request, url: &Url) -> Result<Response, SendError> {
        let hand_over = |progress: &mut Progress| {
            progress.credentials = progress.hop.credentials();
            progress.hop.to_request(http)
        };
        let sending = async {
            let mut result = with_progress(hand_over).send().await;
            if with_progress(|progress| progress.is_stopped) {
                result = with_progress(hand_over).send().await;
            }
            result.map_err(|error| {
                let (was_acted_on, has_dialled) = with_progress(|it| (it.was_redirected, it.has_dialled));
                SendError { is_stale: !has_dialled && is_dead_connection(&error), error, was_acted_on }
            })
        };
        let hop = Hop::first(request, url, &self.default_credentials);
        let progress = Progress {
            hop,
            credentials: Credentials::None,
            was_redirected: false,
            has_dialled: false,
            is_stopped: false,
        };
        PROGRESS.scope(progress.into(), sending).await
    }
}

fn with_progress<T>(act: impl FnOnce(&mut Progress) -> T) -> T {
    PROGRESS.with(|progress| act(&mut progress.borrow_mut()))
}

fn on_redirect(redirect: redirect::Attempt<'_>) -> redirect::Action {
    with_progress(|progress| {
        let would_leak = progress.hop.would_leak(progress.credentials, redirect.url());
        progress.hop.redirect(redirect.status(), redirect.url().clone());
        (progress.was_redirected, progress.has_dialled) = (true, false);
        progress.is_stopped |= would_leak;
        if would_leak { redirect.stop() } else { redirect::Policy::default().redirect(redirect) }
    })
}

async fn connect<S, T>(abandoned: Arc<AbandonedDials>, connector: S, target: T) -> Result<S::Response, S::Error>
where
    S: Service<T, Response: Send + 'static, Error: 'static, Future: Send> + Send + 'static,
    T: Send + 'static,
{
    // If a pooled connection comes free first, hyper finishes the dial in another task, where it belongs to no request.
    let Ok(origin) = PROGRESS.try_with(|progress| progress.borrow().hop.url.origin().ascii_serialization()) else {
        return connector.oneshot(target).await;
    };
    if let Some(connection) = abandoned.adopt(&origin) {
        return Ok(connection);
    }
    let connection = abandoned.dial(origin, connector.oneshot(target)).await?;
    _ = PROGRESS.try_with(|progress| progress.borrow_mut().has_dialled = true);
    Ok(connection)
}
