//! Finds every setting that cannot work.

use std::fmt;
use std::time::Duration;

use super::{HalfOpen, HangAfter, Limit, OpenFor, Policy};

// These bound the memory of a breaker.
pub(super) const MAX_BUCKETS: u32 = 1000;
pub(super) const MAX_REMEMBERED_CALLS: u32 = 1_000_000;
const MAX_PROBES: u32 = 10_000;

/// Everything that is wrong with some settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError(Vec<Problem>);

/// One setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The setting's path, such as `trip.rate.percent`.
    pub key: String,
    /// What is wrong with it.
    pub message: String,
}

impl PolicyError {
    /// The problems, of which there is at least one.
    pub fn problems(&self) -> &[Problem] {
        &self.0
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Problem { key, message }) in self.0.iter().enumerate() {
            write!(f, "{}{key}: {message}", if index == 0 { "" } else { "; " })?;
        }
        Ok(())
    }
}

impl std::error::Error for PolicyError {}

pub(super) fn check(policy: &Policy) -> Result<(), PolicyError> {
    let mut checker = Checker::default();
    policy.trip.rules().iter().for_each(|rule| rule.check(&mut checker));
    checker.open_for(&policy.open_for);
    checker.half_open(&policy.half_open);
    checker.limit("timeout", &policy.timeout, Checker::time);
    checker.limit("concurrency", &policy.concurrency, |checker, key, calls| checker.count(key, calls, u32::MAX));
    if let Some(over) = policy.ramp {
        checker.time("ramp", over);
    }
    if let Some(limit) = policy.late_after {
        checker.time("late_after", limit);
    }
    if let HangAfter::Fixed(wait) = policy.hang_after {
        checker.time("hang_after", wait);
    }
    checker.finish()
}

#[derive(Default)]
pub(crate) struct Checker(Vec<Problem>);

impl Checker {
    pub fn require(&mut self, holds: bool, key: &str, message: impl fmt::Display) {
        if !holds {
            self.0.push(Problem { key: key.to_owned(), message: message.to_string() });
        }
    }

    pub fn finish(self) -> Result<(), PolicyError> {
        if self.0.is_empty() { Ok(()) } else { Err(PolicyError(self.0)) }
    }

    pub fn ordered<T: Ord + fmt::Debug>(&mut self, key: &str, min: T, max: T) {
        self.require(min <= max, &format!("{key}.min"), format_args!("{min:?} is above max, which is {max:?}"));
    }

    pub fn time(&mut self, key: &str, time: Duration) {
        self.require(!time.is_zero(), key, "must be longer than zero");
    }

    pub fn count(&mut self, key: &str, count: u32, most: u32) {
        self.require(count >= 1, key, "must be at least 1");
        self.require(count <= most, key, format_args!("must be at most {most}"));
    }

    fn open_for(&mut self, wait: &OpenFor) {
        self.time(if wait.min == wait.max { "open_for" } else { "open_for.min" }, wait.min);
        self.ordered("open_for", wait.min, wait.max);
        self.require(wait.factor >= 1.0 && wait.factor.is_finite(), "open_for.factor", "must be at least 1");
        self.require((0.0..=1.0).contains(&wait.jitter), "open_for.jitter", "must be from 0 to 1");
    }

    fn half_open(&mut self, half_open: &HalfOpen) {
        let HalfOpen { probes, per_wait, successes, failures, deadline, .. } = *half_open;
        let is_mixed = per_wait.is_some() && (probes.is_some() || failures.is_some());
        self.require(!is_mixed, "half_open.per_wait", "cannot be combined with probes or failures");
        self.count("half_open.probes", probes.unwrap_or(1), MAX_PROBES);
        self.count("half_open.per_wait", per_wait.unwrap_or(1), MAX_PROBES);
        self.count("half_open.successes", successes, u32::MAX);
        self.count("half_open.failures", failures.unwrap_or(1), u32::MAX);
        if let Some(deadline) = deadline {
            self.time("half_open.deadline", deadline);
        }
    }

    fn limit<T: Copy + Ord + fmt::Debug>(&mut self, key: &str, limit: &Limit<T>, positive: fn(&mut Self, &str, T)) {
        match *limit {
            Limit::Off => {}
            Limit::Fixed(value) => positive(self, key, value),
            Limit::Adaptive(range) => {
                positive(self, &format!("{key}.min"), range.min);
                self.ordered(key, range.min, range.max);
                if let Some(step) = range.step {
                    positive(self, &format!("{key}.step"), step);
                }
                self.time(&format!("{key}.every"), range.every);
            }
        }
    }
}
