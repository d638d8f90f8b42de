//! What a breaker shows of itself.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::{LimitChange, LimitChanges, Outcome, Reason, Tripped};

/// Whether a breaker lets calls through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// Calls pass.
    Closed,
    /// Calls are refused.
    Open,
    /// Only probes pass.
    HalfOpen,
}

impl State {
    /// The name in logs, metrics and the admin API, such as `half_open`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// An operator's override of a breaker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Force {
    /// [`State::Open`] or [`State::Closed`].
    pub state: State,
    /// The reason that was given.
    pub reason: Arc<str>,
    /// When it expires, if it does.
    pub until: Option<SystemTime>,
    /// How long it was to last when this breaker took it on, if it expires.
    pub lasting: Option<Duration>,
}

/// A breaker's throttle, which refuses the calls that an overloaded upstream could not serve.
///
/// It displays as one sentence: what is admitted, and why.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Throttle {
    /// The calls admitted a second.
    pub rate: f64,
    /// The calls that arrive a second.
    pub demand: f64,
    /// When it began.
    pub since: SystemTime,
    /// Whether it is still finding out if sending fewer calls helps.
    pub is_test: bool,
    pub(crate) sentence: Arc<str>,
}

impl fmt::Display for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)
    }
}

/// A breaker at one moment, from [`Breaker::snapshot`](crate::Breaker::snapshot).
///
/// ```
/// use ampfuse::{Breaker, Policy, State};
///
/// let breaker = Breaker::new("search", Policy::default());
/// let _ = breaker.call(|| Err::<(), _>("down"));
///
/// let seen = breaker.snapshot();
/// assert_eq!((seen.state, seen.calls.failure, seen.refused.total()), (State::Closed, 1, 0));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The breaker's name.
    pub name: Arc<str>,
    /// Its state, or the forced one while a force lasts.
    pub state: State,
    /// The force in effect.
    pub forced: Option<Force>,
    /// The throttle, while it refuses calls. The state is then closed.
    pub throttle: Option<Throttle>,
    /// Calls that have ended, over its lifetime.
    pub calls: Calls,
    /// Calls that it refused, over its lifetime.
    pub refused: Refusals,
    /// How often it entered each state. Forces are not counted.
    pub transitions: Transitions,
    /// Permits that have not been dropped.
    pub in_flight: u64,
    /// The timeout as it stands.
    pub timeout: Option<Duration>,
    /// The concurrency limit as it stands.
    pub concurrency_limit: Option<u32>,
    /// How often the adaptive limits have moved, over its lifetime.
    pub limit_changes: LimitChanges,
    /// The latest move of an adaptive timeout.
    pub last_timeout_change: Option<LimitChange>,
    /// The latest move of an adaptive concurrency limit.
    pub last_concurrency_change: Option<LimitChange>,
    /// The time left until the next probe, while it waits for one.
    pub next_probe_in: Option<Duration>,
    /// Why it last went from closed to open.
    pub last_trip: Option<Tripped>,
    /// What it knows of its fleet, if it is shared with one.
    pub fleet: Option<FleetView>,
}

/// What a shared breaker knows of its fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FleetView {
    /// This node's name.
    pub node: Arc<str>,
    /// Whose opening holds the breaker open or half-open, beneath any force. `None` if there is none.
    pub opening: Option<Scope>,
    /// The node that caused that opening.
    pub opened_by: Option<Arc<str>>,
    /// The node on which the force in effect was set.
    pub forced_by: Option<Arc<str>>,
    /// The nodes that had calls for this breaker in the last 10 s, as last heard. Observing nodes are not counted.
    pub active_nodes: u32,
}

/// Whom an opening applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// This node alone.
    Node,
    /// Every node.
    Fleet,
}

impl Scope {
    /// The name in the admin API: `node` or `fleet`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Fleet => "fleet",
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Counts of calls, by [`Outcome`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Calls {
    /// Calls that succeeded.
    pub success: u64,
    /// Calls that failed, other than by timing out.
    pub failure: u64,
    /// Calls that timed out.
    pub timeout: u64,
    /// Calls that said nothing about the upstream.
    pub ignored: u64,
}

/// Counts of refusals, by [`Reason`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusals {
    /// Refused while open or half-open.
    pub open: u64,
    /// Refused at the concurrency limit.
    pub limit: u64,
    /// Held back by the ramp.
    pub ramp: u64,
    /// Held back by the throttle.
    pub throttle: u64,
    /// Held back because their quota was used up.
    pub cooldown: u64,
}

/// Counts of transitions, by the [`State`] entered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transitions {
    /// Closings.
    pub closed: u64,
    /// Trips and reopenings.
    pub open: u64,
    /// Waits that ended.
    pub half_open: u64,
}

impl Calls {
    pub(crate) fn count(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Success => &mut self.success,
            Outcome::Failure => &mut self.failure,
            Outcome::Timeout => &mut self.timeout,
            Outcome::Ignored => &mut self.ignored,
        } += 1;
    }
}

impl Refusals {
    /// Refusals for any reason.
    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).sum()
    }

    /// Every reason, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (Reason, u64)> + use<> {
        let mut counts = *self;
        Reason::ALL.iter().map(move |&reason| (reason, *counts.of(reason)))
    }

    pub(crate) fn count(&mut self, reason: Reason) {
        *self.of(reason) += 1;
    }

    fn of(&mut self, reason: Reason) -> &mut u64 {
        match reason {
            Reason::Open => &mut self.open,
            Reason::Limit => &mut self.limit,
            Reason::Ramp => &mut self.ramp,
            Reason::Throttle => &mut self.throttle,
            Reason::Cooldown => &mut self.cooldown,
        }
    }
}

impl Transitions {
    pub(crate) fn count(&mut self, to: State) {
        *match to {
            State::Closed => &mut self.closed,
            State::Open => &mut self.open,
            State::HalfOpen => &mut self.half_open,
        } += 1;
    }
}
