//! Which answers are the upstream's fault.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ampfuse::{Outcome, Verdict};
use http::{HeaderMap, StatusCode};

const UNKNOWN: u16 = 2;

/// Judges an answer by its HTTP status. By default 500 to 599 are failures, 429 is ignored, and the rest succeed.
///
/// With the `tower` feature it is a classifier for `ampfuse::tower::BreakerLayer`. There and in the middleware, an
/// answer with a good status still fails if its body breaks off or is an event stream that reports an error. A body
/// that is still healthy after a minute (or the timeout, if longer; for a probe, 5 s) has succeeded, and so has one
/// that its reader drops. The concurrency slot is held to the end of the body.
///
/// ```
/// use ampfuse::Outcome;
/// use ampfuse_http::HttpClassifier;
/// use http::StatusCode;
///
/// let classifier = HttpClassifier::default().failures([502..=504]);
/// assert_eq!(classifier.judge(StatusCode::BAD_GATEWAY).outcome(), Outcome::Failure);
/// assert_eq!(classifier.judge(StatusCode::NOT_IMPLEMENTED).outcome(), Outcome::Success);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct HttpClassifier {
    failures: Vec<RangeInclusive<u16>>,
    ignored: Vec<RangeInclusive<u16>>,
    pub(crate) is_head_only: bool,
}

impl Default for HttpClassifier {
    fn default() -> Self {
        Self { failures: vec![500..=599], ignored: vec![429..=429], is_head_only: false }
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

    /// Judges each answer by its status alone, whatever becomes of its body.
    pub fn head_only(self) -> Self {
        Self { is_head_only: true, ..self }
    }

    /// What `status` says of the upstream.
    #[inline]
    pub fn judge(&self, status: StatusCode) -> Verdict {
        match self.outcome(status.as_u16()) {
            Outcome::Failure => Outcome::Failure.because(format!("status {}", status.as_u16())),
            outcome => outcome.into(),
        }
    }

    /// [`judge`](Self::judge) without the cause, which has to be allocated.
    #[doc(hidden)]
    #[inline]
    pub fn outcome(&self, status: u16) -> Outcome {
        let is_among = |ranges: &[RangeInclusive<u16>]| ranges.iter().any(|range| range.contains(&status));
        if is_among(&self.failures) {
            Outcome::Failure
        } else if is_among(&self.ignored) {
            Outcome::Ignored
        } else {
            Outcome::Success
        }
    }
}

/// Judges a gRPC call by its `grpc-status`.
///
/// By default the failures are `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE` and `DATA_LOSS`. Any other
/// code, such as `NOT_FOUND`, comes from an upstream that works.
///
/// With the `tower` feature it is a classifier for `ampfuse::tower::BreakerLayer`. A call is judged by its status, in
/// the headers or the trailers. A stream succeeds if it is still open after a minute (or the timeout, if longer; for a
/// probe, 5 s), or if its reader leaves after a message. A call that runs out of the caller's own `grpc-timeout` is a
/// cancel.
///
/// ```
/// use ampfuse::Outcome;
/// use ampfuse_http::GrpcClassifier;
///
/// let (not_found, unavailable) = (5, 14);
/// assert_eq!(GrpcClassifier::default().judge(not_found).outcome(), Outcome::Success);
/// assert_eq!(GrpcClassifier::default().judge(unavailable).outcome(), Outcome::Failure);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct GrpcClassifier {
    failures: Arc<[u16]>,
}

impl Default for GrpcClassifier {
    fn default() -> Self {
        Self { failures: Arc::new([2, 4, 13, 14, 15]) }
    }
}

impl GrpcClassifier {
    /// Replaces the codes that are failures.
    pub fn failures(self, codes: impl IntoIterator<Item = u16>) -> Self {
        Self { failures: codes.into_iter().collect() }
    }

    /// The `grpc-status` among these headers or trailers. One that is not a number is `UNKNOWN`.
    #[doc(hidden)]
    pub fn code(fields: &HeaderMap) -> Option<u16> {
        let value = fields.get("grpc-status")?;
        Some(value.to_str().ok().and_then(|text| text.parse().ok()).unwrap_or(UNKNOWN))
    }

    /// The time that a caller allows in its request's `grpc-timeout`, if that is well formed.
    #[doc(hidden)]
    pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
        let text = headers.get("grpc-timeout")?.to_str().ok()?;
        let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_secs(3600),
            "M" => Duration::from_secs(60),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(count.parse().ok()?)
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
