//! The timeout and the concurrency limit as they stand. The machine tells them of each call, and asks them the value.
//!
//! Each adaptive limit is a [`Controller`] that only says where it wants to be. A [`Dial`] holds the value, and alone
//! answers for the bounds and the speed. Every time constant is a number of beats, each the policy's `every` long.

mod change;
mod concurrency;
mod dial;
mod round;
mod scouts;
mod timeout;

pub use self::change::{LimitCause, LimitChange, LimitChanges, LimitStep};
use self::concurrency::Concurrency;
use self::dial::{Controller, Dial};
use self::timeout::Timeout;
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

/// One limit, in nanoseconds or calls.
#[derive(Debug)]
enum Setting<C> {
    Constant(Option<u64>),
    Adaptive(Box<(Dial, C)>),
}

impl<C: Controller> Setting<C> {
    fn new(now: Tick, limit: Limit<C::Unit>) -> Self {
        match limit {
            Limit::Adaptive(range) => Self::Adaptive(Box::new((Dial::new(now, C::bounds(range)), C::default()))),
            constant => Self::Constant(constant.ceiling().map(C::number)),
        }
    }

    /// A limit that stays adaptive keeps what it has learnt.
    fn reconfigure(&mut self, now: Tick, limit: Limit<C::Unit>) -> Option<LimitChange> {
        if let (Some((dial, _)), Limit::Adaptive(range)) = (self.adaptive(), limit) {
            return dial.rebound::<C>(C::bounds(range));
        }
        *self = Self::new(now, limit);
        None
    }

    fn advance(&mut self, now: Tick, in_flight: impl FnOnce() -> u64) -> Option<LimitChange> {
        let (dial, controller) = self.adaptive()?;
        let beats = dial.take_beats(now)?;
        let aim = controller.aim(now, dial, beats, in_flight)?;
        dial.turn::<C>(aim, beats)
    }

    fn adaptive(&mut self) -> Option<&mut (Dial, C)> {
        if let Self::Adaptive(parts) = self { Some(parts) } else { None }
    }

    fn dial(&self) -> Option<&Dial> {
        if let Self::Adaptive(parts) = self { Some(&parts.0) } else { None }
    }

    fn value(&self) -> Option<u64> {
        match self {
            Self::Constant(value) => *value,
            Self::Adaptive(parts) => Some(parts.0.value()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Limits {
    timeout: Setting<Timeout>,
    concurrency: Setting<Concurrency>,
    changes: LimitChanges,
}

impl Limits {
    pub fn new(policy: &Policy) -> Self {
        Self {
            timeout: Setting::new(Tick(0), policy.timeout),
            concurrency: Setting::new(Tick(0), policy.concurrency),
            changes: LimitChanges::default(),
        }
    }

    pub fn reconfigure(&mut self, now: Tick, policy: &Policy) -> Vec<LimitChange> {
        let moves =
            [self.timeout.reconfigure(now, policy.timeout), self.concurrency.reconfigure(now, policy.concurrency)];
        self.count(moves)
    }

    /// Makes the moves that are due. However long it has been, each limit makes one.
    pub fn advance(&mut self, now: Tick, in_flight: impl FnOnce() -> u64) -> Vec<LimitChange> {
        match [self.timeout.advance(now, || 0), self.concurrency.advance(now, in_flight)] {
            [None, None] => Vec::new(),
            moves => self.count(moves),
        }
    }

    fn count(&mut self, moves: [Option<LimitChange>; 2]) -> Vec<LimitChange> {
        moves.into_iter().flatten().inspect(|change| self.changes.count(change)).collect()
    }

    pub fn is_adaptive(&self) -> bool {
        self.timeout.dial().is_some() || self.concurrency.dial().is_some()
    }

    pub fn timeout(&self) -> Span {
        self.timeout.value().map_or(Span::FOREVER, Span)
    }

    pub fn concurrency(&self) -> Option<u32> {
        self.concurrency.value().map(|calls| calls as u32)
    }

    pub fn changes(&self) -> LimitChanges {
        self.changes.clone()
    }

    pub fn last_timeout_change(&self) -> Option<LimitChange> {
        self.timeout.dial()?.last_change()
    }

    pub fn last_concurrency_change(&self) -> Option<LimitChange> {
        self.concurrency.dial()?.last_change()
    }

    /// `in_flight` includes this call.
    pub fn grant(&mut self, now: Tick, in_flight: u64, is_probe: bool) -> Grant {
        if let Some((_, concurrency)) = self.concurrency.adaptive() {
            concurrency.note_admission(now, in_flight);
        }
        match self.timeout.adaptive() {
            Some((dial, timeout)) => Grant { timeout: timeout.grant(now, dial, is_probe) },
            None => Grant::fixed(self.timeout()),
        }
    }

    /// A call met the concurrency limit, in observe mode too.
    pub fn note_refusal(&mut self, now: Tick) {
        if let Some((dial, concurrency)) = self.concurrency.adaptive() {
            concurrency.note_refusal(now, dial);
        }
    }

    /// Hears once of every call that was not a shadow or a success on the fast path.
    pub fn observe(&mut self, now: Tick, sample: &Sample) -> Ballot {
        if let Some((_, concurrency)) = self.concurrency.adaptive() {
            concurrency.observe(now, sample);
        }
        self.timeout.adaptive().map(|(dial, timeout)| timeout.observe(now, dial, sample)).unwrap_or_default()
    }

    /// Counts clear at every transition.
    pub fn forget_votes(&mut self) {
        if let Some((_, timeout)) = self.timeout.adaptive() {
            timeout.forget_votes();
        }
    }
}
