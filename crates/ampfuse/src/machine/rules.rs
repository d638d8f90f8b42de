//! What a closed breaker counts, and whether a trip rule holds.

use std::borrow::Cow;
use std::collections::VecDeque;

use super::window::{Count, Window};
use crate::clock::{Span, Tick};
use crate::hooks::Counts;
use crate::policy::{Horizon, Rate, Trip};
use crate::{Outcome, Rule};

/// How many of the latest failures are asked for the commonest cause.
const CAUSES_KEPT: usize = 32;

/// A call that counts: a success, a failure or a timeout.
pub(crate) struct Vote {
    pub outcome: Outcome,
    pub latency: Span,
    pub cause: Option<Cow<'static, str>>,
}

/// A rule that holds, and the evidence.
pub(crate) struct Finding {
    pub rule: Rule,
    pub count: Count,
    pub sentence: String,
}

/// The counts behind each trip rule, since the breaker last closed.
#[derive(Debug)]
pub(crate) struct Rules {
    trip: Trip,
    streak: u64,
    bad_calls: u64,
    failure_times: VecDeque<Tick>,
    failed: Option<Window>,
    slow: Option<Window>,
    causes: VecDeque<Option<Cow<'static, str>>>,
}

impl Rules {
    pub fn new(trip: &Trip) -> Self {
        Self {
            trip: trip.clone(),
            streak: 0,
            bad_calls: 0,
            failure_times: VecDeque::new(),
            failed: trip.rate.map(|rate| Window::new(rate.horizon)),
            slow: trip.slow.map(|slow| Window::new(slow.rate.horizon)),
            causes: VecDeque::new(),
        }
    }

    /// Keeps every count that still means the same.
    pub fn reconfigure(&mut self, trip: &Trip) {
        let fresh = Self::new(trip);
        let shapes = |trip: &Trip| (trip.rate.map(|r| r.horizon), trip.slow.map(|s| (s.longer_than, s.rate.horizon)));
        let (old, new) = (shapes(&self.trip), shapes(trip));
        if old.0 != new.0 {
            self.failed = fresh.failed;
        }
        if old.1 != new.1 {
            self.slow = fresh.slow;
        }
        self.trip = fresh.trip;
    }

    /// Adds successes that were not slow. No rule can come to hold by them.
    pub fn add_successes(&mut self, now: Tick, calls: u64) {
        self.streak = 0;
        for window in self.failed.iter_mut().chain(&mut self.slow) {
            window.add(now, calls, false);
        }
    }

    pub fn vote(&mut self, now: Tick, vote: Vote) -> Option<Finding> {
        let slow = self.add_latencies(now, 1, vote.latency);
        let finding = if vote.outcome.is_failure() {
            self.streak += 1;
            self.remember(vote.cause.or((vote.outcome == Outcome::Timeout).then_some("timeout".into())));
            self.consecutive().or_else(|| self.failures(now)).or_else(|| self.rate(now, 1))
        } else {
            self.streak = 0;
            if let Some(window) = &mut self.failed {
                window.add(now, 1, false);
            }
            None
        };
        finding.or_else(|| self.slow(slow?))
    }

    /// Adds timeouts whose votes an adaptive timeout had held back, each as slow as the scout that released them.
    ///
    /// They have lost their place among the other calls, so they do not lengthen a streak.
    pub fn add_held_timeouts(&mut self, now: Tick, calls: u32, latency: Span) -> Option<Finding> {
        (0..calls).take(CAUSES_KEPT).for_each(|_| self.remember(Some("timeout".into())));
        let slow = self.add_latencies(now, calls.into(), latency);
        (0..calls)
            .find_map(|_| self.failures(now))
            .or_else(|| self.rate(now, calls.into()))
            .or_else(|| self.slow(slow?))
    }

    /// Returns what the `slow` rule's window then holds, if these calls were slow.
    fn add_latencies(&mut self, now: Tick, calls: u64, latency: Span) -> Option<Count> {
        let is_slow = latency > self.trip.slow?.longer_than.into();
        let count = self.slow.as_mut()?.add(now, calls, is_slow);
        self.bad_calls += u64::from(is_slow);
        is_slow.then_some(count)
    }

    /// When successes begin to belong to another bucket.
    pub fn next_edge(&self, now: Tick) -> Tick {
        self.failed.iter().chain(&self.slow).map(|window| window.next_edge(now)).min().unwrap_or(Tick::NEVER)
    }

