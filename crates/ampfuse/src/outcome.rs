//! How a call ended.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

/// How a call ended, as the breaker counts it. A refusal is none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The upstream did its job, even if the answer was "no".
    Success,
    /// The upstream is to blame.
    Failure,
    /// The upstream took too long. To the trip rules this is a failure.
    Timeout,
    /// The call says nothing about the upstream. It neither counts nor breaks a streak.
    Ignored,
}

impl Outcome {
    /// The default classifier: `Ok` is a success and `Err` a failure.
    #[inline]
    pub fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Success } else { Self::Failure }
    }

    /// Whether the trip rules count this against the upstream.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failure | Self::Timeout)
    }

    /// The name in logs and metrics, such as `success`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Failure => "failure",
            Self::Timeout => "timeout",
            Self::Ignored => "ignored",
        }
    }

    /// Adds the cause of a failure, such as `status 503`. A trip names the commonest one.
    pub fn because(self, cause: impl Into<Cow<'static, str>>) -> Verdict {
        Verdict { cause: Some(cause.into()), ..self.into() }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// An [`Outcome`] with what else is known of the call. Wherever one is taken, a bare outcome will do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub(crate) outcome: Outcome,
    pub(crate) cause: Option<Cow<'static, str>>,
    pub(crate) latency: Option<Duration>,
    pub(crate) is_in_time: bool,
}

impl Verdict {
    /// Says how long the upstream took, where that is not the whole time since admission.
    ///
    /// Use it to leave out time that the caller spent, such as a slow upload.
    #[must_use]
    pub fn after(self, latency: Duration) -> Self {
        Self { latency: Some(latency), ..self }
    }

    /// Says that the result was ready before the timer that enforces the timeout had fired.
    ///
    /// If the clock still shows that the call was late, our own process was stalled, and the outcome stands.
    #[doc(hidden)]
    #[must_use]
    pub fn in_time(self) -> Self {
        Self { is_in_time: true, ..self }
    }

    /// The outcome that this verdict gives.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }
}

impl From<Outcome> for Verdict {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        Self { outcome, cause: None, latency: None, is_in_time: false }
    }
}
