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
    /// The latency is that of the head: a long stream is not a slow upstream.
    AsOfHead(Verdict, Duration),
    Cancelled,
}

impl Judgement {
    pub fn cast(self, call: &mut Call) {
        match self {
            Self::Now(verdict) => call.vote(verdict),
            Self::AsOfHead(verdict, latency) => call.vote_after(verdict, latency),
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
                code => return Ok(grpc.judge(code, call)),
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
        Err(Box::new(Self { awaited, by_status, head_latency, has_data: false, limit, timer: None }))
    }

    pub fn is_inspection(&self) -> bool {
        matches!(self.awaited, Awaited::Graphql { .. })
    }

    /// `frame` is `None` at the end of a body whose last frame was not known to be so.
    pub fn on_frame(&mut self, frame: Option<&Frame<Bytes>>, is_last: bool, call: &Call) -> Option<Judgement> {
        let data = frame.and_then(Frame::data_ref);
        self.has_data |= data.is_some();
        if self.is_out_of_time(call) {
            return Some(self.as_of_head());
        }
        match &mut self.awaited {
            Awaited::Grpc(grpc) => {
                is_last.then(|| grpc.judge(frame.and_then(Frame::trailers_ref).and_then(GrpcClassifier::code), call))
            }
            Awaited::Graphql { codes, encoding, body } => {
                data.into_iter().for_each(|data| body.push(data));
                let Some(body) = body.get() else { return Some(self.as_of_head()) };
                match is_last.then(|| encoding.failure_code(body, codes))? {
                    Some(code) => Some(Judgement::Now(Outcome::Failure.because(format!("GraphQL error {code}")))),
                    None => Some(Judgement::Now(self.by_status.clone())),
                }
            }
        }
    }

    /// A body that is still streaming at the timeout has said nothing against its status.
    pub fn poll_limit(&mut self, cx: &mut Context<'_>, call: &Call) -> Option<Judgement> {
        let time_left = self.limit?.saturating_sub(call.began.elapsed());
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(time_left)));
        timer.as_mut().poll(cx).is_ready().then(|| self.as_of_head())
    }

    /// A caller that has had some of the body did not leave because the upstream hangs.
    pub fn on_hang_up(&self) -> Judgement {
        if self.has_data {
            Judgement::AsOfHead(Outcome::Ignored.into(), self.head_latency)
        } else {
            Judgement::Cancelled
        }
    }

    pub fn as_of_head(&self) -> Judgement {
        Judgement::AsOfHead(self.by_status.clone(), self.head_latency)
    }

    fn is_out_of_time(&self, call: &Call) -> bool {
        self.limit.is_some_and(|limit| call.began.elapsed() >= limit)
    }
}

impl GrpcCall {
    fn judge(&self, code: Option<u16>, call: &Call) -> Judgement {
        // The caller's clock started a little before ours, and the upstream may round.
        let is_at_deadline = || self.deadline.is_some_and(|deadline| call.began.elapsed() >= deadline.mul_f32(0.9));
        match code.unwrap_or(UNKNOWN) {
            DEADLINE_EXCEEDED if is_at_deadline() => Judgement::Cancelled,
            code => Judgement::Now(self.codes.judge(code)),
        }
    }
}
