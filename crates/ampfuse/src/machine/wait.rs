//! The wait of an open breaker, which grows while the upstream stays bad.

use crate::OpenFor;
use crate::clock::{Span, Tick};

#[derive(Clone, Debug)]
pub(crate) struct Wait {
    /// The latest wait before jitter, or `None` when the next starts from the minimum.
    level: Option<Span>,
    closed_at: Option<Tick>,
    dice: fastrand::Rng,
}

impl Wait {
    pub fn new(seed: u64) -> Self {
        Self { level: None, closed_at: None, dice: fastrand::Rng::with_seed(seed) }
    }

    /// The wait for an opening at `now`.
    pub fn grow(&mut self, now: Tick, bounds: &OpenFor) -> Span {
        if self.closed_at.take().is_some_and(|closed_at| now - closed_at >= bounds.max.into()) {
            self.forget();
        }
        let grown = self.level.map_or(Span(0), |level| level.times(bounds.factor));
        self.level = Some(grown.clamp(bounds.min.into(), bounds.max.into()));
        self.repeat(bounds)
    }

    /// Another wait as long as the latest, jitter aside.
    pub fn repeat(&mut self, bounds: &OpenFor) -> Span {
        let level = self.level().clamp(bounds.min.into(), bounds.max.into());
        if bounds.jitter == 0.0 {
            return level;
        }
        level.times(1.0 + bounds.jitter * (2.0 * self.dice.f64() - 1.0)).min(bounds.max.into())
    }

    pub fn level(&self) -> Span {
        self.level.unwrap_or_default()
    }

    /// Goes on from the wait of another node's opening.
    pub fn adopt(&mut self, level: Span) {
        (self.level, self.closed_at) = (Some(level), None);
    }

    pub fn note_closing(&mut self, now: Tick) {
        self.closed_at = Some(now);
    }

    pub fn forget(&mut self) {
        self.level = None;
    }
}
