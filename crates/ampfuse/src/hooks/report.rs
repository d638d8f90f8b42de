//! What a breaker tells its fleet. Every time is a length, since no two nodes share a clock.

use std::sync::Arc;
use std::time::Duration;

use crate::{Policy, Rule, State};

/// A breaker as its fleet should know it. Orders, verdicts and releases are repeated until a report is answered.
#[derive(Clone, Debug)]
pub struct Report {
    /// The breaker's own policy.
    pub policy: Policy,
    /// The fleet's generation as last heard, to which counts, proposals and claims belong.
    pub generation: Option<u64>,
    /// Whether it is closed and not forced.
    pub is_at_rest: bool,
    /// Changes with every call, admitted or not.
    pub calls: u64,
    /// The permits that have not been dropped.
    pub in_flight: u64,
    /// Changes with every call that a trip rule held against the upstream.
    pub bad_calls: u64,
    /// Whether it had a call in the last 10 s.
    pub is_active: bool,
    /// What its windows hold.
    pub counts: Counts,
    /// Whether its probe failed after another node's had succeeded.
    pub is_isolated: bool,
    /// Whether it is refusing calls, and would soon probe if it held the lease.
    pub wants_lease: bool,
    /// How long ago a probe last failed.
    pub failed_ago: Option<Duration>,
    /// A transition that it asks for.
    pub proposal: Option<Proposal>,
    /// The lease that it holds.
    pub claim: Option<Claim>,
    /// A force or release that was made here.
    pub order: Option<Order>,
    /// How long ago it was reset here.
    pub reset_ago: Option<Duration>,
}

/// For each windowed rule: the calls in its window, and the bad ones among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// For `trip.failures`, which looks at nothing but failures.
    pub failures: (u64, u64),
    /// For `trip.rate`.
    pub rate: (u64, u64),
    /// For `trip.slow`.
    pub slow: (u64, u64),
}

/// A transition that a node asks for.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// Which transition.
    pub kind: ProposalKind,
    /// The time left until the first probe.
    pub wait: Duration,
    /// The whole wait before jitter, from which the next one grows.
    pub level: Duration,
    /// Whether probes are granted per wait.
    pub is_paced: bool,
    /// Why it should open.
    pub evidence: Evidence,
}

/// The kinds of [`Proposal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProposalKind {
    /// This node has tripped. Whether that opens the fleet depends on `decide`.
    Vote,
    /// A rule holds on the summed counts, or another writer opened the plain key.
    Open,
    /// Probes failed under the lease.
    Reopen,
    /// Probes succeeded.
    Close,
}

/// The evidence for an opening.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The rule that held, if it was one.
    pub rule: Option<Rule>,
    /// The calls that the rule held against the upstream.
    pub bad_calls: u64,
    /// All the calls that the rule looked at.
    pub calls: u64,
    /// The same in words.
    pub sentence: Arc<str>,
}

/// What has come of a lease so far.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// Which lease.
    pub id: u64,
    /// The fleet's tally, with this node's probes added.
    pub tally: Tally,
    /// Whether the latest probe that was tallied under this lease succeeded.
    pub last_succeeded: Option<bool>,
    /// Whether any probe was sent under it.
    pub was_used: bool,
    /// Whether it is given up.
    pub is_released: bool,
}

/// The progress of a half-open breaker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Probes that succeeded, or in the paced form the streak.
    pub successes: u32,
    /// Probes that failed.
    pub failures: u32,
    /// In the paced form, the probes granted since the latest wait began.
    pub granted: u32,
    /// In the paced form, the time left of that wait.
    pub resumes_in: Duration,
}

/// An operator's force or release.
#[derive(Clone, Debug)]
pub struct Order {
    /// How long ago it was given. A later order wins, even if it reached the fleet first.
    pub age: Duration,
    /// The force, or `None` for a release.
    pub force: Option<Override>,
}

/// A force, as it travels.
#[derive(Clone, Debug)]
pub struct Override {
    /// Open or closed.
    pub state: State,
    /// The reason that was given.
    pub reason: Arc<str>,
    /// The time left, if it expires.
    pub lasting: Option<Duration>,
}
