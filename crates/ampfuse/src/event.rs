//! What a breaker tells its listeners, and the sentences that explain it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::policy::go_duration;
use crate::{Force, LimitChange, Rule, State, Throttle};

/// Something that happened to a breaker. It displays as one line for a log.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// The breaker's name.
    pub breaker: Arc<str>,
    /// Counts this breaker's events from 1. Listeners on different threads may see them out of order.
    pub seq: u64,
    /// When it happened. The end of a wait is noticed only when the breaker is next used, but is dated exactly.
    pub at: SystemTime,
    /// What happened.
    pub kind: EventKind,
    /// Whether it is one of many alike, and so is logged at debug level.
    #[cfg_attr(not(feature = "tracing"), allow(dead_code))]
    pub(crate) is_routine: bool,
}

/// The kinds of [`Event`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum EventKind {
    /// The breaker changed its state.
    #[non_exhaustive]
    Transition {
        /// The state that it left.
        from: State,
        /// The state that it entered.
        to: State,
        /// Why.
        cause: Cause,
        /// The wait before the next probe, if it opened.
        next_probe_in: Option<Duration>,
    },
    /// A force began or ended.
    #[non_exhaustive]
    Force {
        /// The state shown before.
        from: State,
        /// The state shown now.
        to: State,
        /// The new force, or `None` if one ended.
        force: Option<Force>,
        /// The force that ended or was replaced.
        ended: Option<Force>,
        /// Whether `ended` ran out, as opposed to being released.
        expired: bool,
    },
    /// An adaptive limit moved.
    Limit(LimitChange),
    /// The throttle began a test, was seen to help, or ended.
    #[non_exhaustive]
    Throttle {
        /// The throttle, or `None` if it ended.
        throttle: Option<Throttle>,
        /// Its sentence, or why it ended.
        why: Arc<str>,
    },
}

/// Why a breaker changed its state.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cause {
    /// A trip rule held.
    Tripped(Tripped),
    /// The wait ended.
    WaitEnded,
    /// Enough probes succeeded.
    ProbesSucceeded,
    /// Enough probes failed.
    ProbesFailed,
    /// A probe was still out at its deadline.
    ProbeExpired,
    /// It was reset.
    Reset,
    /// It got a policy with no trip rule.
    TripTurnedOff,
    /// It followed its fleet, for the reason in this sentence. An opening of the fleet by a rule is a `Tripped`.
    Fleet(Arc<str>),
}

/// Why a breaker tripped. It displays as one sentence: what was observed, the threshold, and the commonest cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tripped {
    /// The rule that held.
    pub rule: Rule,
    /// When it did.
    pub at: SystemTime,
    /// The calls that the rule held against the upstream.
    pub bad_calls: u64,
    /// All the calls that the rule looked at.
    pub calls: u64,
    pub(crate) sentence: Arc<str>,
}

impl fmt::Display for Tripped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tripped(tripped) => &tripped.sentence,
            Self::WaitEnded => "The wait ended, so probes may pass.",
            Self::ProbesSucceeded => "Probing succeeded.",
            Self::ProbesFailed => "Probing failed.",
            Self::ProbeExpired => "A probe was still out at its deadline.",
            Self::Reset => "It was reset.",
            Self::TripTurnedOff => "Its new policy has no trip rule.",
            Self::Fleet(sentence) => sentence,
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Breaker {:?} ", self.breaker)?;
        match &self.kind {
            EventKind::Transition { from, to, cause, next_probe_in } => {
                write!(f, "went from {from} to {to}. {cause}")?;
                next_probe_in.map_or(Ok(()), |wait| write!(f, " The next probe is in {wait:.1?}."))
            }
            EventKind::Force { force: Some(Force { state, reason, lasting, .. }), .. } => match lasting {
                Some(lasting) => write!(f, "is forced {state} for {}: {reason:?}.", go_duration::format(*lasting)),
                None => write!(f, "is forced {state}: {reason:?}."),
            },
            EventKind::Force { expired: true, to, .. } => write!(f, "is {to}, now that its force has expired."),
            EventKind::Force { force: None, to, .. } => write!(f, "is no longer forced, and is {to}."),
            EventKind::Limit(change) => write!(f, "changed a limit. {change}"),
            EventKind::Throttle { throttle: Some(_), why } => write!(f, "is throttling. {why}"),
            EventKind::Throttle { throttle: None, why } => write!(f, "has stopped throttling. {why}"),
        }
    }
}

#[cfg(feature = "tracing")]
impl Event {
    pub(crate) fn trace(&self) {
        let (breaker, seq) = (&*self.breaker, self.seq);
        match &self.kind {
            _ if self.is_routine => tracing::debug!(target: "ampfuse", breaker, seq, "{self}"),
            EventKind::Transition { from, to: State::Open, cause, .. } => {
                let rule = if let Cause::Tripped(tripped) = cause { Some(tripped.rule.as_str()) } else { None };
                tracing::warn!(target: "ampfuse", breaker, seq, from = from.as_str(), to = "open", rule, "{self}");
            }
            EventKind::Transition { from, to, .. } | EventKind::Force { from, to, .. } => {
                tracing::info!(target: "ampfuse", breaker, seq, from = from.as_str(), to = to.as_str(), "{self}");
            }
            EventKind::Throttle { throttle: Some(Throttle { is_test: false, .. }), .. } => {
                tracing::warn!(target: "ampfuse", breaker, seq, "{self}");
            }
            EventKind::Throttle { .. } => tracing::info!(target: "ampfuse", breaker, seq, "{self}"),
            EventKind::Limit(_) => tracing::debug!(target: "ampfuse", breaker, seq, "{self}"),
        }
    }
}
