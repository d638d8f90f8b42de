//! An HTTP server that answers as the scenario says, and notes which calls reached it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::RETRY_AFTER;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use crate::scenario::{Call, Fate, Upstream};

/// What the callers and the replicas of one trial share.
pub struct Shared {
    pub start: Instant,
    pub calls: Vec<Call>,
    pub state: Mutex<State>,
}

pub struct State {
    pub upstream: Upstream,
    /// One for each call.
    pub fates: Vec<Fate>,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn serve(listener: TcpListener, replica: usize, shared: Arc<Shared>) {
    while let Ok((stream, _)) = listener.accept().await {
        let shared = shared.clone();
        let service = service_fn(move |request| answer(request, replica, shared.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// The path is the call's number.
async fn answer(request: Request<Incoming>, replica: usize, shared: Arc<Shared>) -> Result<Response<String>> {
    let number: usize = request.uri().path().trim_start_matches('/').parse()?;
    let call = shared.calls.get(number).context("there is no such call")?;
    let answer = {
        let mut state = shared.lock();
        state.fates[number].attempts += 1;
        state.upstream.answer(shared.start.elapsed().as_secs_f64(), replica, call.shard)
    };
    sleep(Duration::from_secs_f64(answer.delay)).await;
    let mut response = Response::builder().status(answer.status).body("answer".to_owned())?;
    response.headers_mut().extend(answer.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
    Ok(response)
}
