//! The value of an adaptive limit, which keeps its bounds and its pace whatever it is asked.

use super::change::Evidence;
use super::{LimitChange, LimitStep};
use crate::Adaptive;
use crate::clock::{Span, Tick};

/// Decides where an adaptive limit should be.
pub(super) trait Controller: Default {
    /// What the policy states the limit in.
    type Unit: Copy;

    fn number(value: Self::Unit) -> u64;

    fn step_or_default(range: &Adaptive<Self::Unit>) -> Self::Unit;

    fn describe(from: u64, to: u64) -> LimitStep;

    /// Asked at most once a beat. `beats` have passed since it was last asked.
    fn target(&mut self, now: Tick, limit: &Bounded, beats: u64, in_flight: u64) -> Option<Target>;

    fn bounds(range: Adaptive<Self::Unit>) -> Bounds {
        let [min, max, step] = [range.min, range.max, Self::step_or_default(&range)].map(Self::number);
        Bounds { min, max, step, every: range.every.into() }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub value: u64,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub min: u64,
    pub max: u64,
    step: u64,
    every: Span,
}

#[derive(Debug)]
pub(super) struct Bounded {
    pub bounds: Bounds,
    value: u64,
    last_beat: Tick,
    last_change: Option<LimitChange>,
}

impl Bounded {
    pub fn new(now: Tick, bounds: Bounds) -> Self {
        Self { bounds, value: bounds.min, last_beat: now, last_change: None }
    }

    pub fn value(&self) -> u64 {
        self.value
    }

    pub fn last_change(&self) -> Option<LimitChange> {
        self.last_change.clone()
    }

    /// How long `count` beats take.
    pub fn beats(&self, count: u64) -> Span {
        Span(self.bounds.every.0.saturating_mul(count))
    }

    /// How far the value may move in `beats`.
    pub fn reach(&self, beats: u64) -> u64 {
        self.bounds.step.saturating_mul(beats)
    }

    pub fn clamp(&self, value: u64) -> u64 {
        value.clamp(self.bounds.min, self.bounds.max)
    }

    pub fn next_beat(&self) -> Tick {
        self.last_beat + self.bounds.every
    }

    /// The beats that have passed since this was last called, if any.
    pub fn take_beats(&mut self, now: Tick) -> Option<u64> {
        let elapsed = now - self.last_beat;
        (elapsed >= self.bounds.every).then(|| {
            let beats = elapsed.0 / self.bounds.every.0;
            self.last_beat = self.last_beat + self.beats(beats);
            beats
        })
    }

    /// Moves towards `target`, by at most a step for each of `beats`.
    pub fn move_towards<C: Controller>(&mut self, target: Target, beats: u64) -> Option<LimitChange> {
        let reach = self.reach(beats);
        let value = target.value.clamp(self.value.saturating_sub(reach), self.value.saturating_add(reach));
        self.set::<C>(value, target.evidence)
    }

    /// New bounds hold at once, however far the value must jump.
    pub fn set_bounds<C: Controller>(&mut self, bounds: Bounds) -> Option<LimitChange> {
        self.bounds = bounds;
        self.set::<C>(self.value, Evidence::NewBounds)
    }

    fn set<C: Controller>(&mut self, value: u64, evidence: Evidence) -> Option<LimitChange> {
        let (from, to) = (self.value, self.clamp(value));
        self.value = to;
        let change = || LimitChange { step: C::describe(from, to), cause: evidence.cause(), evidence };
        (from != to).then(|| self.last_change.insert(change()).clone())
    }
}
