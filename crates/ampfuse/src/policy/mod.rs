//! The settings of a breaker. Each has the name of its key in the sidecar's file.

#[cfg(feature = "serde")]
pub(crate) mod forms;
pub mod go_duration;
pub mod keys;
mod limit;
mod recovery;
#[cfg(feature = "serde")]
mod serde;
mod trip;
mod validate;

use std::time::Duration;

pub use self::limit::{Adaptive, Limit};
pub use self::recovery::{HalfOpen, OpenFor};
pub use self::trip::{Auto, Consecutive, Failures, Rate, Rule, Slow, Trip, TripRule};
pub(crate) use self::trip::{Breach, Counter, Vote};
pub(crate) use self::validate::Checker;
pub use self::validate::{PolicyError, Problem};

/// When a breaker opens, how it recovers, and what it limits. Every `Policy` is valid.
///
/// ```
/// use std::time::Duration;
/// use ampfuse::{Policy, Rate, Trip};
///
/// let policy = Policy::builder()
///     .trip(Trip::consecutive(5).or(Trip::rate(Rate::percent(25.0))))
///     .open_for(Duration::from_secs(30))
///     .timeout(Duration::from_secs(2))
///     .build();
/// assert!(policy.is_ok());
///
/// let error = Policy::builder().concurrency(0).build().unwrap_err();
/// assert_eq!(error.to_string(), "concurrency: must be at least 1");
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub(crate) trip: Trip,
    pub(crate) open_for: OpenFor,
    pub(crate) half_open: HalfOpen,
    pub(crate) ramp: Option<Duration>,
    pub(crate) timeout: Limit<Duration>,
    pub(crate) concurrency: Limit<u32>,
    pub(crate) late_after: Option<Duration>,
    pub(crate) hang_after: HangAfter,
    pub(crate) mode: Mode,
}

impl Policy {
    /// Starts from the defaults.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// Starts from this policy.
    pub fn to_builder(&self) -> PolicyBuilder {
        PolicyBuilder(self.clone())
    }

    /// The rules that open the breaker.
    pub fn trip(&self) -> &Trip {
        &self.trip
    }

    /// The wait before probing.
    pub fn open_for(&self) -> OpenFor {
        self.open_for
    }

    /// How it probes.
    pub fn half_open(&self) -> HalfOpen {
        self.half_open
    }

    /// The time over which admitted calls grow after a closing, unless that is off.
    pub fn ramp(&self) -> Option<Duration> {
        self.ramp
    }

    /// The time after which a call counts as a timeout without being cut, unless that is off.
    pub fn late_after(&self) -> Option<Duration> {
        self.late_after
    }

    /// Whether a caller that has used up its quota is held back. See [`Auto::cooldown`].
    pub fn has_cooldown(&self) -> bool {
        self.trip.get_auto().is_some_and(|auto| auto.has_cooldown())
    }

    /// When a cancelled call counts as a timeout.
    pub fn hang_after(&self) -> HangAfter {
        self.hang_after
    }

    /// The limit on each attempt's time.
    pub fn timeout(&self) -> Limit<Duration> {
        self.timeout
    }

    /// The limit on calls in flight.
    pub fn concurrency(&self) -> Limit<u32> {
        self.concurrency
    }

    /// How long a probe may stay out before it has failed. See [`HalfOpen::deadline`].
    pub fn probe_deadline(&self) -> Duration {
        self.probe_deadline_for(self.timeout.ceiling())
    }

    pub(crate) fn probe_deadline_for(&self, timeout: Option<Duration>) -> Duration {
        let twice_the_timeout = timeout.map(|timeout| timeout.saturating_mul(2));
        self.half_open.deadline.or(twice_the_timeout).unwrap_or(Duration::from_secs(600))
    }

    /// Whether the breaker acts or only watches.
    pub fn mode(&self) -> Mode {
        self.mode
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            trip: Trip::default(),
            open_for: OpenFor::default(),
            half_open: HalfOpen::default(),
            ramp: None,
            timeout: Limit::Fixed(Duration::from_secs(60)),
            concurrency: Limit::Off,
            late_after: None,
            hang_after: HangAfter::Auto,
            mode: Mode::Enforce,
        }
    }
}

/// Builds a [`Policy`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PolicyBuilder(Policy);

impl PolicyBuilder {
    /// The rules that open the breaker. Defaults to [`Trip::auto`].
    pub fn trip(self, trip: Trip) -> Self {
        Self(Policy { trip, ..self.0 })
    }

    /// The wait before probing. A plain duration is exact and fixed. Defaults to [`OpenFor::auto`].
    pub fn open_for(self, wait: impl Into<OpenFor>) -> Self {
        Self(Policy { open_for: wait.into(), ..self.0 })
    }

    /// How it probes. Defaults to [`HalfOpen::auto`].
    pub fn half_open(self, half_open: HalfOpen) -> Self {
        Self(Policy { half_open, ..self.0 })
    }

    /// After probes close it, the share of calls admitted grows from 10% to all over this time. Off by default.
    pub fn ramp(self, over: impl Into<Option<Duration>>) -> Self {
        Self(Policy { ramp: over.into(), ..self.0 })
    }

    /// The limit on each attempt's time: a duration, an [`Adaptive`] range or [`Limit::Off`]. Defaults to 60 s.
    pub fn timeout(self, limit: impl Into<Limit<Duration>>) -> Self {
        Self(Policy { timeout: limit.into(), ..self.0 })
    }

    /// The limit on calls in flight: a number or an [`Adaptive`] range. Calls over it are refused. Off by default.
    pub fn concurrency(self, limit: impl Into<Limit<u32>>) -> Self {
        Self(Policy { concurrency: limit.into(), ..self.0 })
    }

    /// A call that takes longer than this counts as a timeout, but is not cut. Off by default.
    pub fn late_after(self, limit: impl Into<Option<Duration>>) -> Self {
        Self(Policy { late_after: limit.into(), ..self.0 })
    }

    /// When a cancelled call counts as a timeout. Defaults to [`HangAfter::Auto`].
    pub fn hang_after(self, wait: impl Into<HangAfter>) -> Self {
        Self(Policy { hang_after: wait.into(), ..self.0 })
    }

    /// Whether the breaker acts or only watches. Defaults to [`Mode::Enforce`].
    pub fn mode(self, mode: Mode) -> Self {
        Self(Policy { mode, ..self.0 })
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// Lists every setting that cannot work, by its key. Nothing is repaired silently.
    pub fn build(self) -> Result<Policy, PolicyError> {
        let mut policy = self.0;
        // Defaults that depend on other settings are filled in, so that policies that act alike compare equal.
        policy.timeout.fill_defaults();
        policy.concurrency.fill_defaults();
        validate::check(&policy).map(|()| policy)
    }
}

/// How long a cancelled call must have waited to count as a timeout.
///
/// It counts only if no other call succeeded meanwhile. So impatient callers neither trip a healthy upstream nor
/// hide a hung one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HangAfter {
    /// Twice the slowest of the last 100 successes within 10 minutes, and at least 1 s.
    Auto,
    /// Every cancelled call is ignored.
    Off,
    /// This long.
    Fixed(Duration),
}

impl From<Duration> for HangAfter {
    fn from(wait: Duration) -> Self {
        Self::Fixed(wait)
    }
}

/// Whether a breaker acts or only watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// It refuses and cuts calls.
    Enforce,
    /// It keeps state, events and counts, but refuses and cuts nothing.
    ///
    /// A call that would have been refused is counted by its outcome, and casts no vote.
    Observe,
}