    /// Changes whenever a rule has been checked.
    pub fn bad_calls(&self) -> u64 {
        self.bad_calls
    }

    /// What the windows hold. The last calls of a node that is not active are too old to be added to other nodes'.
    pub fn counts(&mut self, now: Tick, is_active: bool) -> Counts {
        let read = |window: &mut Option<Window>| {
            let window = window.as_mut().filter(|window| is_active || matches!(window, Window::Time { .. }));
            let count = window.map(|window| window.add(now, 0, false)).unwrap_or_default();
            (count.calls, count.bad)
        };
        let failures = self.recent_failures(now);
        Counts { failures: (failures, failures), rate: read(&mut self.failed), slow: read(&mut self.slow) }
    }

    /// The first windowed rule that holds on a fleet's summed counts.
    pub fn judge(&self, Counts { failures, rate, slow }: Counts) -> Option<Finding> {
        let count = |(calls, bad)| Count { calls, bad };
        self.enough_failures(failures.1).or_else(|| self.high_rate(count(rate))).or_else(|| self.slow(count(slow)))
    }

    fn consecutive(&self) -> Option<Finding> {
        let (streak, threshold) = (self.streak, self.trip.consecutive?);
        (streak >= threshold.into()).then(|| {
            let observed = format!("{} failed in a row, and the threshold is {threshold}", calls(streak));
            self.finding(Rule::Consecutive, Count { calls: streak, bad: streak }, observed)
        })
    }

    fn failures(&mut self, now: Tick) -> Option<Finding> {
        self.trip.failures?;
        self.failure_times.push_back(now);
        let bad = self.recent_failures(now);
        self.enough_failures(bad)
    }

    fn recent_failures(&mut self, now: Tick) -> u64 {
        let Some(rule) = self.trip.failures else { return 0 };
        while self.failure_times.pop_front_if(|time| now - *time >= rule.window.into()).is_some() {}
        self.failure_times.len() as u64
    }

    fn enough_failures(&self, bad: u64) -> Option<Finding> {
        let rule = self.trip.failures?;
        (bad >= rule.count.into()).then(|| {
            let observed =
                format!("{} failed within {:?}, and the threshold is {}", calls(bad), rule.window, rule.count);
            self.finding(Rule::Failures, Count { calls: bad, bad }, observed)
        })
    }

    fn rate(&mut self, now: Tick, failures: u64) -> Option<Finding> {
        let count = self.failed.as_mut()?.add(now, failures, true);
        self.high_rate(count)
    }

    fn high_rate(&self, count: Count) -> Option<Finding> {
        let rate = self.trip.rate?;
        rate.is_reached(count.bad, count.calls).then(|| self.finding(Rule::Rate, count, share(&rate, count, "failed")))
    }

    fn slow(&self, count: Count) -> Option<Finding> {
        let slow = self.trip.slow?;
        slow.rate.is_reached(count.bad, count.calls).then(|| {
            let sentence = share(&slow.rate, count, &format!("took longer than {:?}", slow.longer_than)) + ".";
            Finding { rule: Rule::Slow, count, sentence }
        })
    }

    fn remember(&mut self, cause: Option<Cow<'static, str>>) {
        self.bad_calls += 1;
        self.causes.truncate(CAUSES_KEPT - 1);
        self.causes.push_front(cause);
    }

    fn finding(&self, rule: Rule, count: Count, observed: String) -> Finding {
        let causes = || self.causes.iter().take(count.bad as usize).rev().flatten();
        let sentence = match causes().max_by_key(|cause| causes().filter(|other| other == cause).count()) {
            Some(cause) => format!("{observed}; the commonest cause was {cause}."),
            None => observed + ".",
        };
        Finding { rule, count, sentence }
    }
}

fn calls(count: u64) -> String {
    format!("{count} {}", if count == 1 { "call" } else { "calls" })
}

fn share(rate: &Rate, count: Count, verb: &str) -> String {
    let among = match rate.horizon {
        Horizon::Time { window, .. } => format!("{} in the last {window:?}", calls(count.calls)),
        Horizon::LastCalls(_) => format!("the last {}", calls(count.calls)),
    };
    let percent = (count.bad as f64 * 10_000.0 / count.calls as f64).round() / 100.0;
    let threshold = format!("{}% of at least {}", rate.percent, rate.required_calls());
    format!("{} of {among} {verb} ({percent}%), and the threshold is {threshold}", count.bad)
}
