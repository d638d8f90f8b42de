//! What is normal for an upstream, and where in its log it was not.

use ampfuse::Policy;

use crate::call::{Call, LoggedOutcome, MILLISECOND, MINUTE, Micros, SECOND, longest_timeout};
use crate::chance::Traffic;
use crate::replay::{Detector, Incident};

/// Successes are classed as calm or slow in runs of this many.
const RUN: usize = 20;
const ENOUGH_LATENCIES: usize = 200;
const MIN_SLOW_AFTER: Micros = 500 * MILLISECOND;
/// A longer silence is a gap in the log, and says nothing of the rate.
const LONGEST_PAUSE: Micros = 10 * MINUTE;

#[derive(Debug)]
pub struct Profile {
    pub incidents: Vec<Incident>,
    pub calm_calls: u64,
    pub calm_bad: u64,
    rate: f64,
}

impl Profile {
    pub fn of(calls: &[Call], slow_after: Micros) -> Self {
        let mut detector = Detector::default();
        let mut incidents: Vec<_> =
            calls.iter().filter_map(|call| detector.note(call, call.is_bad(slow_after))).collect();
        incidents.extend(detector.finish());
        let (calm_calls, calm_bad) = detector.calm();
        let busy: Micros = calls.windows(2).map(|pair| (pair[1].start - pair[0].start).min(LONGEST_PAUSE)).sum();
        Self {
            incidents,
            calm_calls,
            calm_bad,
            rate: calls.len().max(1) as f64 * SECOND as f64 / busy.max(SECOND) as f64,
        }
    }

    /// The calm traffic. A log with no errors does not prove that there are none, so it counts one more.
    pub fn traffic(&self) -> Traffic {
        Traffic { rate: self.rate, errors: (self.calm_bad + 1) as f64 / (self.calm_calls + 2) as f64 }
    }

    /// The calls to fit a policy to, and about a third to check it on. The cut never falls inside an incident.
    pub fn split<'a>(&self, calls: &'a [Call]) -> (&'a [Call], &'a [Call]) {
        let before = |time| calls.partition_point(|call| call.start < time);
        match &self.incidents[..] {
            [] => calls.split_at(calls.len() * 2 / 3),
            [only] => {
                let (earlier, later) = (before(only.start), calls.len() - before(only.end + 1));
                if later >= earlier {
                    calls.split_at(calls.len() - later / 2)
                } else {
                    let (unseen, fitted) = calls.split_at(earlier / 2);
                    (fitted, unseen)
                }
            }
            all => {
                let fitted = all.len() - (all.len() / 3).max(1);
                // The cut comes late in the gap between two incidents, so that a slow recovery from the first counts in
                // the fit.
                let (end, start) = (all[fitted - 1].end, all[fitted].start);
                calls.split_at(before(start - (start - end) / 10))
            }
        }
    }
}

/// How long a call may take before it is a bad one.
///
/// It is the same for every policy that is tried. Otherwise the shortest timeout would win, by calling all calls bad.
pub fn slow_after(calls: &[Call], current: &Policy) -> Micros {
    let timeout = longest_timeout(current);
    let Some(calm) = Latency::when_calm(calls) else { return timeout };
    let generous = round_up((3 * calm.p999).max(MIN_SLOW_AFTER));
    // A timeout that cuts calm calls is a mistake, and says nothing of how long a call may take.
    if timeout < calm.p99 { generous } else { timeout.min(generous) }
}

#[derive(Clone, Copy, Debug)]
pub struct Latency {
    p99: Micros,
    pub p999: Micros,
}

impl Latency {
    /// The latency of successes outside slowdowns, without routes that have their own timeout. `None` if the log times
    /// too few of them.
    pub fn when_calm(calls: &[Call]) -> Option<Self> {
        let times: Vec<u32> = calls
            .iter()
            .filter(|call| call.outcome == LoggedOutcome::Success && call.is_late.is_none())
            .map(|call| call.duration)
            .collect();
        let levels: Vec<Micros> = times.chunks(RUN).map(|run| quantile(&mut run.to_vec(), 0.75).into()).collect();
        // The few calls that a log does time may be its quickest.
        let successes = calls.iter().filter(|call| call.outcome == LoggedOutcome::Success).count();
        if levels.is_empty() || times.len() < successes / 2 {
            return None;
        }
        let limit = (3 * quantile(&mut levels.clone(), 0.25)).max(MIN_SLOW_AFTER / 4);
        // A slowdown's first and last calls lie in the runs on either side of it.
        let is_calm =
            |run: usize| levels[run.saturating_sub(1)..levels.len().min(run + 2)].iter().all(|level| *level <= limit);
        let runs = times.chunks(RUN).enumerate().filter(|(run, _)| is_calm(*run));
        let mut calm: Vec<u32> = runs.flat_map(|(_, times)| times).copied().collect();
        (calm.len() >= ENOUGH_LATENCIES && calm.iter().any(|time| *time > 0))
            .then(|| Self { p99: quantile(&mut calm, 0.99).into(), p999: quantile(&mut calm, 0.999).into() })
    }
}

fn quantile<T: Ord + Copy>(values: &mut [T], share: f64) -> T {
    *values.select_nth_unstable((values.len() as f64 * share) as usize).1
}

/// To a figure that a person would have chosen.
fn round_up(time: Micros) -> Micros {
    let decade = Micros::pow(10, time.ilog10());
    [1, 2, 3, 5].into_iter().map(|digit| digit * decade).find(|round| *round >= time).unwrap_or(10 * decade)
}
