//! `trip.rate`: the share of recent calls that failed. `trip.slow` measures its share with the same [`Rate`].

use std::time::Duration;

use super::{Breach, Count, Counter, Definition, Horizon, Rule, Trip, TripRule, Vote, Window, calls};
use crate::clock::Tick;
use crate::policy::Checker;
use crate::policy::keys::{Key, Shape, key};
use crate::policy::validate::{MAX_BUCKETS, MAX_REMEMBERED_CALLS};

const MIN_CALLS: u32 = 20;
const WINDOW: Duration = Duration::from_secs(10);
const BUCKETS: u32 = 10;

/// A share of recent calls, for [`Trip::rate`] and [`Trip::slow`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(try_from = "form::ShareForm", into = "form::ShareForm"))]
#[must_use]
pub struct Rate {
    percent: f64,
    min_calls: Option<u32>,
    pub(super) horizon: Horizon,
}

impl Trip {
    /// Trips when this share of calls has failed.
    pub fn rate(rate: Rate) -> Self {
        Self(vec![TripRule::Rate(rate.with_defaults())])
    }
}

impl Rate {
    /// At least `percent` of the calls, from 0.01 to 100 with up to two decimals.
    pub fn percent(percent: f64) -> Self {
        Self { percent, min_calls: None, horizon: Horizon::Time { window: WINDOW, buckets: BUCKETS } }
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

    /// The [`percent`](Self::percent) that trips it.
    pub fn get_percent(&self) -> f64 {
        self.percent
    }

    /// The [`min_calls`](Self::min_calls), or their default.
    pub fn get_min_calls(&self) -> u32 {
        self.min_calls.unwrap_or(self.get_last_calls().map_or(MIN_CALLS, |calls| calls.clamp(1, MIN_CALLS)))
    }

    /// The [`window`](Self::window) and its buckets, unless it looks at the last calls.
    pub fn get_window(&self) -> Option<(Duration, u32)> {
        if let Horizon::Time { window, buckets } = self.horizon { Some((window, buckets)) } else { None }
    }

    /// The [`last_calls`](Self::last_calls), unless it has a window.
    pub fn get_last_calls(&self) -> Option<u32> {
        if let Horizon::LastCalls(calls) = self.horizon { Some(calls) } else { None }
    }

    /// Fills in `min_calls`, so that rates that act alike compare equal.
    pub(super) fn with_defaults(self) -> Self {
        self.min_calls(self.get_min_calls())
    }

    pub(super) fn check_under(&self, rule: &str, checker: &mut Checker) {
        let key = |name| format!("{rule}.{name}");
        let (percent, min_calls) = (self.percent, self.get_min_calls());
        checker.require(
            (0.01..=100.0).contains(&percent) && (percent * 100.0).round() / 100.0 == percent,
            &key("percent"),
            format_args!("must be from 0.01 to 100 with at most two decimals, not {percent}"),
        );
        checker.count(&key("min_calls"), min_calls, u32::MAX);
        match self.horizon {
            Horizon::Time { window, buckets } => {
                checker.time(&key("window"), window);
                checker.count(&key("buckets"), buckets, MAX_BUCKETS);
            }
            Horizon::LastCalls(calls) => {
                checker.count(&key("last_calls"), calls, MAX_REMEMBERED_CALLS);
                let message = format_args!("{min_calls} is above last_calls, which is {calls}, so it could never trip");
                checker.require(min_calls <= calls.max(1), &key("min_calls"), message);
            }
        }
    }

    /// Compared in integers, since 57 of 100 is not 57% in floating point.
    pub(super) fn is_reached(&self, Count { calls, bad }: Count) -> bool {
        let hundredths = (self.percent * 100.0).round() as u128;
        calls >= self.get_min_calls().into() && u128::from(bad) * 10_000 >= u128::from(calls) * hundredths
    }

    /// Says that the bad calls of `count` did `verb`, against this threshold.
    pub(super) fn describe(&self, count: Count, verb: &str) -> String {
        let among = match self.horizon {
            Horizon::Time { window, .. } => format!("{} in the last {window:?}", calls(count.calls)),
            Horizon::LastCalls(_) => format!("the last {}", calls(count.calls)),
        };
        let percent = (count.bad as f64 * 10_000.0 / count.calls as f64).round() / 100.0;
        let threshold = format!("{}% of at least {}", self.percent, self.get_min_calls());
        format!("{} of {among} {verb} ({percent}%), and the threshold is {threshold}", count.bad)
    }
}

/// The keys of `slow`. Those of `rate` are all but the first.
pub(super) const SHARE_KEYS: &[Key] = &[
    key("longer_than", &[Shape::Time], "A call that takes this long is slow."),
    key("percent", &[Shape::Number(0.01, 100.0)], "The share of calls that trips it."),
    key("min_calls", &[Shape::Count], "Calls needed before it can trip."),
    key("window", &[Shape::Time], "How far back it looks."),
    key("buckets", &[Shape::Count], "The steps in which the window ages out."),
    key("last_calls", &[Shape::Count], "Looks at this many calls, however old, in place of a window."),
];
const MAP: Shape = Shape::Map(SHARE_KEYS.split_at(1).1, &[]);

impl Definition for Rate {
    const KEY: Key = key("rate", &[MAP, Shape::List(&MAP), Shape::Off], "A share of failed calls.");

