//! The client's connections, and the resend that hides a stale one.

use std::cell::Cell;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use reqwest::{ClientBuilder, Response, Url, redirect};
use tower::util::MapResponseLayer;

use super::Request;
use crate::blame;

const USER_AGENT: &str = concat!("ampfuse/", env!("CARGO_PKG_VERSION"));
/// A cancelled call leaves an HTTP/2 connection in the pool, so only a ping can get a dead one out.
const PING_AFTER: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

tokio::task_local! {
    static TRAIL: Cell<Trail>;
}

/// How far a request got, which reqwest's errors do not say.
#[derive(Clone, Copy, Default)]
struct Trail {
    was_acted_on: bool,
    /// Its latest hop got a connection of its own, not one from the pool.
    has_dialled: bool,
}

fn update_trail(change: impl FnOnce(Trail) -> Trail) {
    // A dial that a pooled connection has overtaken ends on another task, and is no request's own.
    _ = TRAIL.try_with(|trail| trail.update(change));
}

fn note_dial<C>(connection: C) -> C {
    update_trail(|trail| Trail { has_dialled: true, ..trail });
    connection
}

fn note_redirect(redirect: redirect::Attempt<'_>) -> redirect::Action {
    update_trail(|_| Trail { was_acted_on: true, has_dialled: false });
    redirect::Policy::default().redirect(redirect)
}

/// A request that got no response.
pub(super) struct Unanswered {
    pub error: reqwest::Error,
    /// It was redirected or sent before, so even a failed dial does not prove that the upstream never saw it.
    pub was_acted_on: bool,
}

#[derive(Debug)]
pub(super) struct Connections {
    pooled: reqwest::Client,
    /// reqwest can neither empty its pool nor pass it by, so this one keeps no connection.
    fresh: reqwest::Client,
}

impl Connections {
    /// What [`new`](Self::new) takes: two builders that are alike, since one cannot be cloned.
    pub fn builders() -> [ClientBuilder; 2] {
        std::array::from_fn(|_| {
            let http = reqwest::Client::builder().user_agent(USER_AGENT);
            http.http2_keep_alive_interval(PING_AFTER).http2_keep_alive_timeout(PING_TIMEOUT)
        })
    }

    pub fn new([pooled, fresh]: [ClientBuilder; 2]) -> reqwest::Result<Self> {
        let build = |http: ClientBuilder| {
            http.redirect(redirect::Policy::custom(note_redirect))
                .connector_layer(MapResponseLayer::new(note_dial))
                .build()
        };
        Ok(Self { pooled: build(pooled)?, fresh: build(fresh.pool_max_idle_per_host(0))? })
    }

    /// Sends over the pool. If that connection turns out to be dead and `may_resend`, sends again over a new one.
    pub async fn send(&self, request: &Request, url: &Url, may_resend: bool) -> Result<Response, Unanswered> {
        let sending = async {
            match send(&self.pooled, request, url).await {
                Err(error) if may_resend && met_stale_connection(&error) => {
                    update_trail(|trail| Trail { was_acted_on: true, ..trail });
                    send(&self.fresh, request, url).await
                }
                result => result,
            }
        };
        with_trail(sending).await
    }

    /// Sends over a new connection.
    pub async fn send_afresh(&self, request: &Request, url: &Url) -> Result<Response, Unanswered> {
        with_trail(send(&self.fresh, request, url)).await
    }
}

async fn with_trail(sending: impl Future<Output = reqwest::Result<Response>>) -> Result<Response, Unanswered> {
    let explain = |error| Unanswered { error, was_acted_on: TRAIL.with(Cell::get).was_acted_on };
    TRAIL.scope(Cell::default(), async { sending.await.map_err(explain) }).await
}

async fn send(http: &reqwest::Client, request: &Request, url: &Url) -> reqwest::Result<Response> {
    let mut outgoing = http.request(request.method().clone(), url.clone()).headers(request.headers().clone());
    // Many servers refuse a POST that does not state its length, even when that is zero.
    if request.body().is_empty() && matches!(request.method().as_str(), "POST" | "PUT" | "PATCH") {
        outgoing = outgoing.headers([(CONTENT_LENGTH, 0.into())].into_iter().collect());
    }
    outgoing.body(request.body().clone()).send().await
}

fn met_stale_connection(error: &reqwest::Error) -> bool {
    !error.is_connect() && !TRAIL.with(Cell::get).has_dialled && blame::chain(error).any(is_dead)
}

/// Closed, reset, or deaf to a ping.
fn is_dead(error: &(dyn Error + 'static)) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let kind = error.downcast_ref().map(io::Error::kind);
    error.downcast_ref().is_some_and(|error: &hyper::Error| error.is_incomplete_message() || error.is_timeout())
        || matches!(kind, Some(BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof))
}
