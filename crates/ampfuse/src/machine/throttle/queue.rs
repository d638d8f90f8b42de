//! A limit on the calls in flight, for an upstream that queues its excess until it times out.
//!
//! A queue delays even the quickest calls, where an upstream that is merely slow still answers some as fast as ever. So
//! the limit follows the quickest of the latest answers: it rises while that is near its baseline, and falls once it
//! is past a target well inside the timeout. With no queue, it doubles with each round trip until it refuses nothing.

use std::collections::VecDeque;

use super::End;
use crate::Outcome;
use crate::clock::{Span, Tick};
use crate::limits::Sample;

/// The limit starts at this share of the calls that were out when the breaker tripped.
const FIRST_SHARE: f64 = 0.2;
const MIN_FIRST_LIMIT: f64 = 4.0;
const FLOOR: f64 = 1.0;
/// The target lies this share of the way from the baseline to the timeout.
const TARGET_TOWARDS_TIMEOUT: f64 = 0.35;
/// The target is at least this share above the baseline.
const TARGET_ABOVE_BASELINE: f64 = 0.6;
/// An answer moves the limit by this times the share of the way to the target that is left, from `MIN_STEP` to
/// `MAX_STEP`.
const GAIN: f64 = 1.5;
const MIN_STEP: f64 = -0.5;
const MAX_STEP: f64 = 1.0;
const ANSWERS_KEPT: usize = 8;
/// The baseline is the mean latency of this many calls, the first admitted. The first to be answered are the quickest.
const BASELINE_CALLS: u32 = 4;
/// One call passes after this many refusals in a row, in case those in flight will never return.
const MAX_REFUSALS_IN_A_ROW: u32 = 50;
/// The throttle is over when it has refused nothing for this long.
const LAPSE: Span = Span::secs(3);

#[derive(Debug)]
pub(super) struct QueueLimit {
    began: Tick,
    limit: f64,
    /// The calls that it has admitted and that are not yet answered.
    in_flight: u32,
    /// How long a call can wait before it fails.
    timeout: Span,
    /// The latencies of the latest answers.
    latest: VecDeque<Span>,
    admitted: u32,
    /// Calls admitted up to this moment met no queue of ours.
    unqueued_until: Tick,
    /// The sum of the baseline calls' latencies, in nanoseconds.
    baseline_sum: f64,
    baseline_calls: f64,
    /// How far the latest answer moved the limit.
    step: f64,
    has_seen_queue: bool,
    refusals_in_a_row: u32,
    last_refusal: Tick,
    is_refusing: bool,
}

impl QueueLimit {
    pub fn new(now: Tick, timeout: Span, pending: u64) -> Self {
        Self {
            began: now,
            limit: (FIRST_SHARE * pending as f64).max(MIN_FIRST_LIMIT),
            in_flight: 0,
            timeout,
            latest: VecDeque::new(),
            admitted: 0,
            unqueued_until: now,
            baseline_sum: 0.0,
            baseline_calls: 0.0,
            step: MAX_STEP,
            has_seen_queue: false,
            refusals_in_a_row: 0,
            last_refusal: now,
            is_refusing: false,
        }
    }

    pub fn starting_at(self, now: Tick) -> Self {
        Self { began: now, last_refusal: now, ..self }
    }

    pub fn has_room(&mut self, now: Tick) -> bool {
        if f64::from(self.in_flight) < self.limit || self.refusals_in_a_row >= self.max_refusals() {
            return true;
        }
        self.refusals_in_a_row += 1;
        (self.last_refusal, self.is_refusing) = (now, true);
        false
    }

    fn max_refusals(&self) -> u32 {
        // Callers that try again at once must not get past the limit by numbers alone.
        MAX_REFUSALS_IN_A_ROW.saturating_mul(1 << (f64::from(self.in_flight) - self.limit).clamp(0.0, 20.0) as u32)
    }

    pub fn admit(&mut self, now: Tick) {
        if self.admitted < BASELINE_CALLS {
            (self.admitted, self.unqueued_until) = (self.admitted + 1, now);
        }
        (self.in_flight, self.refusals_in_a_row) = (self.in_flight + 1, 0);
    }

    pub fn observe(&mut self, sample: &Sample) {
        if sample.started < self.began {
            return;
        }
        let is_in_use = self.is_refusing || 2.0 * f64::from(self.in_flight) >= self.limit;
        self.in_flight = self.in_flight.saturating_sub(1);
        let has_timed_out = sample.outcome == Outcome::Timeout
            || (sample.outcome == Outcome::Failure && sample.latency >= self.timeout.times(0.8));
        let step = match sample.outcome {
            Outcome::Success => self.weigh(sample),
            // While answers show no queue, a lower limit would not have saved this call.
            _ if has_timed_out && self.step < MAX_STEP / 2.0 => MIN_STEP,
            _ => 0.0,
        };
        if step < 0.0 || is_in_use {
            self.limit = (self.limit + step).max(FLOOR);
        }
    }

    /// How far an answer moves the limit.
    fn weigh(&mut self, &Sample { started, latency, .. }: &Sample) -> f64 {
        self.timeout = self.timeout.max(latency);
        self.latest.truncate(ANSWERS_KEPT - 1);
        self.latest.push_front(latency);
        let quickest = self.latest.iter().copied().fold(latency, Span::min);
        if self.limit <= FLOOR {
            // There is no queue of ours, so an upstream that is still slow is slow for reasons of its own.
            self.baseline_sum = self.latest.iter().map(|latency| latency.0 as f64).sum();
            self.baseline_calls = self.latest.len() as f64;
        } else if started <= self.unqueued_until {
            self.baseline_sum += latency.0 as f64;
            self.baseline_calls += 1.0;
        }

        let [quickest, timeout] = [quickest, self.timeout].map(|span| span.0 as f64);
        let baseline = if self.baseline_calls > 0.0 { self.baseline_sum / self.baseline_calls } else { quickest };
        let room = (TARGET_TOWARDS_TIMEOUT * (timeout - baseline)).max(TARGET_ABOVE_BASELINE * baseline).max(1.0);
        self.step = (GAIN * (1.0 - (quickest - baseline) / room)).clamp(MIN_STEP, MAX_STEP);
        self.has_seen_queue |= self.step <= 0.0;
        self.step
    }

    pub fn advance(&mut self, now: Tick) -> Option<End> {
        self.is_refusing &= now < self.last_refusal + LAPSE;
        (now >= self.lapses_at()).then_some(End::NotNeeded)
    }

    /// A queue may take as long as the timeout to form, so the limit stays that long.
    fn lapses_at(&self) -> Tick {
        self.last_refusal + LAPSE.max(self.timeout)
    }

    pub fn next_deadline(&self) -> Tick {
        if self.is_refusing { self.last_refusal + LAPSE } else { self.lapses_at() }
    }

    /// `None` while it refuses nothing.
    pub fn is_test(&self) -> Option<bool> {
        self.is_refusing.then_some(!self.has_seen_queue)
    }

    /// The rest of a sentence that begins with the rates.
    pub fn reason(&self) -> String {
        let why = if self.has_seen_queue {
            "because more of them queue until they time out"
        } else {
            "to test whether a queue is why calls timed out"
        };
        format!("at most {:.0} at a time, {why}", self.limit.ceil())
    }
}
