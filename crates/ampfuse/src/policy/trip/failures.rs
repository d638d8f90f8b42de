//! `trip.failures`: a number of failures within a time, whatever the successes.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Breach, Count, Counter, Definition, Rule, Trip, TripRule, Vote, calls};
use crate::clock::Tick;
use crate::policy::Checker;
use crate::policy::keys::{Key, Shape, key};
use crate::policy::validate::MAX_REMEMBERED_CALLS;

/// The settings of [`Trip::failures`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(from = "Form"))]
#[non_exhaustive]
pub struct Failures {
    /// Failures that trip it.
    pub count: u32,
    /// The time within which they must fall.
    #[cfg_attr(feature = "serde", serde(serialize_with = "crate::policy::forms::time"))]
    pub window: Duration,
}

impl Trip {
    /// Trips on `count` failures within `window`, whatever the successes. `count` is at most 1,000,000.
    pub fn failures(count: u32, window: Duration) -> Self {
        Self(vec![TripRule::Failures(Failures { count, window })])
    }
}

#[cfg(feature = "serde")]
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with count and window")]
struct Form {
    count: Option<u32>,
    window: Option<crate::policy::forms::Time>,
}

#[cfg(feature = "serde")]
impl From<Form> for Failures {
    fn from(Form { count, window }: Form) -> Self {
        Self { count: count.unwrap_or(5), window: window.map_or(Duration::from_secs(60), Duration::from) }
    }
}

const MAP: Shape = Shape::Map(
    &[key("count", &[Shape::Count], "Failures that trip it."), key("window", &[Shape::Time], "Within this time.")],
    &[],
);

impl Definition for Failures {
    const KEY: Key =
        key("failures", &[MAP, Shape::List(&MAP), Shape::Off], "A number of failures, whatever the successes.");

    fn check(&self, checker: &mut Checker) {
        checker.count("trip.failures.count", self.count, MAX_REMEMBERED_CALLS);
        checker.time("trip.failures.window", self.window);
    }

    fn counter(&self) -> Box<dyn Counter> {
        Box::new(RecentFailures { rule: *self, times: VecDeque::new() })
    }
}

#[derive(Debug)]
struct RecentFailures {
    rule: Failures,
    times: VecDeque<Tick>,
}

impl Counter for RecentFailures {
    fn add(&mut self, now: Tick, vote: &Vote) -> Option<Breach> {
        (0..if vote.outcome.is_failure() { vote.calls } else { 0 }).find_map(|_| {
            self.times.push_back(now);
            let count = self.count(now, true);
            self.judge(count)
        })
    }

    fn add_successes(&mut self, _: Tick, _: u64) {}

    fn adopt(&mut self, rule: &TripRule) -> bool {
        let TripRule::Failures(rule) = *rule else { return false };
        self.rule = rule;
        true
    }

    fn count(&mut self, now: Tick, _: bool) -> Count {
        while self.times.pop_front_if(|time| now - *time >= self.rule.window.into()).is_some() {}
        Count { calls: self.times.len() as u64, bad: self.times.len() as u64 }
    }

    fn judge(&self, Count { bad, .. }: Count) -> Option<Breach> {
        let Failures { count: threshold, window } = self.rule;
        (bad >= threshold.into()).then(|| Breach {
            rule: Rule::Failures,
            count: Count { calls: bad, bad },
            observed: format!("{} failed within {window:?}, and the threshold is {threshold}", calls(bad)),
            has_causes: true,
        })
    }
}
