//! The series that each breaker has.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ampfuse::{Mode, Snapshot, State};
use ampfuse_proxy::Metrics;

use super::{Family, Label, Point, Points, Reading};

pub fn families(readings: &[Reading]) -> Vec<Family> {
    let gauge = |value: fn(&Snapshot) -> Option<f64>| Points::Gauge(each(readings, |it| value(&it.snapshot)));
    let counter = |count: fn(&Metrics) -> &AtomicU64| {
        Points::Counter(each(readings, |it| Some(count(&it.entry.metrics).load(Relaxed))))
    };
    let state = gauge(|it| match it.state {
        State::Closed => Some(0.0),
        State::Open => Some(1.0),
        State::HalfOpen => Some(2.0),
    });
    let forced = gauge(|it| Some(it.forced.is_some().into()));
    let observing =
        Points::Gauge(each(readings, |it| Some((it.entry.breaker.policy().mode() == Mode::Observe).into())));
    let calls = split(readings, "outcome", |&Snapshot { calls, .. }| {
        [("success", calls.success), ("failure", calls.failure), ("timeout", calls.timeout), ("ignored", calls.ignored)]
    });
    let refused = split(readings, "reason", |it| it.refused.iter().map(|(reason, count)| (reason.as_str(), count)));
    let transitions = split(readings, "to", |&Snapshot { transitions: to, .. }| {
        [("closed", to.closed), ("open", to.open), ("half_open", to.half_open)]
    });
    let durations = Points::Histogram(each(readings, |it| Some(it.entry.metrics.durations())));
    let timeout = gauge(|it| it.timeout.map(|timeout| timeout.as_secs_f64()));
    let limit = gauge(|it| it.concurrency_limit.map(f64::from));
    let throttle = gauge(|it| it.throttle.as_ref().map(|throttle| throttle.rate));
    let limit_changes = Points::Counter(readings.iter().flat_map(limit_changes).collect());
    vec![
        Family::new("ampfuse_breaker_state", "0 closed, 1 open, 2 half-open.", state),
        Family::new("ampfuse_breaker_forced", "1 while an operator's force decides the state.", forced),
        Family::new("ampfuse_breaker_observing", "1 in observe mode, in which no call is refused.", observing),
        Family::new("ampfuse_calls_total", "Attempts that have ended. Refusals are not among them.", calls),
        Family::new("ampfuse_refused_total", "Calls that were not admitted.", refused),
        Family::new("ampfuse_transitions_total", "Changes of state, other than by a force.", transitions),
        Family::new("ampfuse_retries_total", "Attempts after a request's first.", counter(|it| &it.retries)),
        Family::new("ampfuse_fallbacks_total", "Requests answered by a fallback.", counter(|it| &it.fallbacks)),
        Family::new("ampfuse_call_duration_seconds", "How long the upstream took over each attempt.", durations),
        Family::new("ampfuse_in_flight", "Calls that hold a concurrency slot.", gauge(|it| Some(it.in_flight as f64))),
        Family::new("ampfuse_timeout_seconds", "The timeout as it stands.", timeout),
        Family::new("ampfuse_concurrency_limit", "The concurrency limit as it stands.", limit),
        Family::new("ampfuse_throttle_rate", "The calls a second that a throttle admits, while it lasts.", throttle),
        Family::new("ampfuse_limit_changes_total", "Moves of an adaptive limit.", limit_changes),
    ]
}

fn limit_changes(reading: &Reading) -> impl Iterator<Item = Point<u64>> {
    let changes = reading.snapshot.limit_changes.iter();
    changes.map(|(limit, cause, count)| point(reading, &[("limit", limit), ("cause", cause.as_str())], count))
}

/// A series for each breaker that has the value.
fn each<T>(readings: &[Reading], value: impl Fn(&Reading) -> Option<T>) -> Vec<Point<T>> {
    readings.iter().filter_map(|reading| Some(point(reading, &[], value(reading)?))).collect()
}

/// Several counters for each breaker, told apart by `label`.
fn split<I>(readings: &[Reading], label: &'static str, counts: impl Fn(&Snapshot) -> I) -> Points
where
    I: IntoIterator<Item = (&'static str, u64)>,
{
    let counts = readings.iter().flat_map(|it| counts(&it.snapshot).into_iter().map(move |count| (it, count)));
    Points::Counter(counts.map(|(reading, (word, count))| point(reading, &[(label, word)], count)).collect())
}

fn point<T>(reading: &Reading, words: &[(&'static str, &'static str)], value: T) -> Point<T> {
    let (name, group) = (&reading.snapshot.name, reading.entry.group());
    let parent = (group != &**name).then(|| ("parent", Label::Text(group.into())));
    let words = words.iter().map(|&(key, word)| (key, Label::Word(word)));
    let labels = [("breaker", Label::Text(name.clone()))].into_iter().chain(parent).chain(words).collect();
    Point { labels, since: reading.entry.created, value }
}
