//! The changes that may be made to a policy, and how each is put in words.

use std::fmt;
use std::time::Duration;

use ampfuse::{HalfOpen, OpenFor, Policy, Rate, Trip};

use crate::tuning::call::{MILLISECOND, Micros};
use crate::tuning::words::{plural, span};

/// Where a field is `None`, the policy keeps what it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recipe {
    pub trip: Option<Rules>,
    pub open_for: Option<Wait>,
    pub half_open: Option<Probing>,
    pub timeout: Option<Micros>,
}

/// At least one of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rules {
    pub streak: Option<u32>,
    pub count: Option<Count>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    ShareOfLast { percent: u32, calls: u32 },
    ShareOfWindow { percent: u32, seconds: u64 },
    Failures { count: u32, seconds: u64 },
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub min: u64,
    pub max: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probing {
    pub probes: u32,
    pub successes: u32,
}

impl Recipe {
    pub fn apply(self, current: &Policy) -> Policy {
        let mut policy = current.to_builder();
        if let Some(rules) = self.trip {
            policy = policy.trip(rules.trip());
        }
        if let Some(Wait { min, max }) = self.open_for {
            let (min, max) = (Duration::from_millis(min), Duration::from_millis(max));
            policy = policy.open_for(if min == max { min.into() } else { OpenFor::between(min, max) });
        }
        if let Some(Probing { probes, successes }) = self.half_open {
            policy = policy.half_open(HalfOpen::probes(probes).successes(successes));
        }
        if let Some(timeout) = self.timeout {
            policy = policy.timeout(Duration::from_micros(timeout));
        }
        policy.build().expect("each key is valid by itself, and none bears on another")
    }

    /// How much there is for a person to read and understand.
    pub fn complexity(self) -> usize {
        let rules = |rules: Rules| 2 * usize::from(rules.streak.is_some()) + 3 * usize::from(rules.count.is_some());
        self.trip.map_or(0, rules)
            + self.open_for.map_or(0, |wait| if wait.min == wait.max { 2 } else { 3 })
            + self.half_open.map_or(0, |_| 3)
            + self.timeout.map_or(0, |_| 2)
    }
}

impl Rules {
    pub fn streak(count: u32) -> Self {
        Self { streak: Some(count), count: None }
    }

    pub fn count(count: Count) -> Self {
        Self { streak: None, count: Some(count) }
    }

    fn trip(self) -> Trip {
        let share = |percent: u32| Rate::percent(percent.into());
        self.streak.map_or(Trip::off(), Trip::consecutive).or(match self.count {
            None => Trip::off(),
            Some(Count::ShareOfLast { percent, calls }) => {
                Trip::rate(share(percent).last_calls(calls).min_calls(calls))
            }
            Some(Count::ShareOfWindow { percent, seconds }) => {
                Trip::rate(share(percent).window(Duration::from_secs(seconds), 10))
            }
            Some(Count::Failures { count, seconds }) => Trip::failures(count, Duration::from_secs(seconds)),
        })
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let streak = self.streak.map(|count| format!("{count} calls in a row"));
        let count = self.count.map(|count| match count {
            Count::ShareOfLast { percent, calls } => format!("{percent}% of the last {calls} calls"),
            Count::ShareOfWindow { percent, seconds } => format!("{percent}% of the calls of the last {seconds} s"),
            Count::Failures { count, seconds } => format!("{count} calls within {seconds} s"),
        });
        write!(f, "Opens when {} have failed.", streak.into_iter().chain(count).collect::<Vec<_>>().join(" or "))
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [min, max] = [self.min, self.max].map(|millis| span(millis * MILLISECOND));
        if min == max {
            write!(f, "Probes after {min}, so a recovery is seen within about that time.")
        } else {
            write!(f, "Probes after {min}, and waits up to {max} while the upstream stays bad.")
        }
    }
}

impl fmt::Display for Probing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Closes after {}, with {} in flight at most.",
            plural(self.successes.into(), "good probe"),
            self.probes
        )
    }
}
