//! How a gRPC call ended.

use std::time::Duration;

use ampfuse::{Outcome, Verdict};
use http::HeaderMap;

use super::RequestKind;
use crate::GrpcClassifier;

const DEADLINE_EXCEEDED: u16 = 4;

#[derive(Debug)]
pub(super) struct GrpcCall {
    pub codes: GrpcClassifier,
    pub request: RequestKind,
}

impl GrpcCall {
    /// The verdict on a call that ended with these `fields`, or `None` if the caller's own deadline ended it.
    pub fn judge(&self, fields: Option<&HeaderMap>, elapsed: Duration) -> Option<Verdict> {
        match fields.and_then(GrpcClassifier::code) {
            Some(DEADLINE_EXCEEDED) | None if self.request.is_at_deadline(elapsed) => None,
            Some(code) => Some(self.codes.judge(code)),
            None => Some(Outcome::Failure.because("a stream that ended with no grpc-status")),
        }
    }
}