    fn check(&self, checker: &mut Checker) {
        self.check_under("trip.rate", checker);
    }

    fn counter(&self) -> Box<dyn Counter> {
        Box::new(FailedCalls { rate: *self, window: Window::new(self.horizon) })
    }
}

#[derive(Debug)]
struct FailedCalls {
    rate: Rate,
    window: Window,
}

impl Counter for FailedCalls {
    fn add(&mut self, now: Tick, vote: &Vote) -> Option<Breach> {
        let count = self.window.add(now, vote.calls, vote.outcome.is_failure());
        vote.outcome.is_failure().then(|| self.judge(count))?
    }

    fn add_successes(&mut self, now: Tick, calls: u64) {
        self.window.add(now, calls, false);
    }

    fn adopt(&mut self, rule: &TripRule) -> bool {
        match *rule {
            TripRule::Rate(rate) if rate.horizon == self.rate.horizon => self.rate = rate,
            _ => return false,
        }
        true
    }

    fn next_edge(&self, now: Tick) -> Tick {
        self.window.next_edge(now)
    }

    fn count(&mut self, now: Tick, is_active: bool) -> Count {
        self.window.for_fleet(now, is_active)
    }

    fn judge(&self, count: Count) -> Option<Breach> {
        let breach =
            || Breach { rule: Rule::Rate, count, observed: self.rate.describe(count, "failed"), has_causes: true };
        self.rate.is_reached(count).then(breach)
    }
}

#[cfg(feature = "serde")]
pub(super) mod form {
    use super::*;
    use crate::policy::forms::{Number, Time};

    /// The keys of `rate` and `slow`.
    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a map with keys such as percent")]
    pub(crate) struct ShareForm {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub longer_than: Option<Time>,
        percent: Option<Number>,
        min_calls: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        window: Option<Time>,
        #[serde(skip_serializing_if = "Option::is_none")]
        buckets: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        last_calls: Option<u32>,
    }

    impl ShareForm {
        pub fn rate(&self, default_percent: f64) -> Result<Rate, &'static str> {
            let horizon = match (self.last_calls, self.window, self.buckets) {
                (Some(calls), None, None) => Horizon::LastCalls(calls),
                (Some(_), ..) => return Err("last_calls cannot be combined with window or buckets"),
                (None, window, buckets) => {
                    Horizon::Time { window: window.map_or(WINDOW, Duration::from), buckets: buckets.unwrap_or(BUCKETS) }
                }
            };
            let percent = self.percent.map_or(default_percent, |percent| percent.0);
            Ok(Rate { percent, min_calls: self.min_calls, horizon }.with_defaults())
        }
    }

    impl TryFrom<ShareForm> for Rate {
        type Error = &'static str;

        fn try_from(form: ShareForm) -> Result<Self, Self::Error> {
            if form.longer_than.is_some() { Err("longer_than belongs to the slow rule") } else { form.rate(50.0) }
        }
    }

    impl From<Rate> for ShareForm {
        fn from(rate: Rate) -> Self {
            let (window, buckets) = rate.get_window().map(|(window, buckets)| (Time(window), buckets)).unzip();
            let (percent, last_calls) = (Some(Number(rate.percent)), rate.get_last_calls());
            Self { longer_than: None, percent, min_calls: rate.min_calls, window, buckets, last_calls }
        }
    }
}
