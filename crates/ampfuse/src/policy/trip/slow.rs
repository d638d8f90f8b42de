//! `trip.slow`: the share of recent calls that were slow, whether they succeeded or not.

use std::time::Duration;

use super::rate::SHARE_KEYS;
#[cfg(feature = "serde")]
use super::rate::form::ShareForm;
use super::{Breach, Count, Counter, Definition, Rate, Rule, Trip, TripRule, Vote, Window};
use crate::clock::{Span, Tick};
use crate::policy::Checker;
use crate::policy::keys::{Key, Shape, key};

/// The settings of [`Trip::slow`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(try_from = "ShareForm", into = "ShareForm"))]
#[non_exhaustive]
pub struct Slow {
    /// A call that takes more than this is slow.
    pub longer_than: Duration,
    /// The share of slow calls that trips it.
    pub rate: Rate,
}

impl Trip {
    /// Trips when this share of calls took `longer_than`, whether they succeeded or not.
    pub fn slow(longer_than: Duration, rate: Rate) -> Self {
        Self(vec![TripRule::Slow(Slow { longer_than, rate: rate.with_defaults() })])
    }
}

#[cfg(feature = "serde")]
impl TryFrom<ShareForm> for Slow {
    type Error = &'static str;

    fn try_from(form: ShareForm) -> Result<Self, Self::Error> {
        let longer_than = form.longer_than.ok_or("needs a duration in longer_than")?.into();
        Ok(Self { longer_than, rate: form.rate(80.0)? })
    }
}

#[cfg(feature = "serde")]
impl From<Slow> for ShareForm {
    fn from(slow: Slow) -> Self {
        let mut form = Self::from(slow.rate);
        form.longer_than = Some(slow.longer_than.into());
        form
    }
}

const MAP: Shape = Shape::Map(SHARE_KEYS, &["longer_than"]);

impl Definition for Slow {
    const KEY: Key = key("slow", &[MAP, Shape::List(&MAP), Shape::Off], "A share of slow calls.");

    fn check(&self, checker: &mut Checker) {
        checker.time("trip.slow.longer_than", self.longer_than);
        self.rate.check_under("trip.slow", checker);
    }

    fn counter(&self) -> Box<dyn Counter> {
        Box::new(SlowCalls { rule: *self, window: Window::new(self.rate.horizon) })
    }
}

#[derive(Debug)]
struct SlowCalls {
    rule: Slow,
    window: Window,
}

impl Counter for SlowCalls {
    fn add(&mut self, now: Tick, vote: &Vote) -> Option<Breach> {
        let is_slow = vote.latency > self.slow_after();
        let count = self.window.add(now, vote.calls, is_slow);
        is_slow.then(|| self.judge(count))?
    }

    fn add_successes(&mut self, now: Tick, calls: u64) {
        self.window.add(now, calls, false);
    }

    fn adopt(&mut self, rule: &TripRule) -> bool {
        let meaning = |rule: Slow| (rule.longer_than, rule.rate.horizon);
        match *rule {
            TripRule::Slow(rule) if meaning(rule) == meaning(self.rule) => self.rule = rule,
            _ => return false,
        }
        true
    }

    fn slow_after(&self) -> Span {
        self.rule.longer_than.into()
    }

    fn next_edge(&self, now: Tick) -> Tick {
        self.window.next_edge(now)
    }

    fn count(&mut self, now: Tick, is_active: bool) -> Count {
        self.window.for_fleet(now, is_active)
    }

    fn judge(&self, count: Count) -> Option<Breach> {
        let Slow { longer_than, rate } = self.rule;
        rate.is_reached(count).then(|| {
            let observed = rate.describe(count, &format!("took longer than {longer_than:?}"));
            Breach { rule: Rule::Slow, count, observed, has_causes: false }
        })
    }
}
