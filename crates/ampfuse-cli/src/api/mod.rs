//! The admin API's JSON. The server writes these types, and the commands read them.

mod drill;
mod units;

use ampfuse::LimitChange;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::drill::DrillView;
pub use self::units::{LimitMove, Millis, positive_duration, timestamp, to_tenths};

#[derive(Debug, Serialize)]
pub struct SidecarView {
    pub version: &'static str,
    pub now: Timestamp,
    pub started: Timestamp,
    pub draining: bool,
    pub reload_rejected: bool,
    pub fleet_connected: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BreakerView {
    pub name: String,
    pub upstreams: Vec<String>,
    /// For an endpoint or a part, the breaker of the whole upstream.
    pub parent: Option<String>,
    pub endpoint: Option<String>,
    pub part: Option<String>,
    pub priority: Option<u32>,
    /// Why an endpoint gets only enough calls to notice its recovery.
    pub avoided: Option<String>,
    pub state: String,
    /// An older sidecar does not send it.
    #[serde(default)]
    pub condition: Condition,
    pub mode: String,
    pub forced: Option<Forced>,
    pub throttle: Option<ThrottleView>,
    pub drill: Option<DrillView>,
    pub calls: Calls,
    pub recent: Traffic,
    pub in_flight: u64,
    pub timeout_ms: Option<Millis>,
    pub concurrency_limit: Option<u32>,
    pub last_timeout_change: Option<LimitChangeView>,
    pub last_concurrency_change: Option<LimitChangeView>,
    pub next_probe_in_ms: Option<u64>,
    pub last_trip: Option<LastTrip>,
    pub fleet: Option<Fleet>,
}

impl BreakerView {
    /// The sort order, worst first. It is coarse, so that breakers do not trade places with every call.
    pub fn rank(&self) -> (Condition, bool) {
        match self.condition {
            // A forced breaker cannot trip, so its failures need an operator.
            Condition::Failing if self.forced.is_some() => (Condition::AtLimit, true),
            Condition::Healthy | Condition::Idle if self.forced.is_some() || self.drill.is_some() => {
                (Condition::Avoided, true)
            }
            condition => (condition, false),
        }
    }

    pub fn needs_attention(&self) -> bool {
        self.rank().0 < Condition::Healthy || self.state != "closed"
    }
}

/// What a breaker is doing to its calls, worst first. All but the first two are kinds of closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Open,
    HalfOpen,
    Throttled,
    AtLimit,
    CoolingDown,
    Ramping,
    Failing,
    Avoided,
    #[default]
    Healthy,
    Idle,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ThrottleView {
    /// The calls a second that it admits.
    pub rate: f64,
    /// The calls a second that arrive.
    pub demand: f64,
    pub since: Timestamp,
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Forced {
    pub state: String,
    pub reason: String,
    pub until: Option<Timestamp>,
    /// The force is on the upstream or the endpoint above it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Calls {
    pub success: u64,
    pub failure: u64,
    pub timeout: u64,
    pub ignored: u64,
    pub refused: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LimitChangeView {
    #[serde(flatten)]
    pub step: Option<LimitMove>,
    pub cause: String,
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LastTrip {
    pub rule: String,
    pub at: Timestamp,
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fleet {
    pub node: String,
    pub opening: Option<String>,
    pub opened_by: Option<String>,
    pub forced_by: Option<String>,
    pub active_nodes: u32,
    /// Whether this node's syncs succeed. An older sidecar does not send it.
    pub connected: Option<bool>,
}

/// The calls of a stretch of time.
#[derive(Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub seconds: u32,
    pub success: u64,
    /// Timeouts included.
    pub failed: u64,
    pub refused: u64,
    pub mean_ms: Option<Millis>,
    pub p99_within_ms: Option<Millis>,
}

impl From<LimitChange> for LimitChangeView {
    fn from(change: LimitChange) -> Self {
        Self { step: LimitMove::of(change.step), cause: change.cause.as_str().into(), message: change.to_string() }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ForcedState {
    /// Refuse every call
    Open,
    /// Admit every call, whatever fails
    Closed,
}
