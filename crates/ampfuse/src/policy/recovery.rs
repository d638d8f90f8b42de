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
    pub(crate) is_auto: bool,
}

impl OpenFor {
    /// A wait that grows from 1 s to 30 s, but after the first is no longer than about 50 calls take to arrive, and
    /// at least 250 ms. So about one call in fifty probes a busy upstream.
    ///
    /// Setting its [`factor`](Self::factor) or [`jitter`](Self::jitter) makes it a plain wait from 1 s to 30 s.
    pub fn auto() -> Self {
        Self { is_auto: true, ..Self::between(Duration::from_secs(1), Duration::from_secs(30)) }
    }

    /// Whether this is [`auto`](Self::auto).
    pub fn is_auto(&self) -> bool {
        self.is_auto
    }

    /// A wait that grows from `min` to `max`.
    pub fn between(min: Duration, max: Duration) -> Self {
        Self { min, max, factor: 2.0, jitter: 0.2, is_auto: false }
    }

    /// What each reopening multiplies the wait by. Defaults to 2.
    pub fn factor(self, factor: f64) -> Self {
        Self { factor, is_auto: false, ..self }
    }

    /// The share by which a wait may be shorter or longer, though never past the maximum. Defaults to 0.2.
    ///
    /// It keeps replicas that tripped together from probing together.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, is_auto: false, ..self }
    }

    /// The first wait.
    pub fn get_min(&self) -> Duration {
        self.min
    }

    /// The longest wait.
    pub fn get_max(&self) -> Duration {
        self.max
    }

    /// The [`factor`](Self::factor).
    pub fn get_factor(&self) -> f64 {
        self.factor
    }

    /// The [`jitter`](Self::jitter).
    pub fn get_jitter(&self) -> f64 {
        self.jitter
    }
}

impl Default for OpenFor {
    fn default() -> Self {
        Self::auto()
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
    pub(crate) is_auto: bool,
}

impl HalfOpen {
    /// One probe at a time, and another for each wait that passes with none back, up to 8.
    ///
    /// A failure reopens the breaker. It closes on the third success since it tripped, or when a probe has succeeded
    /// and none has failed for 5 s. Changing any setting makes it [`probes(1)`](Self::probes) with that setting.
    pub fn auto() -> Self {
        Self { is_auto: true, ..Self::probes(1) }
    }

    /// Whether this is [`auto`](Self::auto).
    pub fn is_auto(&self) -> bool {
        self.is_auto
    }

    /// At most `probes` calls in flight, up to 10,000.
    ///
    /// Successes and failures are tallied apart, and the first tally to reach its number closes or reopens.
    pub fn probes(probes: u32) -> Self {
        Self { probes: Some(probes), per_wait: None, successes: 3, failures: Some(1), deadline: None, is_auto: false }
    }

    /// The paced form: each wait grants `probes` calls, up to 10,000, and granting the last starts the next wait.
    ///
    /// Successes in a row close the breaker. The streak carries across waits, and a failed probe only zeroes it, so
    /// the state stays half-open until it closes.
    pub fn per_wait(probes: u32) -> Self {
        Self { probes: None, per_wait: Some(probes), successes: 1, failures: None, deadline: None, is_auto: false }
    }

    /// Successful probes that close the breaker. Defaults to 3, or to 1 in the paced form.
    pub fn successes(self, successes: u32) -> Self {
        Self { successes, is_auto: false, ..self }
    }

    /// Failed probes that reopen the breaker. Defaults to 1. The paced form takes none.
    pub fn failures(self, failures: u32) -> Self {
        Self { failures: Some(failures), is_auto: false, ..self }
    }

    /// A probe still out after this long has failed, so a leaked permit cannot hold the breaker half-open.
    ///
    /// Defaults to twice the longest timeout, or to 10 minutes if there is none.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), is_auto: false, ..self }
    }

    /// The [`probes`](Self::probes) in flight at once, unless it is paced.
    pub fn get_probes(&self) -> Option<u32> {
        self.probes
    }

    /// The probes that each wait grants, if it is [paced](Self::per_wait).
    pub fn get_per_wait(&self) -> Option<u32> {
        self.per_wait
    }

    /// The [`successes`](Self::successes) that close the breaker.
    pub fn get_successes(&self) -> u32 {
        self.successes
    }

    /// The [`failures`](Self::failures) that reopen it, unless it is paced.
    pub fn get_failures(&self) -> Option<u32> {
        self.failures
    }

    /// The [`deadline`](Self::deadline), if one was set.
    pub fn get_deadline(&self) -> Option<Duration> {
        self.deadline
    }
}

impl Default for HalfOpen {
    fn default() -> Self {
        Self::auto()
    }
}
