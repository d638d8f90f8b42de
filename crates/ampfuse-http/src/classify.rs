//! Which answers are the upstream's fault.

use std::ops::RangeInclusive;

use ampfuse::{Outcome, Verdict};
use http::{HeaderMap, StatusCode};

/// Judges an answer by its HTTP status. By default 500 to 599 are failures, 429 is ignored, and the rest succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct HttpClassifier {
    failures: Vec<RangeInclusive<u16>>,
    ignored: Vec<RangeInclusive<u16>>,
}

impl Default for HttpClassifier {
    fn default() -> Self {
        Self { failures: vec![500..=599], ignored: vec![429..=429] }
    }
}

impl HttpClassifier {
    /// Replaces the statuses that are failures.
    pub fn failures(self, statuses: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        Self { failures: statuses.into_iter().collect(), ..self }
    }

    /// Replaces the statuses that say nothing about the upstream. One that is also a failure stays a failure.
    pub fn ignored(self, statuses: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        Self { ignored: statuses.into_iter().collect(), ..self }
    }

    /// What `status` says of the upstream.
    #[inline]
    pub fn judge(&self, status: StatusCode) -> Verdict {
        let among = |ranges: &[RangeInclusive<u16>]| ranges.iter().any(|range| range.contains(&status.as_u16()));
        if among(&self.failures) {
            Outcome::Failure.because(format!("status {}", status.as_u16()))
        } else if among(&self.ignored) {
            Outcome::Ignored.into()
        } else {
            Outcome::Success.into()
        }
    }
}

/// Judges a gRPC call by its `grpc-status`.
///
/// By default the failures are `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE` and `DATA_LOSS`. Any other
/// code, such as `NOT_FOUND`, comes from an upstream that works.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct GrpcClassifier {
    failures: Vec<u16>,
}

impl Default for GrpcClassifier {
    fn default() -> Self {
        Self { failures: vec![2, 4, 13, 14, 15] }
    }
}

impl GrpcClassifier {
    /// Replaces the codes that are failures.
    pub fn failures(self, codes: impl IntoIterator<Item = u16>) -> Self {
        Self { failures: codes.into_iter().collect() }
    }

    /// The `grpc-status` among these headers or trailers. One that is not a number is `UNKNOWN`.
    pub fn code(fields: &HeaderMap) -> Option<u16> {
        let value = fields.get("grpc-status")?;
        Some(value.to_str().ok().and_then(|text| text.parse().ok()).unwrap_or(2))
    }

    /// What `code` says of the upstream.
    pub fn judge(&self, code: u16) -> Verdict {
        if self.failures.contains(&code) {
            Outcome::Failure.because(format!("grpc-status {code}"))
        } else {
            Outcome::Success.into()
        }
    }
}
