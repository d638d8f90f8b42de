//! One request, from its head to its answer: route, fallback, retry, and the attempts themselves.
//!
//! [`route`] finds the [`Target`]. [`fallback`] and [`retry`] decide which attempts to make, through a [`Sender`], and
//! so are tested with no socket. [`send`] is the real sender.

mod attempt;
mod connect;
mod drill;
mod fallback;
mod flags;
mod log;
mod relayed;
mod response;
mod retry;
mod route;
mod send;
#[cfg(test)]
mod tests;
mod tunnel;
mod watchdog;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::Refusal;
use arc_swap::ArcSwap;
use http::{HeaderValue, Method, Response};

pub use self::log::{AttemptLog, AttemptRecord};
pub use self::response::ResponseBody;
use self::route::Router;
pub use self::route::{Host, ListenerId};
use self::send::ClientSender;
pub use self::tunnel::Tunnel;
use self::watchdog::StallWatchdog;
use crate::client::Client;
use crate::cluster::{Admission, Breakers, LocalUpstreams, Target, Upstreams};
use crate::error::ProxyError;
use crate::http::ProxyRequest;
use crate::http::answer::{self, AnswerFormat};
use crate::net::{OwnAddresses, clock, relay};

/// What all the workers read.
#[derive(Debug)]
pub struct Shared {
    pub upstreams: Arc<ArcSwap<Upstreams>>,
    pub breakers: Arc<Breakers>,
    pub access_log: Arc<dyn AttemptLog>,
    pub own: Arc<OwnAddresses>,
}

/// Answers the requests of one worker.
pub struct Service {
    worker: usize,
    shared: Arc<Shared>,
    upstreams: LocalUpstreams,
    client: Rc<Client>,
    watchdog: Rc<StallWatchdog>,
}

/// How the attempts at one upstream ended.
enum CallResult {
    Answered { response: Response<ResponseBody>, is_failure: bool },
    Error(ProxyError),
    Refused(Refusal),
}

/// What the retry and fallback layers need of the layer below them.
trait Sender {
    /// The target would not admit an attempt.
    fn note_refusal(&self, _target: &Target<'_>, _request: &ProxyRequest, _refusal: &Refusal) {}

    /// A fallback of this kind has answered the request.
    fn note_fallback(&self, _kind: &'static str) {}

    /// Makes the attempt, and returns at the head of its answer.
    async fn send(&self, admission: Admission<'_>, target: &Target<'_>, request: &mut ProxyRequest) -> CallResult;
}

impl Service {
    pub fn new(worker: usize, shared: Arc<Shared>) -> Self {
        let (upstreams, client) = (LocalUpstreams::new(&shared.upstreams), Client::new(shared.own.clone()));
        Self { worker, shared, upstreams, client, watchdog: Rc::default() }
    }

    /// A request ends on the configuration that it began with.
    pub async fn serve(&self, listener: &ListenerId, request: &mut ProxyRequest) -> Response<ResponseBody> {
        let upstreams = self.upstreams.latest();
        let routed = request.leave_hop().and_then(|()| self.router(&upstreams).find(listener, request));
        let mut target = match routed.and_then(|target| request.prepare_for_upstream().map(|()| target)) {
            Ok(target) => target,
            Err(error) => return answer::error(&error, None, request.answer_format()).map(ResponseBody::Whole),
        };
        let sender = ClientSender::new(self, request);
        let mut response = match flags::known_flag(&upstreams, request) {
            None => {
                let result = retry::send(&sender, &mut target, request).await;
                let result = fallback::apply(&sender, &upstreams, &target, request, result).await;
                respond(result, &target, request)
            }
            // Boxed, like everything that few calls need, to keep the future of an ordinary call small.
            Some(flag) => Box::pin(flags::serve(&sender, &upstreams, target, flag, request)).await,
        };
        if sender.is_drilled.get() {
            response.headers_mut().insert("ampfuse-drill", HeaderValue::from_static("true"));
        }
        response
    }

    /// Frees what has gone unused, and ends the bodies that nobody reads. `interval` is the time since the last sweep.
    pub fn sweep(&self, interval: Duration) {
        self.upstreams.refresh();
        self.watchdog.sweep(interval);
        self.client.sweep();
        clock::drop_spare_timers();
        relay::close_spare_pipes();
    }

    /// Whether some upstream wants the names of headers as its callers spelt them.
    pub fn keeps_header_case(&self) -> bool {
        self.upstreams.latest().keeps_header_case()
    }

    /// Gives back the descriptors that no call is using.
    pub fn shed_descriptors(&self) {
        self.client.shed_descriptors();
    }

    #[inline]
    fn router<'u>(&self, upstreams: &'u Upstreams) -> Router<'u, '_> {
        Router { upstreams, breakers: &self.shared.breakers, own: &self.shared.own }
    }
}

fn respond(result: CallResult, target: &Target<'_>, request: &ProxyRequest) -> Response<ResponseBody> {
    let format = || match target.settings.rules.graphql_codes {
        // Status 200 would open a tunnel.
        Some(_) if request.method != Method::CONNECT => AnswerFormat::Graphql { subgraph: target.name() },
        _ => request.answer_format(),
    };
    match result {
        CallResult::Answered { response, .. } => {
            if let Some(body) = request.body.as_ref().filter(|_| response.body().is_relayed()) {
                body.stop_buffering();
            }
            response
        }
        CallResult::Error(error) => answer::error(&error, Some(target.name()), format()).map(ResponseBody::Whole),
        CallResult::Refused(refusal) => answer::refusal(&refusal, format()).map(ResponseBody::Whole),
    }
}

impl CallResult {
    /// Gives up the concurrency slot of an answer that is only kept in case the next attempt is not made.
    fn release_slot(&mut self) {
        if let Self::Answered { response, .. } = self
            && let ResponseBody::Relayed(body) = response.body_mut()
        {
            body.release_slot();
        }
    }
}
