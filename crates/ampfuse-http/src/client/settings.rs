//! The settings that come from shurutech/circuit-breaker, a Go client, and the policy that they become.

use std::time::Duration;

use ampfuse::{Adaptive, HalfOpen, Limit, Policy, PolicyBuilder, PolicyError, Trip};

const FAILURE_WINDOW: Duration = Duration::from_secs(60);

/// Each is `None` unless the user gave it, since one that was given must hold whatever else changes the policy.
#[derive(Default)]
pub(super) struct Settings {
    pub timeout_interval: Option<Duration>,
    pub max_failures: Option<u32>,
    pub open_to_half_open_wait: Option<Duration>,
    pub half_open_max_success: Option<u32>,
    pub half_open_max_failures: Option<u32>,
    /// Stands in for the Go client's defaults.
    pub base: Option<Policy>,
}

impl Settings {
    /// The base, then the settings, then `adjust`, and then any setting that `adjust` has dropped.
    pub fn policy(&self, adjust: impl FnOnce(PolicyBuilder) -> PolicyBuilder) -> Result<Policy, PolicyError> {
        let policy = self.base.as_ref().map_or_else(|| self.go_policy(), Policy::to_builder);
        let policy = self.timeout_interval.into_iter().fold(policy, PolicyBuilder::timeout);
        self.impose_on(&adjust(policy).build()?).build()
    }

    /// It names every key that has a default, so that a change to the engine's defaults does not reach it.
    fn go_policy(&self) -> PolicyBuilder {
        let probes = self.half_open_max_success.unwrap_or(5);
        Policy::builder()
            .timeout(Duration::from_secs(10))
            .trip(Trip::failures(self.max_failures.unwrap_or(5), FAILURE_WINDOW))
            .open_for(self.open_to_half_open_wait.unwrap_or(Duration::from_secs(30)))
            .half_open(HalfOpen::probes(probes).successes(probes).failures(self.half_open_max_failures.unwrap_or(3)))
    }

    fn impose_on(&self, policy: &Policy) -> PolicyBuilder {
        let mut builder = policy.to_builder();
        if let Some(longest) = self.timeout_interval {
            builder = builder.timeout(capped(policy.timeout(), longest));
        }
        if let Some(rule) = self.max_failures.map(|failures| Trip::failures(failures, FAILURE_WINDOW))
            && !rule.rules().iter().all(|rule| policy.trip().rules().contains(rule))
        {
            builder = builder.trip(policy.trip().clone().or(rule));
        }
        if let Some(wait) = self.open_to_half_open_wait {
            builder = builder.open_for(wait);
        }
        if self.half_open_max_success.is_some() || self.half_open_max_failures.is_some() {
            builder = builder.half_open(self.half_open(policy.half_open()));
        }
        builder
    }

    fn half_open(&self, other: HalfOpen) -> HalfOpen {
        let probes = || HalfOpen::probes(self.half_open_max_success.or(other.get_probes()).unwrap_or(1));
        let half_open = other.get_per_wait().map_or_else(probes, HalfOpen::per_wait);
        let half_open = half_open.successes(self.half_open_max_success.unwrap_or(other.get_successes()));
        let half_open =
            self.half_open_max_failures.or(other.get_failures()).into_iter().fold(half_open, HalfOpen::failures);
        other.get_deadline().into_iter().fold(half_open, HalfOpen::deadline)
    }
}

fn capped(timeout: Limit<Duration>, longest: Duration) -> Limit<Duration> {
    match timeout {
        _ if timeout.ceiling().is_some_and(|ceiling| ceiling <= longest) => timeout,
        Limit::Adaptive(range) if range.get_min() < longest => {
            let capped = Adaptive::between(range.get_min(), longest).every(range.get_every());
            range.get_step().into_iter().fold(capped, Adaptive::step).into()
        }
        _ => longest.into(),
    }
}

/// The problems, under the names of the settings that caused them.
pub(super) fn describe(error: &PolicyError) -> String {
    let describe = |problem: &ampfuse::Problem| {
        let setting = match &*problem.key {
            "timeout" => "timeout_interval",
            "trip.failures.count" => "max_failures",
            "open_for" => "open_to_half_open_wait",
            "half_open.probes" | "half_open.successes" => "half_open_max_success",
            "half_open.failures" => "half_open_max_failures",
            "retry.intervals" => "retry_intervals",
            other => other,
        };
        format!("{setting}: {}", problem.message)
    };
    let mut problems: Vec<_> = error.problems().iter().map(describe).collect();
    problems.dedup();
    problems.join("; ")
}
