//! The changes that may be made to a policy, and how each is put in words.

use std::fmt;
use std::time::Duration;

use ampfuse::{HalfOpen, OpenFor, Policy, Rate, Rule, Trip, TripRule};

use crate::call::{MILLISECOND, Micros};
use crate::words::{plural, span};

/// Where a field is `None`, the policy keeps what it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyPatch {
    pub trip: Option<Rules>,
    pub open_for: Option<Wait>,
    pub half_open: Option<Probing>,
    pub timeout: Option<Micros>,
}

/// The rules that are added to `auto`. That is never removed, since a log cannot show what its throttle and cooldowns
/// are worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rules {
    pub streak: Option<u32>,
    pub window: Option<WindowRule>,
    /// No other rule does the job of a `slow` rule, so it stays unless the log shows that it does harm.
    pub drops_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WindowRule {
    ShareOfLast { percent: u32, calls: u32 },
    ShareOfWindow { percent: u32, seconds: u64 },
    Failures { count: u32, seconds: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Auto,
    /// In milliseconds.
    Between(u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probing {
    Auto,
    Fixed { probes: u32, successes: u32 },
}

impl PolicyPatch {
    pub fn apply(self, current: &Policy) -> Policy {
        let mut policy = current.to_builder();
        if let Some(rules) = self.trip {
            policy = policy.trip(rules.trip(current.trip()));
        }
        let millis = Duration::from_millis;
        policy = match self.open_for {
            None => policy,
            Some(Wait::Auto) => policy.open_for(OpenFor::auto()),
            Some(Wait::Between(min, max)) if min == max => policy.open_for(millis(min)),
            Some(Wait::Between(min, max)) => policy.open_for(OpenFor::between(millis(min), millis(max))),
        };
        policy = match self.half_open {
            None => policy,
            Some(Probing::Auto) => policy.half_open(HalfOpen::auto()),
            Some(Probing::Fixed { probes, successes }) => {
                policy.half_open(HalfOpen::probes(probes).successes(successes))
            }
        };
        if let Some(timeout) = self.timeout {
            policy = policy.timeout(Duration::from_micros(timeout));
        }
        policy.build().expect("each key is valid by itself, and none bears on another")
    }

    /// Sets `trip`, `open_for` and `half_open` to their defaults, where `current` has something else. It leaves any
    /// `slow` rule in place.
    pub fn to_defaults(current: &Policy) -> Self {
        let is_auto_alone = current.trip().rules().iter().all(|rule| matches!(rule.kind(), Rule::Auto | Rule::Slow))
            && current.trip().get_auto().is_some();
        Self {
            trip: (!is_auto_alone).then(Rules::default),
            open_for: (!current.open_for().is_auto()).then_some(Wait::Auto),
            half_open: (!current.half_open().is_auto()).then_some(Probing::Auto),
            timeout: None,
        }
    }

    /// How much there is for a person to read and understand.
    pub fn complexity(self) -> usize {
        let rules =
            |rules: Rules| 1 + 2 * usize::from(rules.streak.is_some()) + 3 * usize::from(rules.window.is_some());
        let wait = |wait| match wait {
            Wait::Auto => 1,
            Wait::Between(min, max) => 3 + usize::from(min != max),
        };
        self.trip.map_or(0, rules)
            + self.open_for.map_or(0, wait)
            + self.half_open.map_or(0, |probing| if probing == Probing::Auto { 1 } else { 4 })
            + self.timeout.map_or(0, |_| 2)
    }
}

impl Rules {
    pub fn streak(count: u32) -> Self {
        Self { streak: Some(count), ..Self::default() }
    }

    pub fn window(rule: WindowRule) -> Self {
        Self { window: Some(rule), ..Self::default() }
    }

    /// What the rules do once they have replaced those of `current`.
    pub fn describe(self, current: &Policy) -> String {
        match (has_slow_rule(current), self.drops_slow) {
            (false, _) => self.to_string(),
            (true, false) => format!("{self}\nYour `slow` rule is kept as well."),
            (true, true) => format!("{self}\nYour `slow` rule is removed, since it refuses good calls in this log."),
        }
    }

    fn trip(self, current: &Trip) -> Trip {
        let keep = |kept: Trip, rule: &TripRule| match rule {
            TripRule::Slow(slow) if !self.drops_slow => kept.or(Trip::slow(slow.longer_than, slow.rate)),
            _ => kept,
        };
        let kept = current.rules().iter().fold(Trip::auto(current.get_auto().unwrap_or_default()), keep);
        let share = |percent: u32| Rate::percent(percent.into());
        kept.or(self.streak.map_or(Trip::off(), Trip::consecutive)).or(match self.window {
            None => Trip::off(),
            Some(WindowRule::ShareOfLast { percent, calls }) => {
                Trip::rate(share(percent).last_calls(calls).min_calls(calls))
            }
            Some(WindowRule::ShareOfWindow { percent, seconds }) => {
                Trip::rate(share(percent).window(Duration::from_secs(seconds), 10))
            }
            Some(WindowRule::Failures { count, seconds }) => Trip::failures(count, Duration::from_secs(seconds)),
        })
    }
}

pub fn has_slow_rule(policy: &Policy) -> bool {
    policy.trip().rules().iter().any(|rule| rule.kind() == Rule::Slow)
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let streak = self.streak.map(|count| format!("{count} calls in a row"));
        let window = self.window.map(|rule| match rule {
            WindowRule::ShareOfLast { percent, calls } => format!("{percent}% of the last {calls} calls"),
            WindowRule::ShareOfWindow { percent, seconds } => {
                format!("{percent}% of the calls of the last {seconds} s")
            }
            WindowRule::Failures { count, seconds } => format!("{count} calls within {seconds} s"),
        });
        match streak.into_iter().chain(window).collect::<Vec<_>>().join(" or ").as_str() {
            "" => f.write_str("The default: opens on a dead upstream, and throttles an overloaded one."),
            rules => write!(f, "Opens when {rules} have failed, and otherwise acts as the default does."),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Between(min, max) = *self else {
            return f.write_str("The default: probes a busy upstream often, and a quiet one rarely.");
        };
        let [min, max] = [min, max].map(|millis| span(millis * MILLISECOND));
        if min == max {
            write!(f, "Probes after {min}, so a recovery is seen within about that time.")
        } else {
            write!(f, "Probes after {min}, and waits up to {max} while the upstream stays bad.")
        }
    }
}

impl fmt::Display for Probing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Fixed { probes, successes } = *self else {
            return f.write_str("The default: one probe at a time, until a few have succeeded.");
        };
        write!(f, "Closes after {}, with {probes} in flight at most.", plural(successes.into(), "good probe"))
    }
}
