//! The timeout and the concurrency limit as they stand. The machine tells them of each call, and asks them the value.
//!
//! Each adaptive limit is a [`Controller`] that only says where it wants to be. A [`Bounded`] holds the value, and
//! enforces its bounds and its speed. Every time constant is a number of beats, each the policy's `every` long.

mod change;
mod concurrency;
mod round;
mod scouts;
mod timeout;
mod value;

pub use self::change::{LimitCause, LimitChange, LimitChanges, LimitStep};
use self::concurrency::Concurrency;
use self::timeout::Timeout;
use self::value::{Bounded, Controller};
use crate::clock::{Span, Tick};
use crate::{Limit, Outcome, Policy};

/// A call that has ended.
pub(crate) struct Sample {
    /// The time that the call was given.
    pub timeout: Span,
    pub started: Tick,
    pub outcome: Outcome,
    /// Beyond `timeout` where the call could not be cut.
    pub latency: Span,
    /// Whether the trip rules will count it.
    pub may_vote: bool,
}

/// Which votes an adaptive timeout holds back or releases when a call ends.
#[derive(Default)]
pub(crate) struct HeldVotes {
    /// The call's own vote is held back.
    pub is_held: bool,
    /// Timeouts held back earlier, which now count.
    pub released: u32,
}

/// One limit, in nanoseconds or calls.
#[derive(Debug)]
enum Setting<C> {
    Constant(Option<u64>),
    Adaptive(Box<(Bounded, C)>),
}

impl<C: Controller> Setting<C> {
    fn new(now: Tick, limit: Limit<C::Unit>) -> Self {
        match limit {
            Limit::Adaptive(range) => Self::Adaptive(Box::new((Bounded::new(now, C::bounds(range)), C::default()))),
            constant => Self::Constant(constant.ceiling().map(C::number)),
        }
    }

    /// A limit that stays adaptive keeps what it has learnt.
    fn reconfigure(&mut self, now: Tick, setting: Limit<C::Unit>) -> Option<LimitChange> {
        if let (Some((limit, _)), Limit::Adaptive(range)) = (self.adaptive(), setting) {
            return limit.set_bounds::<C>(C::bounds(range));
        }
        *self = Self::new(now, setting);
        None
    }

    fn advance(&mut self, now: Tick, in_flight: u64) -> Option<LimitChange> {
        let (limit, controller) = self.adaptive()?;
        let beats = limit.take_beats(now)?;
        let target = controller.target(now, limit, beats, in_flight)?;
        limit.move_towards::<C>(target, beats)
    }

    fn adaptive(&mut self) -> Option<&mut (Bounded, C)> {
        if let Self::Adaptive(parts) = self { Some(parts) } else { None }
    }

    fn bounded(&self) -> Option<&Bounded> {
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
    pub fn advance(&mut self, now: Tick, in_flight: u64) -> Vec<LimitChange> {
        match [self.timeout.advance(now, 0), self.concurrency.advance(now, in_flight)] {
            [None, None] => Vec::new(),
            moves => self.count(moves),
        }
    }

    fn count(&mut self, moves: [Option<LimitChange>; 2]) -> Vec<LimitChange> {
        moves.into_iter().flatten().inspect(|change| self.changes.count(change)).collect()
    }

    /// If calls may pass without the limits seeing them: how quick such a success must be, and until when.
    pub fn fast_path(&self) -> Option<(Span, Tick)> {
        match (&self.timeout, &self.concurrency) {
            (_, Setting::Adaptive(_)) => None,
            (Setting::Adaptive(parts), _) => Some((parts.1.negligible(&parts.0)?, parts.0.next_beat())),
            _ => Some((Span::FOREVER, Tick::NEVER)),
        }
    }

    pub fn note_quick_successes(&mut self, now: Tick, calls: u64) {
        if let Some((limit, timeout)) = self.timeout.adaptive() {
            timeout.note_quick_successes(now, limit, calls);
        }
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
        self.timeout.bounded()?.last_change()
    }

    pub fn last_concurrency_change(&self) -> Option<LimitChange> {
        self.concurrency.bounded()?.last_change()
    }

    /// Returns the timeout for a call that is being admitted. `in_flight` includes that call.
    pub fn grant(&mut self, now: Tick, in_flight: u64, is_probe: bool) -> Span {
        if let Some((_, concurrency)) = self.concurrency.adaptive() {
            concurrency.note_admission(now, in_flight);
        }
        match self.timeout.adaptive() {
            Some((limit, timeout)) => timeout.grant(now, limit, is_probe),
            None => self.timeout(),
        }
    }

    /// A call met the concurrency limit, in observe mode too.
    pub fn note_refusal(&mut self, now: Tick) {
        if let Some((limit, concurrency)) = self.concurrency.adaptive() {
            concurrency.note_refusal(now, limit);
        }
    }

    /// Hears once of every call that was not a shadow or a success on the fast path.
    pub fn observe(&mut self, now: Tick, sample: &Sample) -> HeldVotes {
        if let Some((_, concurrency)) = self.concurrency.adaptive() {
            concurrency.observe(now, sample);
        }
        self.timeout.adaptive().map(|(limit, timeout)| timeout.observe(now, limit, sample)).unwrap_or_default()
    }

    /// Counts clear at every transition.
    pub fn forget_votes(&mut self) {
        if let Some((_, timeout)) = self.timeout.adaptive() {
            timeout.forget_votes();
        }
    }
}
