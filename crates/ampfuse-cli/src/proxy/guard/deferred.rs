//! Verdicts that a head cannot give: gRPC's status comes in trailers, and GraphQL's errors in the body.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use ampfuse::{Outcome, Verdict};
use ampfuse_http::GrpcClassifier;
use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::{Body, Frame};
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep, sleep};

use super::Call;
use super::graphql::Encoding;
use crate::proxy::message::{Kept, MAX_KEPT, Outbound};
use crate::proxy::route::Upstream;

const UNKNOWN: u16 = 2;
const DEADLINE_EXCEEDED: u16 = 4;

pub enum Judgement {
    Now(Verdict),
    /// With a latency other than all the time so far.
    After(Verdict, Duration),
    Cancelled,
}

impl Judgement {
    pub fn cast(self, call: &mut Call) {
        match self {
            Self::Now(verdict) => call.vote(verdict),
            Self::After(verdict, latency) => call.vote_after(verdict, latency),
            Self::Cancelled => call.cancel(call.spent(Instant::now())),
        };
    }
}

/// A vote that waits for the body.
pub struct Deferred {
    awaited: Awaited,
    /// What holds if the body never says otherwise.
    by_status: Verdict,
    head_latency: Duration,
    has_data: bool,
    /// Since when the caller has not come back for more, and for how long it stayed away before.
    unwanted_since: Option<Instant>,
    unwanted: Duration,
    /// The body has until the call's timeout to give its verdict.
    limit: Option<Duration>,
    timer: Option<Pin<Box<Sleep>>>,
}

enum Awaited {
    Grpc(GrpcCall),
    Graphql { codes: Arc<[String]>, encoding: Encoding, body: Kept },
}

struct GrpcCall {
    codes: GrpcClassifier,
    /// The caller's own `grpc-timeout`.
    deadline: Option<Duration>,
}

impl Deferred {
    /// The judgement on an answer's head, or else what must still be waited for.
    pub fn judge(
        call: &Call,
        upstream: &Upstream,
        request: &Outbound,
        response: &Response<Incoming>,
    ) -> Result<Judgement, Box<Self>> {
        let (by_status, body) = (upstream.statuses.judge(response.status()), response.body());
        let awaited = if by_status.outcome().is_failure() {
            return Ok(Judgement::Now(by_status));
        } else if response.status() == StatusCode::OK && request.is_grpc() {
            let grpc =
                GrpcCall { codes: upstream.grpc_codes.clone(), deadline: GrpcClassifier::timeout(&request.headers) };
            match GrpcClassifier::code(response.headers()) {
                None if !body.is_end_stream() => Awaited::Grpc(grpc),
                code => return Ok(grpc.judge(code, call).map_or(Judgement::Cancelled, Judgement::Now)),
            }
        } else if let Some(codes) = upstream.graphql_codes.as_ref().filter(|codes| !codes.is_empty())
            && let Some(encoding) = Encoding::of_json(response.headers())
            && !body.is_end_stream()
            && body.size_hint().lower() <= MAX_KEPT as u64
        {
            Awaited::Graphql { codes: codes.clone(), encoding, body: Kept::default() }
        } else {
            return Ok(Judgement::Now(by_status));
        };
        let (head_latency, limit) = (call.spent(Instant::now()), call.timeout().or_else(|| upstream.timeout()));
        let (has_data, unwanted_since, unwanted, timer) = Default::default();
        Err(Box::new(Self { awaited, by_status, head_latency, has_data, unwanted_since, unwanted, limit, timer }))
    }

    pub fn is_inspection(&self) -> bool {
        matches!(self.awaited, Awaited::Graphql { .. })
    }

    pub fn on_demand(&mut self) {
        self.unwanted += self.unwanted_since.take().map_or(Duration::ZERO, |since| since.elapsed());
    }

    /// `frame` is `None` at the end of a body whose last frame was not known to be so.
    pub fn on_frame(&mut self, frame: Option<&Frame<Bytes>>, is_last: bool, call: &Call) -> Option<Judgement> {
        let data = frame.and_then(Frame::data_ref);
        self.has_data |= data.is_some();
        self.unwanted_since = Some(Instant::now());
        if let Some(late) = self.if_late(call) {
            return Some(late);
        }
        let verdict = match &mut self.awaited {
            Awaited::Grpc(grpc) => {
                is_last.then(|| grpc.judge(frame.and_then(Frame::trailers_ref).and_then(GrpcClassifier::code), call))?
            }
            Awaited::Graphql { codes, encoding, body } => {
                data.into_iter().for_each(|data| body.push(data));
                let Some(body) = body.get() else { return Some(self.as_of_head()) };
                match is_last.then(|| encoding.failure_code(body, codes))? {
                    Some(code) => Some(Outcome::Failure.because(format!("GraphQL error {code}"))),
                    None => Some(self.by_status.clone()),
                }
            }
        };
        Some(verdict.map_or(Judgement::Cancelled, |verdict| self.now(verdict, call)))
    }

    /// A body that is still streaming at the timeout has said nothing against its status.
    pub fn poll_limit(&mut self, cx: &mut Context<'_>, call: &Call) -> Option<Judgement> {
        let time_left = self.limit?.saturating_sub(call.began.elapsed());
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(time_left)));
        timer.as_mut().poll(cx).is_ready().then(|| self.as_of_head())
    }

    /// A caller that has had some of the body did not leave because the upstream hangs.
    pub fn on_hang_up(&self) -> Judgement {
        if self.has_data { Judgement::After(Outcome::Ignored.into(), self.head_latency) } else { Judgement::Cancelled }
    }

    /// A caller that reads slowly is not a slow upstream.
    pub fn now(&self, verdict: Verdict, call: &Call) -> Judgement {
        Judgement::After(verdict, call.spent(Instant::now()).saturating_sub(self.unwanted))
    }

    /// Nor is a long stream.
    pub fn as_of_head(&self) -> Judgement {
        Judgement::After(self.by_status.clone(), self.head_latency)
    }

    pub fn if_late(&self, call: &Call) -> Option<Judgement> {
        self.limit.is_some_and(|limit| call.began.elapsed() >= limit).then(|| self.as_of_head())
    }
}

impl GrpcCall {
    /// `None` if it was the caller who gave up.
    fn judge(&self, code: Option<u16>, call: &Call) -> Option<Verdict> {
        // The caller's clock started a little before ours, and the upstream may round.
        let is_at_deadline = || self.deadline.is_some_and(|deadline| call.began.elapsed() >= deadline.mul_f32(0.9));
        match code.unwrap_or(UNKNOWN) {
            DEADLINE_EXCEEDED if is_at_deadline() => None,
            code => Some(self.codes.judge(code)),
        }
    }
}
