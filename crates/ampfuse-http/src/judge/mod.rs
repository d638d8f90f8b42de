//! What an exchange means to a breaker. There is no I/O here and no clock: the sidecar, the client and the adapters
//! say what they saw, and when.
//!
//! [`Rules::judge`] looks at the head of an answer. If that does not settle the call, it returns a [`BodyJudge`].

mod blocks;
mod body;
#[cfg(feature = "sidecar")]
mod decompress;
mod event_stream;
mod graphql;
mod grpc;
mod inspector;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Outcome, Verdict};
use http::{HeaderMap, StatusCode};
#[cfg(feature = "sidecar")]
use http::{Method, Uri};

pub use self::blocks::Blocks;
use self::body::Content;
pub use self::body::{BodyJudge, stream_period};
use self::grpc::GrpcCall;
use self::inspector::Inspector;
use crate::headers::is_grpc;
#[cfg(feature = "sidecar")]
use crate::repeat::graphql::{is_query_body, is_query_url};
use crate::{GrpcClassifier, HttpClassifier, Repeatable};

/// The most bytes of a JSON body or of one event that are inspected, before and after decompression.
const MAX_INSPECTED: usize = 1 << 20;

/// How one upstream's exchanges are judged, and which of its requests may be sent again.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Its [`head_only`](HttpClassifier::head_only) holds for gRPC too.
    pub statuses: HttpClassifier,
    pub grpc_codes: GrpcClassifier,
    /// The error codes that are failures. It is `Some` for a GraphQL upstream, even if no code is one.
    pub graphql_codes: Option<Arc<[String]>>,
    pub repeatable: Repeatable,
}

/// What the judge needs to know of a request.
#[derive(Clone, Copy, Debug, Default)]
pub enum RequestKind {
    #[default]
    Http,
    Grpc {
        /// The caller's own `grpc-timeout`.
        timeout: Option<Duration>,
    },
}

impl RequestKind {
    #[inline]
    pub fn of(headers: &HeaderMap) -> Self {
        if is_grpc(headers) { Self::grpc(headers) } else { Self::Http }
    }

    /// For a request that is known to be gRPC, whatever its `Content-Type`.
    pub fn grpc(headers: &HeaderMap) -> Self {
        Self::Grpc { timeout: GrpcClassifier::timeout(headers) }
    }

    pub fn is_grpc(self) -> bool {
        matches!(self, Self::Grpc { .. })
    }

    /// Whether the caller's own deadline explains a call that fails `elapsed` after its admission.
    pub fn is_at_deadline(self, elapsed: Duration) -> bool {
        // The caller's clock started before ours, and a server passes the deadline on with a margin.
        matches!(self, Self::Grpc { timeout: Some(timeout) } if elapsed >= timeout - timeout / 10)
    }
}

/// The head of an answer, and how it arrived.
#[derive(Clone, Copy, Debug)]
pub struct ResponseHead<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// The length of the body if it is known, which is 0 if there is none.
    pub length: Option<u64>,
    /// The request's body may not have been sent in full.
    pub is_early: bool,
    /// The time since the call was admitted.
    pub elapsed: Duration,
}

/// What to tell the breaker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallEnd {
    /// It has no latency yet. That is the time to the head, since the rest depends on the body's length and reader.
    Verdict(Verdict),
    /// The caller gave up with nothing to show for its wait, which `hang_after` may count as a timeout.
    Cancelled,
}

impl<V: Into<Verdict>> From<V> for CallEnd {
    #[inline]
    fn from(verdict: V) -> Self {
        Self::Verdict(verdict.into())
    }
}

/// Whether the head of an answer settled the call.
#[derive(Debug)]
pub enum Judged {
    AtHead(CallEnd),
    ByBody(BodyJudge),
}

impl Rules {
    /// Judges an answer by its head, or says that its body must be seen.
    #[inline]
    pub fn judge(&self, request: RequestKind, head: ResponseHead<'_>) -> Judged {
        let by_status = self.statuses.outcome(head.status.as_u16());
        // Under any other status, some proxy has answered in the gRPC server's place.
        if !request.is_grpc() || head.status != StatusCode::OK || by_status.is_failure() {
            return self.statuses.judge_head(head, self.graphql_codes.as_ref());
        }
        match self.grpc_codes.judge_head(request, head, by_status) {
            Judged::ByBody(_) if self.statuses.is_head_only => Judged::AtHead(by_status.into()),
            judged => judged,
        }
    }
}

impl HttpClassifier {
    #[inline]
    pub(crate) fn judge_head(&self, head: ResponseHead<'_>, graphql_codes: Option<&Arc<[String]>>) -> Judged {
        let verdict = self.judge(head.status);
        let by_status = verdict.outcome();
        // A server that rejects an upload often resets the connection, which can cut its own answer short.
        let is_rejected_upload = head.is_early && head.status.is_client_error();
        if by_status.is_failure() || head.length == Some(0) || is_rejected_upload || self.is_head_only {
            return Judged::AtHead(verdict.into());
        }
        let content = match Inspector::new(head, graphql_codes) {
            Some(inspector) => Content::Inspected(inspector),
            None if by_status == Outcome::Ignored => return Judged::AtHead(verdict.into()),
            None => Content::Opaque,
        };
        Judged::ByBody(BodyJudge::new(by_status, head.length, content))
    }
}

impl GrpcClassifier {
    /// For an answer with status 200. `by_status` is the outcome of a stream that never gets to its `grpc-status`.
    pub(crate) fn judge_head(&self, request: RequestKind, head: ResponseHead<'_>, by_status: Outcome) -> Judged {
        let mut judge = BodyJudge::new(by_status, None, Content::Grpc(GrpcCall { codes: self.clone(), request }));
        if head.length == Some(0) || Self::code(head.headers).is_some() {
            Judged::AtHead(judge.on_end(Some(head.headers), head.elapsed))
        } else {
            Judged::ByBody(judge)
        }
    }
}

#[cfg(feature = "sidecar")]
impl Rules {
    /// Whether the upstream may be left to act on a request twice.
    ///
    /// `body` is empty if there is none, and `None` if it was not kept whole. Only GraphQL needs it.
    pub fn is_repeatable(&self, method: &Method, uri: &Uri, headers: &HeaderMap, body: Option<&[u8]>) -> bool {
        let by_method = || self.repeatable.allows(method, headers);
        match body {
            _ if self.graphql_codes.is_none() => by_method(),
            Some([]) => method != Method::POST && by_method() && is_query_url(uri.query()),
            body => body.is_some_and(is_query_body),
        }
    }

    /// Whether a request that met a stale connection may be resent. A safe method may, even if it is never retried.
    pub fn is_harmless_twice(&self, method: &Method, uri: &Uri, headers: &HeaderMap, body: Option<&[u8]>) -> bool {
        (method.is_safe() && self.graphql_codes.is_none()) || self.is_repeatable(method, uri, headers, body)
    }
}
