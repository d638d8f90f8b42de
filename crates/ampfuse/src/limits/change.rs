//! The moves of an adaptive limit, as events and snapshots report them.

use std::fmt;
use std::time::Duration;

use crate::clock::Span;

/// A move of an adaptive limit. It displays as one sentence: what moved, and what was seen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitChange {
    /// Which limit moved, and how.
    pub step: LimitStep,
    /// Why.
    pub cause: LimitCause,
    pub(super) evidence: Evidence,
}

/// A limit's value before and after a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LimitStep {
    /// The timeout moved.
    Timeout {
        /// The value before.
        from: Duration,
        /// The value now.
        to: Duration,
    },
    /// The concurrency limit moved.
    Concurrency {
        /// The value before.
        from: u32,
        /// The value now.
        to: u32,
    },
}

impl LimitStep {
    /// The limit's key in the policy: `timeout` or `concurrency`.
    pub fn limit(self) -> &'static str {
        match self {
            Self::Timeout { .. } => "timeout",
            Self::Concurrency { .. } => "concurrency",
        }
    }
}

/// Why an adaptive limit moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LimitCause {
    /// Calls got slower, which raises the timeout and lowers the concurrency limit.
    Slower,
    /// Calls got faster, which lowers the timeout.
    Faster,
    /// Calls were refused while latency stayed flat, which raises the concurrency limit.
    Demand,
    /// Calls timed out, which lowers the concurrency limit.
    Timeouts,
    /// The limit was not being used, so it drifted down.
    Unused,
    /// A new policy has other bounds.
    Policy,
}

impl LimitCause {
    /// The name in logs and metrics, such as `slower`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::Demand => "demand",
            Self::Timeouts => "timeouts",
            Self::Unused => "unused",
            Self::Policy => "policy",
        }
    }
}

impl fmt::Display for LimitChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = |is_up| if is_up { "rose" } else { "fell" };
        match self.step {
            LimitStep::Timeout { from, to } => write!(f, "The timeout {} from {from:?} to {to:?}", verb(to > from)),
            LimitStep::Concurrency { from, to } => {
                write!(f, "The concurrency limit {} from {from} to {to}", verb(to > from))
            }
        }?;
        write!(f, ", because {}.", self.evidence)
    }
}

/// What a controller saw. It becomes words only if someone reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    NeedLonger(Span),
    NeedLess(Span),
    Idle,
    Refusals { refusals: u64, latency: Span },
    Queueing { latency: Span, baseline: Span },
    Draining { latency: Span },
    NoFaster { latency: Span },
    Timeouts { timeouts: u64, calls: u64 },
    Peak(u64),
    NewBounds,
}

impl Evidence {
    pub fn cause(self) -> LimitCause {
        match self {
            Self::NeedLonger(_) | Self::Queueing { .. } | Self::Draining { .. } => LimitCause::Slower,
            Self::NeedLess(_) => LimitCause::Faster,
            Self::Refusals { .. } | Self::NoFaster { .. } => LimitCause::Demand,
            Self::Timeouts { .. } => LimitCause::Timeouts,
            Self::Idle | Self::Peak(_) => LimitCause::Unused,
            Self::NewBounds => LimitCause::Policy,
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |span| rounded(span).duration();
        match *self {
            Self::NeedLonger(usual) => write!(f, "nine calls in ten now need up to {:?}", shown(usual)),
            Self::NeedLess(usual) => write!(f, "nine calls in ten now end within {:?}", shown(usual)),
            Self::Idle => write!(f, "there has been no call for a long time"),
            Self::Refusals { refusals, latency } => {
                write!(f, "{refusals} calls met the limit while latency stayed flat at {:?}", shown(latency))
            }
            Self::Queueing { latency, baseline } => {
                write!(f, "calls took {:?} on average, against a baseline of {:?}", shown(latency), shown(baseline))
            }
            Self::Draining { latency } => write!(f, "fewer calls at once brought latency down to {:?}", shown(latency)),
            Self::NoFaster { latency } => {
                write!(f, "fewer calls at once were no faster, so {:?} is the new baseline", shown(latency))
            }
            Self::Timeouts { timeouts, calls } => write!(f, "{timeouts} of {calls} calls timed out"),
            Self::Peak(peak) => write!(f, "the calls in flight have lately peaked at about {peak}"),
            Self::NewBounds => write!(f, "the new policy has other bounds"),
        }
    }
}

/// To three digits, which is as many as a reader wants.
pub(super) fn rounded(span: Span) -> Span {
    let unit = 10_u64.pow(span.0.max(100).ilog10() - 2);
    Span(span.0.saturating_add(unit / 2) / unit * unit)
}

/// Counts of the adaptive limits' moves, by limit and cause.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitChanges(Vec<(&'static str, LimitCause, u64)>);

impl LimitChanges {
    /// Each [limit](LimitStep::limit) and cause that has been seen, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, LimitCause, u64)> {
        self.0.iter().copied()
    }

    pub(super) fn count(&mut self, change: &LimitChange) {
        let key = (change.step.limit(), change.cause);
        match self.0.iter_mut().find(|(limit, cause, _)| (*limit, *cause) == key) {
            Some((.., count)) => *count += 1,
            None => self.0.push((key.0, key.1, 1)),
        }
    }
}
