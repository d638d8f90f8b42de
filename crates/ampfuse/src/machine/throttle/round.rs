//! The calls admitted in one stretch of time, and how many of them failed.
//!
//! Calls are grouped by when they began, because errors come back sooner than answers. A call that has not failed by
//! the time that errors usually take counts as good, so a round never waits for a slow one.

use std::ops::Add;

use crate::clock::{Span, Tick};

/// Counts of calls. They are fractions, so that old ones can be given less weight.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RoundCounts {
    pub calls: f64,
    pub failed: f64,
    pub seconds: f64,
}

impl RoundCounts {
    pub fn good(self) -> f64 {
        (self.calls - self.failed).max(0.0)
    }

    /// The share of calls that were good.
    pub fn share(self) -> f64 {
        self.good() / self.calls
    }

    /// Good calls a second.
    pub fn goodput(self) -> f64 {
        self.good() / self.seconds
    }

    /// Calls a second.
    pub fn rate(self) -> f64 {
        self.calls / self.seconds
    }

    pub fn times(self, weight: f64) -> Self {
        Self { calls: self.calls * weight, failed: self.failed * weight, seconds: self.seconds * weight }
    }

    /// By how many standard errors its share of good calls is above that of `other`.
    pub fn z_score_against(self, other: Self) -> f64 {
        let pooled = (self + other).share();
        let variance = pooled * (1.0 - pooled) * (1.0 / self.calls + 1.0 / other.calls);
        (self.share() - other.share()) / variance.sqrt().max(f64::MIN_POSITIVE)
    }
}

impl Add for RoundCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            failed: self.failed + other.failed,
            seconds: self.seconds + other.seconds,
        }
    }
}

#[derive(Debug)]
pub(super) struct Round {
    began: Tick,
    /// When it took its last call. It then waits for their errors.
    closed: Option<Tick>,
    calls: u32,
    failed: u32,
}

impl Round {
    pub fn begin(now: Tick) -> Self {
        Self { began: now, closed: None, calls: 0, failed: 0 }
    }

    /// Counts a call in, and takes no more if `is_enough`.
    pub fn admit(&mut self, now: Tick, is_enough: impl FnOnce(RoundCounts) -> bool) {
        if self.closed.is_none() {
            self.calls = self.calls.saturating_add(1);
            self.closed = is_enough(self.tally(now)).then_some(now);
        }
    }

    pub fn note_failure(&mut self, started: Tick) {
        self.failed += u32::from(started >= self.began && self.closed.is_none_or(|closed| started <= closed));
    }

    /// Its counts, once its last call has had `lag` in which to fail.
    pub fn result(&self, now: Tick, lag: Span) -> Option<RoundCounts> {
        self.closed.filter(|closed| now - *closed > lag).map(|closed| self.tally(closed))
    }

    fn tally(&self, until: Tick) -> RoundCounts {
        let seconds = (until - self.began).duration().as_secs_f64();
        RoundCounts { calls: self.calls.into(), failed: self.failed.into(), seconds }
    }
}
