//! One attempt through the real client, from its admission to the head of its answer.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use ampfuse::{Mode, Outcome, Refusal};
use ampfuse_config::FallbackOn;
use ampfuse_http::internal::Rules;
use http::{Method, Response, StatusCode};

use super::attempt::Attempt;
use super::log::{PendingRecord, RequestLog};
use super::relayed::RelayedBody;
use super::{CallResult, ResponseBody, Sender, Service, Tunnel, drill};
use crate::client::{Destination, SendOptions, UpstreamBody};
use crate::cluster::{Admission, CallSettings, Target};
use crate::error::ProxyError;
use crate::http::{ProxyRequest, answer, prepare_response};

pub(super) struct ClientSender<'s> {
    service: &'s Service,
    /// `None` while there is no access log.
    log: Option<Rc<RequestLog>>,
    /// Whether a drill has touched the request.
    pub is_drilled: Cell<bool>,
}

impl Drop for ClientSender<'_> {
    fn drop(&mut self) {
        if let Some(log) = &self.log {
            log.release();
        }
    }
}

impl Sender for ClientSender<'_> {
    fn note_refusal(&self, target: &Target<'_>, request: &ProxyRequest, refusal: &Refusal) {
        if let Some(mut record) = self.begin_record(target, request, target.is_drilled(refusal)) {
            (record.entry.cause, record.entry.part) = (Some(answer::refusal_token(refusal)), target.part());
            record.end(0, None, Duration::ZERO);
        }
    }

    fn note_fallback(&self, kind: &'static str) {
        if let Some(log) = &self.log {
            log.fallback.set(Some(kind));
        }
    }

    async fn send(&self, admission: Admission<'_>, target: &Target<'_>, request: &mut ProxyRequest) -> CallResult {
        let (settings, destination) = (target.settings, &admission.endpoint.destination);
        let drill = admission.permits.drill().filter(|drill| fastrand::f64() * 100.0 < drill.percent);
        let mut record = self.begin_record(target, request, drill.is_some());
        if let Some(record) = &mut record {
            record.entry.endpoint = admission.permits.endpoint().map(Into::into);
            record.entry.part = admission.permits.part().map(Into::into);
        }
        let mut attempt = Attempt::new(self.service.worker, admission.permits, request, record);
        if let Some(drill) = drill
            && let Some(result) = Box::pin(drill::play(&drill, &mut attempt, target, request)).await
        {
            return result;
        }
        let options = SendOptions {
            connect_timeout: settings.connect_timeout,
            idle_timeout: settings.idle_timeout,
            now: attempt.started(),
            // A breaker that only observes must not change where calls go.
            connected_since: admission.last_opened.filter(|_| settings.policy.mode() == Mode::Enforce),
            is_probe: attempt.is_probe(),
            rules: &settings.rules,
        };
        if request.method == Method::CONNECT {
            return Box::pin(self.open_tunnel(attempt, settings, destination)).await;
        }
        if request.is_websocket() {
            return Box::pin(self.open_websocket(attempt, target, destination, request, &options)).await;
        }
        request.may_be_repeated = request.body.is_some() && may_be_repeated(request, &settings.rules);
        let answer = attempt.limit(settings, pin!(self.service.client.send(destination, request, &options))).await;
        let response = match answer.and_then(|response| prepare_response(response, request, destination.url.as_deref()))
        {
            Ok(response) => judge(response, attempt, target, request),
            Err(error) => return fail(attempt, error, request),
        };
        if response.body().awaits_inspection() && can_replace_failure(settings) {
            return Box::pin(self.inspect_first(response)).await;
        }
        self.relay(response)
    }
}

impl<'s> ClientSender<'s> {
    pub fn new(service: &'s Service, request: &ProxyRequest) -> Self {
        let log = &service.shared.access_log;
        Self { service, log: log.is_on().then(|| RequestLog::new(log.clone(), request)), is_drilled: false.into() }
    }

    fn begin_record(&self, target: &Target<'_>, request: &ProxyRequest, is_drill: bool) -> Option<Box<PendingRecord>> {
        self.is_drilled.update(|before| before || is_drill);
        let mut record = self.log.as_ref()?.begin(target, request);
        record.entry.is_drill = is_drill;
        Some(record)
    }

    async fn open_tunnel(
        &self,
        mut attempt: Box<Attempt>,
        settings: &CallSettings,
        destination: &Destination,
    ) -> CallResult {
        let dial = pin!(self.service.client.open_tunnel(&destination.origin, settings.connect_timeout));
        match attempt.limit(settings, dial).await {
            Ok(stream) => {
                let response = Response::new(ResponseBody::Tunnel(Tunnel::new(stream, attempt, settings)));
                CallResult::Answered { response, is_failure: false }
            }
            Err(error) => CallResult::Error(attempt.fail(error)),
        }
    }

    async fn open_websocket(
        &self,
        mut attempt: Box<Attempt>,
        target: &Target<'_>,
        destination: &Destination,
        request: &mut ProxyRequest,
        options: &SendOptions<'_>,
    ) -> CallResult {
        let settings = target.settings;
        let answer =
            attempt.limit(settings, pin!(self.service.client.open_websocket(destination, request, options))).await;
        let prepare = |(response, stream): (Response<UpstreamBody>, _)| {
            Ok((prepare_response(response, request, destination.url.as_deref())?, stream))
        };
        match answer.and_then(prepare) {
            Ok((mut response, Some(stream))) => {
                response.body_mut().note_success();
                attempt.status = response.status().as_u16();
                attempt.record(Outcome::Success.into());
                let tunnel = ResponseBody::Tunnel(Tunnel::new(stream, attempt, settings));
                CallResult::Answered { response: response.map(|_| tunnel), is_failure: false }
            }
            Ok((response, None)) => self.relay(judge(response, attempt, target, request)),
            Err(error) => fail(attempt, error, request),
        }
    }

    /// Holds an answer back until its body has been judged, since a failure may yet be replaced.
    async fn inspect_first(&self, mut response: Response<Box<RelayedBody>>) -> CallResult {
        match response.body_mut().read_until_judged().await {
            Ok(()) => self.relay(response),
            Err(error) => CallResult::Error(error),
        }
    }

    fn relay(&self, response: Response<Box<RelayedBody>>) -> CallResult {
        // An answer that was only late, in observe mode, is still the one that the caller wants.
        let is_failure = response.body().outcome() == Some(Outcome::Failure);
        let response = response.map(|body| ResponseBody::Relayed(self.service.watchdog.watch(body)));
        CallResult::Answered { response, is_failure }
    }
}

#[inline]
fn judge(
    response: Response<UpstreamBody>,
    mut attempt: Box<Attempt>,
    target: &Target<'_>,
    request: &ProxyRequest,
) -> Response<Box<RelayedBody>> {
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        target.rate_limited(&mut attempt.permits, request, ampfuse_http::retry_after(response.headers()));
    }
    RelayedBody::judge(response, attempt, target.settings, request)
}

fn fail(mut attempt: Box<Attempt>, error: ProxyError, request: &ProxyRequest) -> CallResult {
    if !request.was_sent {
        attempt.permits.mark_unreachable();
    }
    CallResult::Error(attempt.fail(error))
}

/// Whether a GraphQL request may be repeated depends on its body, which must therefore be kept.
fn may_be_repeated(request: &ProxyRequest, rules: &Rules) -> bool {
    rules.graphql_codes.is_some() || request.is_harmless_twice(rules)
}

fn can_replace_failure(settings: &CallSettings) -> bool {
    settings.retry.is_some() || settings.fallback.as_ref().is_some_and(|it| it.when.contains(&FallbackOn::Status))
}
