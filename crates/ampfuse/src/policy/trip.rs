//! The rules that open a breaker.

use std::time::Duration;

/// The rules that open a breaker. Any one is enough, and each threshold means "at least".
///
/// A rule is checked when a call that it counts against the upstream is recorded. Counts clear at every transition.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Trip {
    pub(crate) consecutive: Option<u32>,
    pub(crate) failures: Option<Failures>,
    pub(crate) rate: Option<Rate>,
    pub(crate) slow: Option<Slow>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Failures {
    pub count: u32,
    pub window: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slow {
    pub longer_than: Duration,
    pub rate: Rate,
}

impl Trip {
    /// Never trips.
    pub fn off() -> Self {
        Self { consecutive: None, failures: None, rate: None, slow: None }
    }

    /// Trips on `count` failures with no success between them.
    pub fn consecutive(count: u32) -> Self {
        Self { consecutive: Some(count), ..Self::off() }
    }

    /// Trips on `count` failures within `window`, whatever the successes. `count` is at most 1,000,000.
    pub fn failures(count: u32, window: Duration) -> Self {
        Self { failures: Some(Failures { count, window }), ..Self::off() }
    }

    /// Trips when this share of calls has failed.
    pub fn rate(rate: Rate) -> Self {
        Self { rate: Some(rate), ..Self::off() }
    }

    /// Trips when this share of calls took `longer_than`, whether they succeeded or not.
    pub fn slow(longer_than: Duration, rate: Rate) -> Self {
        Self { slow: Some(Slow { longer_than, rate }), ..Self::off() }
    }

    /// Trips on these rules or on `other`. Where both have a rule of one kind, that of `other` is kept.
    pub fn or(self, other: Self) -> Self {
        Self {
            consecutive: other.consecutive.or(self.consecutive),
            failures: other.failures.or(self.failures),
            rate: other.rate.or(self.rate),
            slow: other.slow.or(self.slow),
        }
    }

    pub(crate) fn fill_defaults(&mut self) {
        for rate in self.rate.iter_mut().chain(self.slow.as_mut().map(|slow| &mut slow.rate)) {
            rate.min_calls = Some(rate.required_calls());
        }
    }
}

impl Default for Trip {
    fn default() -> Self {
        Self::consecutive(10).or(Self::rate(Rate::percent(50.0).min_calls(Rate::MIN_CALLS)))
    }
}

/// A share of recent calls, for [`Trip::rate`] and [`Trip::slow`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Rate {
    pub(crate) percent: f64,
    pub(crate) min_calls: Option<u32>,
    pub(crate) horizon: Horizon,
}

/// Which calls are recent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Horizon {
    Time { window: Duration, buckets: u32 },
    LastCalls(u32),
}

impl Rate {
    const MIN_CALLS: u32 = 20;
    pub(crate) const WINDOW: Duration = Duration::from_secs(10);
    pub(crate) const BUCKETS: u32 = 10;

    /// At least `percent` of the calls, from 0.01 to 100 with up to two decimals.
    pub fn percent(percent: f64) -> Self {
        Self { percent, min_calls: None, horizon: Horizon::Time { window: Self::WINDOW, buckets: Self::BUCKETS } }
    }

    /// Calls needed before the rate can trip. Defaults to 20, or to [`last_calls`](Self::last_calls) if that is less.
    ///
    /// Lower it for a quiet upstream, at the price of tripping on a few unlucky calls.
    pub fn min_calls(self, calls: u32) -> Self {
        Self { min_calls: Some(calls), ..self }
    }

    /// Looks at the calls of the last `window`, which ages out a bucket at a time. Defaults to 10 s in 10 buckets.
    ///
    /// The window is the current bucket and those before it, aligned to the breaker's creation. There are at most
    /// 1,000 buckets.
    pub fn window(self, window: Duration, buckets: u32) -> Self {
        Self { horizon: Horizon::Time { window, buckets }, ..self }
    }

    /// Looks at the last `calls` calls, however old, in place of a window. At most 1,000,000.
    pub fn last_calls(self, calls: u32) -> Self {
        Self { horizon: Horizon::LastCalls(calls), ..self }
    }

    pub(crate) fn required_calls(&self) -> u32 {
        self.min_calls.unwrap_or(match self.horizon {
            Horizon::LastCalls(calls) => calls.clamp(1, Self::MIN_CALLS),
            Horizon::Time { .. } => Self::MIN_CALLS,
        })
    }

    /// Compared in integers, since 57 of 100 is not 57% in floating point.
    pub(crate) fn is_reached(&self, bad: u64, calls: u64) -> bool {
        let hundredths = (self.percent * 100.0).round() as u128;
        calls >= self.required_calls().into() && u128::from(bad) * 10_000 >= u128::from(calls) * hundredths
    }
}
