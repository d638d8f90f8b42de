//! A line for each attempt, written off the request path.

use std::time::Duration;

use ampfuse::Outcome;
use http::Method;

/// An attempt that has just ended, or was refused.
#[derive(Debug)]
pub struct Attempt<'a> {
    pub upstream: &'a str,
    pub method: &'a Method,
    /// With no query. For a tunnel, its `host:port`.
    pub path: &'a str,
    /// 0 when there was no answer.
    pub status: u16,
    /// `None` for a refusal.
    pub outcome: Option<Outcome>,
    /// How long the upstream took, which leaves out waits for the caller's body.
    pub duration: Duration,
    /// How long ago it began.
    pub age: Duration,
}

#[derive(Debug, Default)]
pub struct AccessLog {}

impl AccessLog {
    /// Whether [`record`](Self::record) does anything: there is a file, or `verbose` is on.
    #[inline]
    pub fn is_on(&self) -> bool {
        false
    }

    /// Never waits.
    pub fn record(&self, _attempt: &Attempt<'_>) {}
}
