//! The series that each breaker has.

use std::sync::atomic::Ordering::Relaxed;

use ampfuse::{Outcome, Reason, State};

use super::{Family, Label, Point, Points, Reading};

pub fn families(readings: &[Reading]) -> Vec<Family> {
    vec![
        Family {
            name: "ampfuse_breaker_state",
            help: "0 closed, 1 open, 2 half-open.",
            points: Points::Gauge(each(readings, |it| match it.snapshot.state {
                State::Closed => Some(0.0),
                State::Open => Some(1.0),
                State::HalfOpen => Some(2.0),
            })),
        },
        Family {
            name: "ampfuse_breaker_forced",
            help: "1 while an operator's force decides the state.",
            points: Points::Gauge(each(readings, |it| Some(it.snapshot.forced.is_some().into()))),
        },
        Family {
            name: "ampfuse_calls_total",
            help: "Attempts that have ended. Refusals are not among them.",
            points: split(readings, "outcome", |Reading { snapshot, .. }| {
                [
                    (Outcome::Success.as_str(), snapshot.calls.success),
                    (Outcome::Failure.as_str(), snapshot.calls.failure),
                    (Outcome::Timeout.as_str(), snapshot.calls.timeout),
                    (Outcome::Ignored.as_str(), snapshot.calls.ignored),
                ]
            }),
        },
        Family {
            name: "ampfuse_refused_total",
            help: "Calls that were not admitted.",
            points: split(readings, "reason", |Reading { snapshot, .. }| {
                [
                    (Reason::Open.as_str(), snapshot.refused.open),
                    (Reason::Limit.as_str(), snapshot.refused.limit),
                    (Reason::Ramp.as_str(), snapshot.refused.ramp),
                ]
            }),
        },
        Family {
            name: "ampfuse_transitions_total",
            help: "Changes of state, other than by a force.",
            points: split(readings, "to", |Reading { snapshot, .. }| {
                [
                    (State::Closed.as_str(), snapshot.transitions.closed),
                    (State::Open.as_str(), snapshot.transitions.open),
                    (State::HalfOpen.as_str(), snapshot.transitions.half_open),
                ]
            }),
        },
        Family {
            name: "ampfuse_retries_total",
            help: "Attempts after a request's first.",
            points: Points::Counter(each(readings, |it| Some(it.watched.meters.retries.load(Relaxed)))),
        },
        Family {
            name: "ampfuse_fallbacks_total",
            help: "Requests answered by a fallback.",
            points: Points::Counter(each(readings, |it| Some(it.watched.meters.fallbacks.load(Relaxed)))),
        },
        Family {
            name: "ampfuse_call_duration_seconds",
            help: "How long the upstream took over each attempt.",
            points: Points::Histogram(each(readings, |it| Some(it.watched.meters.durations()))),
        },
        Family {
            name: "ampfuse_in_flight",
            help: "Calls that hold a concurrency slot.",
            points: Points::Gauge(each(readings, |it| Some(it.snapshot.in_flight as f64))),
        },
        Family {
            name: "ampfuse_timeout_seconds",
            help: "The timeout as it stands.",
            points: Points::Gauge(each(readings, |it| it.snapshot.timeout.map(|timeout| timeout.as_secs_f64()))),
        },
        Family {
            name: "ampfuse_concurrency_limit",
            help: "The concurrency limit as it stands.",
            points: Points::Gauge(each(readings, |it| it.snapshot.concurrency_limit.map(f64::from))),
        },
        Family {
            name: "ampfuse_limit_changes_total",
            help: "Moves of an adaptive limit.",
            points: Points::Counter(readings.iter().flat_map(limit_changes).collect()),
        },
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
fn split<const N: usize>(
    readings: &[Reading],
    label: &'static str,
    counts: impl Fn(&Reading) -> [(&'static str, u64); N],
) -> Points {
    let of_one = |reading| counts(reading).map(|(word, count)| point(reading, &[(label, word)], count));
    Points::Counter(readings.iter().flat_map(of_one).collect())
}

fn point<T>(reading: &Reading, words: &[(&'static str, &'static str)], value: T) -> Point<T> {
    let breaker = ("breaker", Label::Text(reading.snapshot.name.clone()));
    let labels = [breaker].into_iter().chain(words.iter().map(|&(key, word)| (key, Label::Word(word)))).collect();
    Point { labels, since: reading.watched.created, value }
}
