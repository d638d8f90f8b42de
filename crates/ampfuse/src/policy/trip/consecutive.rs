//! `trip.consecutive`: failures in a row.

use super::{Breach, Count, Counter, Definition, Rule, Trip, TripRule, Vote, calls};
use crate::clock::Tick;
use crate::policy::Checker;
use crate::policy::keys::{Key, Shape, key};

/// The settings of [`Trip::consecutive`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
#[non_exhaustive]
pub struct Consecutive {
    /// Failures in a row that trip it.
    pub count: u32,
}

impl Trip {
    /// Trips on `count` failures with no success between them.
    pub fn consecutive(count: u32) -> Self {
        Self(vec![TripRule::Consecutive(Consecutive { count })])
    }
}

impl Definition for Consecutive {
    const KEY: Key = key("consecutive", &[Shape::Count, Shape::Off], "Failures with no success between them.");

    fn check(&self, checker: &mut Checker) {
        checker.count("trip.consecutive", self.count, u32::MAX);
    }

    fn counter(&self) -> Box<dyn Counter> {
        Box::new(Streak { rule: *self, length: 0 })
    }
}

#[derive(Debug)]
struct Streak {
    rule: Consecutive,
    length: u64,
}

impl Counter for Streak {
    fn add(&mut self, _: Tick, vote: &Vote) -> Option<Breach> {
        if vote.was_held {
            return None;
        }
        self.length = if vote.outcome.is_failure() { self.length + 1 } else { 0 };
        let (length, threshold) = (self.length, self.rule.count);
        (length >= threshold.into()).then(|| Breach {
            rule: Rule::Consecutive,
            count: Count { calls: length, bad: length },
            observed: format!("{} failed in a row, and the threshold is {threshold}", calls(length)),
            has_causes: true,
        })
    }

    fn add_successes(&mut self, _: Tick, _: u64) {
        self.length = 0;
    }

    fn adopt(&mut self, rule: &TripRule) -> bool {
        let TripRule::Consecutive(rule) = *rule else { return false };
        self.rule = rule;
        true
    }
}
