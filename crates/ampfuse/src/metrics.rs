//! Reports breakers through the `metrics` crate, under the names that the sidecar uses.
//!
//! A breaker counts its calls without a shared write, which reporting each call would undo. So its snapshot is
//! reported instead, once a second.

use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::Duration;

use ::metrics::{Label, counter, gauge};

use crate::breaker::WeakBreaker;
use crate::{Breaker, Outcome, Snapshot, State};

const INTERVAL: Duration = Duration::from_secs(1);

impl Breaker {
    /// Reports this breaker to the global `metrics` recorder once a second, for as long as it lives.
    ///
    /// One thread, started by the first call, serves all breakers. The recorder may be installed later.
    ///
    /// ```
    /// let breaker = ampfuse::Breaker::new("db", ampfuse::Policy::default()).with_metrics();
    /// ```
    ///
    /// # Panics
    ///
    /// If the system cannot start a thread.
    #[must_use]
    pub fn with_metrics(self) -> Self {
        static REPORTER: Once = Once::new();
        reported().push(self.downgrade());
        REPORTER.call_once(|| {
            thread::Builder::new().name("ampfuse-metrics".into()).spawn(report_forever).expect("cannot start a thread");
        });
        self
    }
}

fn reported() -> MutexGuard<'static, Vec<WeakBreaker>> {
    static REPORTED: Mutex<Vec<WeakBreaker>> = Mutex::new(Vec::new());
    REPORTED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn report_forever() {
    loop {
        let mut alive = Vec::new();
        reported().retain(|weak| weak.upgrade().map(|breaker| alive.push(breaker)).is_some());
        // A snapshot may run listeners, which may make breakers, so the list is not locked meanwhile.
        alive.into_iter().for_each(|breaker| breaker.snapshot().record_metrics());
        thread::sleep(INTERVAL);
    }
}

impl Snapshot {
    /// Reports this snapshot to the current `metrics` recorder, for a program that would rather choose when.
    pub fn record_metrics(&self) {
        let labels = |words: &[(&'static str, &'static str)]| -> Vec<Label> {
            let words = words.iter().map(|&(key, word)| Label::new(key, word));
            [Label::new("breaker", self.name.clone())].into_iter().chain(words).collect()
        };
        let state = match self.state {
            State::Closed => 0.0,
            State::Open => 1.0,
            State::HalfOpen => 2.0,
        };
        let gauges = [
            ("ampfuse_breaker_state", Some(state)),
            ("ampfuse_breaker_forced", Some(self.forced.is_some().into())),
            ("ampfuse_in_flight", Some(self.in_flight as f64)),
            ("ampfuse_timeout_seconds", self.timeout.map(|timeout| timeout.as_secs_f64())),
            ("ampfuse_concurrency_limit", self.concurrency_limit.map(f64::from)),
            // A gauge cannot be removed, so the end of a throttle is shown as 0.
            ("ampfuse_throttle_rate", Some(self.throttle.as_ref().map_or(0.0, |throttle| throttle.rate))),
        ];
        for (name, value) in gauges.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            gauge!(name, labels(&[])).set(value);
        }

        let count = |name: &'static str, words: &[_], total| counter!(name, labels(words)).absolute(total);
        let Self { calls, transitions, .. } = self;
        for (outcome, total) in [
            (Outcome::Success, calls.success),
            (Outcome::Failure, calls.failure),
            (Outcome::Timeout, calls.timeout),
            (Outcome::Ignored, calls.ignored),
        ] {
            count("ampfuse_calls_total", &[("outcome", outcome.as_str())], total);
        }
        for (reason, total) in self.refused.iter() {
            count("ampfuse_refused_total", &[("reason", reason.as_str())], total);
        }
        for (to, total) in [
            (State::Closed, transitions.closed),
            (State::Open, transitions.open),
            (State::HalfOpen, transitions.half_open),
        ] {
            count("ampfuse_transitions_total", &[("to", to.as_str())], total);
        }
        for (limit, cause, total) in self.limit_changes.iter() {
            count("ampfuse_limit_changes_total", &[("limit", limit), ("cause", cause.as_str())], total);
        }
    }
}
