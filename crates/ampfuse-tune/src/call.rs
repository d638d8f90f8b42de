//! A logged call, small enough that millions can be held while they are put in order.

use std::time::Duration;

use ampfuse::Policy;

/// Microseconds since the Unix epoch, or between two moments.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// The timeout of `policy`, or the most that it can grow to.
pub fn longest_timeout(policy: &Policy) -> Micros {
    policy.timeout().ceiling().map_or(Micros::MAX, micros)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub start: Micros,
    /// In microseconds, so it stops at 71 minutes.
    pub duration: u32,
    /// Its id in the [`UpstreamIndex`](super::upstreams::UpstreamIndex).
    pub upstream: u16,
    /// The id of its endpoint and part. 0 if it has neither.
    pub destination: u32,
    /// The id of its path. 0 if that is not known, or not wanted.
    pub path: u16,
    /// Overrides the upstream's timeout in deciding whether it took too long. It is set if its route has a timeout of
    /// its own, or if the log has no duration for it.
    pub is_late: Option<bool>,
    pub outcome: LoggedOutcome,
}

impl Call {
    #[cfg(test)]
    pub fn at(start: Micros, outcome: LoggedOutcome) -> Self {
        Self { start, duration: 1, upstream: 0, destination: 0, path: 0, is_late: None, outcome }
    }

    pub fn took(&self) -> Micros {
        self.duration.into()
    }

    pub fn end(&self) -> Micros {
        self.start + self.took()
    }

    /// Whether the log shows it failing, or taking longer than `slow_after`.
    pub fn is_bad(&self, slow_after: Micros) -> bool {
        matches!(self.outcome, LoggedOutcome::Failure(_) | LoggedOutcome::Timeout)
            || self.is_late.unwrap_or(self.took() > slow_after)
    }
}

/// How a call ended, before any timeout of ours is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoggedOutcome {
    Success,
    Failure(FailureCause),
    /// The proxy gave up on it with no answer, so the log cannot say whether a longer timeout would have saved it.
    Timeout,
    Ignored,
    /// The caller left.
    Cancelled,
    /// A breaker refused it at the time, so nobody knows how it would have ended.
    Refused,
}

/// What a trip names as its cause. Only the usual statuses are told apart, so that it fits in a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    NoConnection,
    NoAnswer,
    BrokenBody,
    Status500,
    Status502,
    Status503,
    Status504,
    Other,
}

impl FailureCause {
    pub fn of(status: u16) -> Self {
        match status {
            0 => Self::NoAnswer,
            500 => Self::Status500,
            502 => Self::Status502,
            503 => Self::Status503,
            504 => Self::Status504,
            _ => Self::Other,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoConnection => "no connection",
            Self::NoAnswer => "no answer",
            Self::BrokenBody => "a body that broke off",
            Self::Status500 => "status 500",
            Self::Status502 => "status 502",
            Self::Status503 => "status 503",
            Self::Status504 => "status 504",
            Self::Other => "a failed answer",
        }
    }
}
