//! One measurement of the upstream under a steady concurrency limit.

use crate::clock::{Span, Tick};

const MIN_CALLS: u64 = 10;
const MAX_CALLS: u64 = 400;
/// A round goes on until its mean latency is known to this share, so erratic latencies make for long rounds.
const PRECISION: f64 = 0.07;
/// The weight of the latest round in the spread that the next one expects.
const SPREAD_WEIGHT: f64 = 0.2;
/// More than this share of calls must time out beyond the usual, and by enough that it is no accident.
const TOO_MANY_TIMEOUTS: f64 = 0.1;
const MIN_TIMEOUTS: u64 = 5;

#[derive(Debug, Default)]
pub(super) struct Round {
    /// What comes before this still shows the previous limit, and is left out.
    begins: Tick,
    /// The variance of latency over its squared mean in past rounds. Ten calls can miss a slow mode altogether.
    expected_spread: f64,
    answers: u64,
    sum: f64,
    sum_of_squares: f64,
    timeouts: u64,
    longest_timeout: Span,
    admissions: u64,
    sum_in_flight: u64,
    refusals: u64,
}

pub(super) enum RoundResult {
    Timeouts { timeouts: u64, calls: u64, longest: Span },
    Latency(Reading),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub latency: Span,
    /// The standard error of `latency`, as a share of it.
    error: f64,
    /// The mean number of calls in flight.
    pub load: f64,
    /// Answers a second.
    pub throughput: f64,
    pub refusals: u64,
    pub timeouts: u64,
}

impl Reading {
    pub fn at_least(&self) -> Span {
        self.latency.times(1.0 - self.error)
    }

    /// Its margin is twice that of `at_least`, because the baseline keeps the lowest of these, which chance would drag
    /// down.
    pub fn at_most(&self) -> Span {
        self.latency.times(1.0 + 2.0 * self.error)
    }
}

impl Round {
    pub fn restart(&mut self, begins: Tick) {
        *self = Self { begins, expected_spread: self.expected_spread, ..Self::default() };
    }

    pub fn note_admission(&mut self, now: Tick, in_flight: u64) {
        if now >= self.begins {
            self.admissions += 1;
            self.sum_in_flight = self.sum_in_flight.saturating_add(in_flight);
        }
    }

    pub fn note_refusal(&mut self, now: Tick) {
        self.refusals += u64::from(now >= self.begins);
    }

    pub fn note_answer(&mut self, now: Tick, latency: Span) {
        if now >= self.begins {
            // Never zero, so that ratios of latencies exist.
            let nanos = latency.0.max(1) as f64;
            self.answers += 1;
            self.sum += nanos;
            self.sum_of_squares += nanos * nanos;
        }
    }

    pub fn note_timeout(&mut self, now: Tick, latency: Span) {
        if now >= self.begins {
            self.timeouts += 1;
            self.longest_timeout = self.longest_timeout.max(latency);
        }
    }

    /// Ends the round if it has seen enough, and lasted for one latency or for `long_enough`.
    pub fn conclude(&mut self, now: Tick, long_enough: Span, usual_timeouts: f64) -> Option<RoundResult> {
        let (timeouts, calls) = (self.timeouts, self.timeouts + self.answers);
        let tolerated = calls as f64 * (usual_timeouts + TOO_MANY_TIMEOUTS);
        let result = if timeouts as f64 > tolerated {
            let is_sure = timeouts as f64 > tolerated + 2.0 * tolerated.sqrt() || calls >= MAX_CALLS;
            let result = RoundResult::Timeouts { timeouts, calls, longest: self.longest_timeout };
            (is_sure && timeouts >= MIN_TIMEOUTS).then_some(result)
        } else {
            self.read(now, long_enough).map(RoundResult::Latency)
        };
        result.inspect(|_| self.restart(now))
    }

    fn read(&mut self, now: Tick, long_enough: Span) -> Option<Reading> {
        if self.answers < MIN_CALLS {
            return None;
        }
        let answers = self.answers as f64;
        let mean = self.sum / answers;
        let spread = (self.sum_of_squares / answers / (mean * mean) - 1.0).max(0.0);
        let (latency, error) = (Span(mean as u64), (spread.max(self.expected_spread) / answers).sqrt());
        if (error > PRECISION && self.answers < MAX_CALLS) || now - self.begins < latency.min(long_enough) {
            return None;
        }
        self.expected_spread += SPREAD_WEIGHT * (spread - self.expected_spread);
        let load = self.sum_in_flight as f64 / self.admissions.max(1) as f64;
        let throughput = answers / (now - self.begins).duration().as_secs_f64();
        Some(Reading { latency, error, load, throughput, refusals: self.refusals, timeouts: self.timeouts })
    }
}
