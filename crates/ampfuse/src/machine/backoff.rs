//! The wait of an open breaker, which grows while the upstream stays bad.

use crate::OpenFor;
use crate::clock::{Span, Tick};

/// Under `open_for: auto`, a wait is no longer than this many calls are expected to take to arrive.
const CALLS_PER_WAIT: f64 = 50.0;
/// It also ends once this many have arrived, in case the upstream has become busier since the wait began.
const MAX_CALLS_PER_WAIT: u64 = 75;
const SHORTEST_AUTO_WAIT: Span = Span::millis(250);

#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    /// The latest wait before jitter, or `None` when the next starts from the minimum.
    level: Option<Span>,
    /// The latest wait as it was set.
    latest: Span,
    is_first: bool,
    /// When the latest wait began, and how many calls had ever arrived by then.
    began: (Tick, u64),
    closed_at: Option<Tick>,
    rng: fastrand::Rng,
}

impl Backoff {
    pub fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self { level: None, latest: Span(0), is_first: true, began: (Tick(0), 0), closed_at: None, rng }
    }

    /// The wait for an opening at `now`, by when `arrivals` calls have ever arrived.
    pub fn grow(&mut self, now: Tick, arrivals: u64, bounds: &OpenFor) -> Span {
        if self.closed_at.take().is_some_and(|closed_at| now - closed_at >= bounds.max.into()) {
            self.forget();
        }
        self.is_first = self.level.is_none();
        let grown = self.level.map_or(Span(0), |level| level.times(bounds.factor));
        self.level = Some(grown.clamp(bounds.min.into(), bounds.max.into()));
        self.latest = self.jittered(bounds);
        if bounds.is_auto && !self.is_first {
            let (since, before) = self.began;
            let expected = (now - since).times(CALLS_PER_WAIT / (arrivals - before).max(1) as f64);
            self.latest = self.latest.min(expected.max(SHORTEST_AUTO_WAIT));
        }
        self.began = (now, arrivals);
        self.latest
    }

    /// The wait between two grants of paced probes, which does not grow.
    pub fn jittered(&mut self, bounds: &OpenFor) -> Span {
        let level = self.level().clamp(bounds.min.into(), bounds.max.into());
        if bounds.jitter == 0.0 {
            return level;
        }
        level.times(1.0 + bounds.jitter * (2.0 * self.rng.f64() - 1.0)).min(bounds.max.into())
    }

    /// Whether so many calls have arrived that the wait under way should end now.
    pub fn should_end_early(&self, now: Tick, arrivals: u64, bounds: &OpenFor) -> bool {
        let (since, before) = self.began;
        bounds.is_auto && !self.is_first && arrivals - before >= MAX_CALLS_PER_WAIT && now - since >= SHORTEST_AUTO_WAIT
    }

    pub fn level(&self) -> Span {
        self.level.unwrap_or_default()
    }

    pub fn latest(&self) -> Span {
        self.latest
    }

    /// Goes on from another node's opening, whose wait has `left` to run.
    pub fn adopt(&mut self, now: Tick, arrivals: u64, level: Span, left: Span) {
        (self.level, self.closed_at, self.began) = (Some(level), None, (now, arrivals));
        self.latest = if left == Span(0) { level } else { left.max(SHORTEST_AUTO_WAIT).min(level) };
    }

    /// An upstream that has just served a probe is not dead, so under `auto` the wait starts again from its minimum.
    pub fn note_partial_success(&mut self, bounds: &OpenFor) {
        if bounds.is_auto {
            self.level = Some(Span(0));
        }
    }

    pub fn note_closing(&mut self, now: Tick) {
        self.closed_at = Some(now);
    }

    pub fn forget(&mut self) {
        self.level = None;
    }
}
