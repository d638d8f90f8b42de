//! The adaptive concurrency limit: as high as demand asks, while latency stays near its baseline.
//!
//! The hard part is the baseline. Latency that has risen is either our own queue, which a lower limit drains, or a
//! slower upstream, which it does not. A baseline that drifted up with time would come to accept any queue, so this
//! one rises only by experiment: when fewer calls in flight turn out to be no faster.

use super::change::Evidence;
use super::round::{Reading, Round, RoundResult};
use super::value::{Bounded, Controller, Target};
use super::{LimitStep, Sample};
use crate::clock::{Span, Tick};
use crate::{Adaptive, Outcome};

/// Up to this many times the baseline, latency is flat and refusals raise the limit.
const FLAT: f64 = 1.25;
/// Beyond this many times the baseline, the limit is lowered.
const CONGESTED: f64 = 1.5;
/// After this many beats of refusals with latency above the baseline, the limit is lowered to test the baseline.
const PATIENCE: u64 = 50;
const BACK_OFF: f64 = 2.0 / 3.0;
/// Latencies within this ratio of each other are alike.
const ALIKE: f64 = 1.12;
/// A descent goes on if it finds the baseline too high by even this ratio.
const STILL_DRAINING: f64 = 1.05;
/// An experiment needs the calls in flight to have fallen to this share.
const LIGHTER: f64 = 0.75;
/// A single refusal may be chance, and does not raise the limit.
const MIN_REFUSALS: u64 = 2;
/// A rise is measured again after at most this many steps.
const MAX_STEPS_UP: u64 = 3;
/// The limit stays within this many times the peak of demand, which fades by a share at each beat.
const SPARE: f64 = 1.5;
const PEAK_FADE: f64 = 0.98;
/// With the limit at `min`, a share of timeouts under this is taken as the upstream's usual one. It fades with each
/// round that has none.
const MAX_USUAL_TIMEOUTS: f64 = 0.5;
const USUAL_FADE: f64 = 0.9;
/// No wait for a latency to pass is longer than this many beats.
const LONGEST_WAIT: u64 = 100;

/// The limit is being lowered until latency is back at the baseline, or is found not to depend on it.
#[derive(Debug)]
enum Descent {
    /// The round that began it may have caught latency on its way up, so nothing is compared with that.
    Begun,
    /// The first of the rounds whose latency has been alike, and the limit that it had.
    From(Reading, u64),
}

#[derive(Debug, Default)]
pub(super) struct Concurrency {
    round: Round,
    baseline: Option<Span>,
    /// The share of calls that time out however few are in flight.
    usual_timeouts: f64,
    /// The move under way, and how long its effect will then take to show.
    moving: Option<(Target, Span)>,
    /// Since when calls have been refused with latency above the baseline.
    strained_since: Option<Tick>,
    descent: Option<Descent>,
    peak: f64,
}

impl Concurrency {
    pub fn note_admission(&mut self, now: Tick, in_flight: u64) {
        self.peak = self.peak.max(in_flight as f64);
        self.round.note_admission(now, in_flight);
    }

    pub fn note_refusal(&mut self, now: Tick, limit: &Bounded) {
        // Refused calls are demand too, or a rise that one burst earned would be gone before the next.
        self.peak = self.peak.max((self.peak + 1.0).min(2.0 * limit.value() as f64));
        self.round.note_refusal(now);
    }

    pub fn observe(&mut self, now: Tick, &Sample { outcome, latency, .. }: &Sample) {
        match outcome {
            Outcome::Timeout => self.round.note_timeout(now, latency),
            Outcome::Success => self.round.note_answer(now, latency),
            // A quick failure or cancel must not pass for a quick upstream, but a slow one does show a slow upstream.
            _ if self.baseline.is_some_and(|baseline| latency > baseline) => self.round.note_answer(now, latency),
            _ => {}
        }
    }

    fn decide(&mut self, now: Tick, limit: &Bounded, result: RoundResult) -> Option<(Target, Span)> {
        match result {
            RoundResult::Timeouts { timeouts, calls, longest } => {
                (self.strained_since, self.descent) = (None, None);
                let share = timeouts as f64 / calls as f64;
                if limit.value() == limit.bounds.min && share < MAX_USUAL_TIMEOUTS {
                    self.usual_timeouts = share;
                }
                Some((lower(limit, (1.0 - share).max(0.5), Evidence::Timeouts { timeouts, calls }), longest))
            }
            RoundResult::Latency(reading) => {
                if reading.timeouts == 0 {
                    self.usual_timeouts *= USUAL_FADE;
                }
                Some((self.weigh(now, limit, reading)?, reading.latency))
            }
        }
    }

