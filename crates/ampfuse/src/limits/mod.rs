//! The timeout and the concurrency limit as they stand. The machine tells them of each call, and asks them the value.

mod change;

use std::time::Duration;

pub use self::change::{LimitCause, LimitChange, LimitChanges, LimitStep};
use crate::clock::{Span, Tick};
use crate::{Limit, Outcome, Policy};

/// The time that one call is given.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    pub timeout: Span,
}

impl Grant {
    /// For a call that an adaptive limit did not admit.
    #[inline]
    pub fn fixed(timeout: Span) -> Self {
        Self { timeout }
    }
}

/// A call that has ended.
#[expect(dead_code)]
pub(crate) struct Sample {
    pub grant: Grant,
    pub started: Tick,
    pub outcome: Outcome,
    /// Beyond the grant where the call could not be cut.
    pub latency: Span,
    /// Whether the trip rules will hear the ballot.
    pub may_vote: bool,
}

/// What the trip rules are to make of a call.
#[derive(Default)]
pub(crate) struct Ballot {
    /// The call's own vote is held back.
    pub is_held: bool,
    /// Timeouts held back earlier, which now count.
    pub released: u32,
}

#[derive(Debug)]
pub(crate) struct Limits {
    timeout: Limit<Duration>,
    concurrency: Limit<u32>,
}

impl Limits {
    pub fn new(policy: &Policy) -> Self {
        Self { timeout: policy.timeout, concurrency: policy.concurrency }
    }

    pub fn reconfigure(&mut self, _now: Tick, policy: &Policy) -> Vec<LimitChange> {
        *self = Self::new(policy);
        Vec::new()
    }

    pub fn advance(&mut self, _now: Tick, _in_flight: impl FnOnce() -> u64) -> Vec<LimitChange> {
        Vec::new()
    }

    pub fn is_adaptive(&self) -> bool {
        matches!(self.timeout, Limit::Adaptive(_)) || matches!(self.concurrency, Limit::Adaptive(_))
    }

    pub fn timeout(&self) -> Span {
        self.timeout.ceiling().map_or(Span::FOREVER, Span::from)
    }

    pub fn concurrency(&self) -> Option<u32> {
        self.concurrency.ceiling()
    }

    pub fn changes(&self) -> LimitChanges {
        LimitChanges::default()
    }

    pub fn last_timeout_change(&self) -> Option<LimitChange> {
        None
    }

    pub fn last_concurrency_change(&self) -> Option<LimitChange> {
        None
    }

    /// `in_flight` includes this call.
    pub fn grant(&mut self, _now: Tick, _in_flight: u64, _is_probe: bool) -> Grant {
        Grant::fixed(self.timeout())
    }

    /// A call met the concurrency limit, in observe mode too.
    pub fn note_refusal(&mut self, _now: Tick) {}

    /// Hears once of every call that was not a shadow or a success on the fast path.
    pub fn observe(&mut self, _now: Tick, _sample: &Sample) -> Ballot {
        Ballot::default()
    }

    /// Counts clear at every transition.
    pub fn forget_votes(&mut self) {}
}
