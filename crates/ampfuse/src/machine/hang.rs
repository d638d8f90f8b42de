//! Tells a caller who gave up on a hung upstream from one who was impatient.

use std::collections::VecDeque;

use crate::HangAfter;
use crate::clock::{Span, Tick};

const FLOOR: Span = Span::secs(1);
const SUCCESSES_REMEMBERED: u64 = 100;
const TIME_REMEMBERED: Span = Span::secs(600);

/// A success up to this long cannot lift `auto` above its floor, so it need not be reported with its latency.
pub(crate) const QUICK: Span = Span(FLOOR.0 / 2);

#[derive(Debug)]
struct SlowSuccess {
    serial: u64,
    at: Tick,
    latency: Span,
}

#[derive(Debug, Default)]
pub(crate) struct HangDetector {
    successes: u64,
    last_success: Tick,
    /// Each is slower and older than the next, so the first that is still recent is the slowest.
    slowest: VecDeque<SlowSuccess>,
}

impl HangDetector {
    pub fn note_successes(&mut self, count: u64, latest: Tick) {
        self.successes += count;
        self.last_success = self.last_success.max(latest);
    }

    pub fn note_success(&mut self, now: Tick, latency: Span) {
        self.note_successes(1, now);
        if latency > QUICK {
            self.forget_old(now);
            while self.slowest.pop_back_if(|slow| slow.latency <= latency).is_some() {}
            self.slowest.push_back(SlowSuccess { serial: self.successes, at: now, latency });
        }
    }

    /// Whether a call that began at `started` and was cancelled after it had `waited` met a hung upstream.
    pub fn was_hung(&mut self, now: Tick, started: Tick, waited: Span, setting: HangAfter) -> bool {
        let threshold = match setting {
            HangAfter::Off => return false,
            HangAfter::Fixed(threshold) => threshold.into(),
            HangAfter::Auto => {
                self.forget_old(now);
                self.slowest.front().map_or(FLOOR, |slow| slow.latency.times(2.0))
            }
        };
        waited >= threshold && !self.has_succeeded_since(started)
    }

    pub fn has_succeeded_since(&self, moment: Tick) -> bool {
        self.last_success > moment
    }

    fn forget_old(&mut self, now: Tick) {
        let successes = self.successes;
        let is_old =
            |slow: &mut SlowSuccess| successes - slow.serial >= SUCCESSES_REMEMBERED || now - slow.at > TIME_REMEMBERED;
        while self.slowest.pop_front_if(is_old).is_some() {}
    }
}