    fn weigh(&mut self, now: Tick, limit: &Bounded, reading: Reading) -> Option<Target> {
        let (latency, baseline) = (reading.latency, *self.baseline.get_or_insert(reading.latency));
        let ratio = reading.at_least().0 as f64 / baseline.0 as f64;
        let (descent, strained_since) = (self.descent.take(), self.strained_since.take());

        if reading.at_most().times(if descent.is_some() { STILL_DRAINING } else { ALIKE }) < baseline {
            // The baseline was too high. If a descent showed that, there may be more of a queue to drain.
            self.baseline = Some(reading.at_most());
            self.descent = Some(descent.map(|_| Descent::From(reading, limit.value()))?);
            return Some(lower(limit, BACK_OFF, Evidence::Draining { latency }));
        }
        if ratio <= ALIKE {
            self.baseline = Some(Span(baseline.0.midpoint(baseline.min(reading.at_most()).0)));
            return raise(limit, &reading, ratio);
        }
        if let Some(Descent::From(before, earlier)) = descent
            && is_no_faster(&before, &reading)
        {
            self.baseline = Some(latency);
            return Some(Target { value: earlier, evidence: Evidence::NoFaster { latency } });
        }
        if limit.value() == limit.bounds.min {
            self.baseline = Some(latency);
            return raise(limit, &reading, 1.0);
        }

        self.strained_since = (reading.refusals >= MIN_REFUSALS).then(|| strained_since.unwrap_or(now));
        let is_test_due = self.strained_since.is_some_and(|since| now - since >= limit.beats(PATIENCE));
        self.descent = Some(match descent {
            Some(from @ Descent::From(before, _)) if are_alike(before.latency, latency) => from,
            None if ratio > CONGESTED => Descent::Begun,
            None if !is_test_due => return raise(limit, &reading, ratio),
            _ => Descent::From(reading, limit.value()),
        });
        Some(lower(limit, BACK_OFF, Evidence::Queueing { latency, baseline }))
    }
}

/// Raises the limit if calls were refused, by no more than keeps latency flat even if every added call only queues.
fn raise(limit: &Bounded, &Reading { refusals, latency, .. }: &Reading, ratio: f64) -> Option<Target> {
    let value = (limit.value() as f64 * FLAT / ratio.max(1.0)).ceil() as u64;
    let value = value.min(limit.value() + limit.reach(MAX_STEPS_UP));
    (refusals >= MIN_REFUSALS && ratio < FLAT)
        .then_some(Target { value, evidence: Evidence::Refusals { refusals, latency } })
}

fn lower(limit: &Bounded, share: f64, evidence: Evidence) -> Target {
    Target { value: (limit.value() as f64 * share) as u64, evidence }
}

/// A queue keeps its throughput and loses latency as it drains. An upstream that is merely slow does the opposite.
fn is_no_faster(before: &Reading, after: &Reading) -> bool {
    after.load <= before.load * LIGHTER
        && after.throughput * ALIKE <= before.throughput
        && are_alike(before.latency, after.latency)
}

fn are_alike(one: Span, other: Span) -> bool {
    one.max(other) <= one.min(other).times(ALIKE)
}

impl Controller for Concurrency {
    type Unit = u32;

    fn number(value: u32) -> u64 {
        value.into()
    }

    fn step_or_default(range: &Adaptive<u32>) -> u32 {
        range.step_or_default()
    }

    fn describe(from: u64, to: u64) -> LimitStep {
        LimitStep::Concurrency { from: from as u32, to: to as u32 }
    }

    fn target(&mut self, now: Tick, limit: &Bounded, beats: u64, in_flight: u64) -> Option<Target> {
        let longest_wait = limit.beats(LONGEST_WAIT);
        self.peak = (self.peak * PEAK_FADE.powf(beats as f64)).max(in_flight as f64);
        let useful = (self.peak * SPARE).ceil() as u64;

        let next = self.moving.take().or_else(|| {
            let result = self.round.conclude(now, longest_wait, self.usual_timeouts)?;
            self.decide(now, limit, result)
        });
        if useful < limit.value() && next.is_none_or(|(target, _)| useful < target.value) {
            return Some(Target { value: useful, evidence: Evidence::Peak(self.peak.ceil() as u64) });
        }
        let (mut target, lag) = next?;
        target.value = target.value.min(useful);
        if limit.clamp(target.value).abs_diff(limit.value()) > limit.reach(beats) {
            self.moving = Some((target, lag));
        }
        self.round.restart(now + lag.min(longest_wait));
        Some(target)
    }
}
