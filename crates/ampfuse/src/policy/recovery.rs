//! How long an open breaker waits, and how it probes.

use std::time::Duration;

/// The wait before probing.
///
/// It grows each time the breaker reopens, and returns to its minimum once the breaker has stayed closed for its
/// maximum. A plain `Duration` converts into a wait that is exact and fixed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct OpenFor {
    pub(crate) min: Duration,
    pub(crate) max: Duration,
    pub(crate) factor: f64,
    pub(crate) jitter: f64,
}

impl OpenFor {
    /// A wait that grows from `min` to `max`.
    pub fn between(min: Duration, max: Duration) -> Self {
        Self { min, max, factor: 2.0, jitter: 0.2 }
    }

    /// What each reopening multiplies the wait by. Defaults to 2.
    pub fn factor(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    /// The share by which a wait may be shorter or longer, though never past the maximum. Defaults to 0.2.
    ///
    /// It keeps replicas that tripped together from probing together.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }
}

impl Default for OpenFor {
    fn default() -> Self {
        Self::between(Duration::from_secs(1), Duration::from_secs(30))
    }
}

impl From<Duration> for OpenFor {
    fn from(wait: Duration) -> Self {
        Self::between(wait, wait).factor(1.0).jitter(0.0)
    }
}

/// How a breaker finds out that its upstream is back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct HalfOpen {
    pub(crate) probes: Option<u32>,
    pub(crate) per_wait: Option<u32>,
    pub(crate) successes: u32,
    pub(crate) failures: Option<u32>,
    pub(crate) deadline: Option<Duration>,
}

impl HalfOpen {
    /// At most `probes` calls in flight, up to 10,000.
    ///
    /// Successes and failures are tallied apart, and the first tally to reach its number closes or reopens.
    pub fn probes(probes: u32) -> Self {
        Self { probes: Some(probes), per_wait: None, successes: 3, failures: Some(1), deadline: None }
    }

    /// The paced form: each wait grants `probes` calls, up to 10,000, and granting the last starts the next wait.
    ///
    /// Successes in a row close the breaker. The streak carries across waits, and a failed probe only zeroes it, so
    /// the state stays half-open until it closes.
    pub fn per_wait(probes: u32) -> Self {
        Self { probes: None, per_wait: Some(probes), successes: 1, failures: None, deadline: None }
    }

    /// Successful probes that close the breaker. Defaults to 3, or to 1 in the paced form.
    pub fn successes(self, successes: u32) -> Self {
        Self { successes, ..self }
    }

    /// Failed probes that reopen the breaker. Defaults to 1. The paced form takes none.
    pub fn failures(self, failures: u32) -> Self {
        Self { failures: Some(failures), ..self }
    }

    /// A probe still out after this long has failed, so a leaked permit cannot hold the breaker half-open.
    ///
    /// Defaults to twice the longest timeout, or to 10 minutes if there is none.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }
}

impl Default for HalfOpen {
    fn default() -> Self {
        Self::probes(1)
    }
}
