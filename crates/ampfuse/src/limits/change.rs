//! What is told of an adaptive limit's moves.

use std::fmt;
use std::time::Duration;

/// A move of an adaptive limit. It displays as one sentence: what moved, and what was seen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitChange {
    /// Which limit moved, and how.
    pub step: LimitStep,
    /// Why.
    pub cause: LimitCause,
    pub(super) evidence: String,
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
