//! What a fleet tells a breaker.

use std::sync::Arc;
use std::time::Duration;

use super::{Counts, Evidence, Override, Tally};
use crate::Policy;

/// The fleet's state for one breaker. The default is that of a breaker of which the fleet has no record.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Grows with each of the fleet's transitions. It falls only when Redis has lost data.
    pub generation: u64,
    /// Whether this breaker made the latest transition.
    pub is_ours: bool,
    /// Whether the latest transition was a reset.
    pub was_reset: bool,
    /// How many nodes had calls lately.
    pub active_nodes: u32,
    /// The opening, while the fleet is open or half-open.
    pub opening: Option<Opening>,
    /// The latest force or release.
    pub order: Option<Ordered>,
    /// The summed counts, for those rules under which more than half of the active nodes saw bad calls.
    pub sums: Option<Counts>,
    /// Whether another writer has set the plain key to `OPEN`.
    pub is_tripped_outside: bool,
}

/// An opening of the whole fleet.
#[derive(Clone, Debug)]
pub struct Opening {
    /// The name of the node that caused it.
    pub node: Arc<str>,
    /// That node's policy, which governs the waits and probes, if it could be read.
    pub policy: Option<Arc<Policy>>,
    /// Its evidence.
    pub evidence: Evidence,
    /// The time left until it is half-open.
    pub wait: Duration,
    /// The whole wait before jitter.
    pub level: Duration,
    /// What probes have shown.
    pub tally: Tally,
    /// The lease, if this breaker holds it. Only an answer can have one.
    pub lease: Option<Lease>,
}

/// The right to probe, for one term from the report that this answers.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    /// Stays the same through renewals.
    pub id: u64,
    /// Whether the latest probe was another node's, and succeeded.
    pub is_vouched: bool,
    /// Whether another node is asking for it.
    pub is_contested: bool,
    /// How long it may be kept without a call while it is contested.
    pub patience: Duration,
}

/// A force or release that the fleet has accepted.
#[derive(Clone, Debug)]
pub struct Ordered {
    /// Grows with each order.
    pub id: u64,
    /// The name of the node on which it was given.
    pub node: Arc<str>,
    /// Whether it was given on this breaker.
    pub is_ours: bool,
    /// The force, unless it was a release or has expired.
    pub force: Option<Override>,
}
