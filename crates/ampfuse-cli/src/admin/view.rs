//! The API's JSON. The commands read and write the same types.

use std::collections::HashMap;
use std::time::Duration;

use ampfuse::{LimitChange, Mode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::{Point, Samples};
use super::units::{LimitMove, Millis, timestamp};
use crate::config::Config;
use crate::state::Watched;

#[derive(Debug, Serialize, Deserialize)]
pub struct BreakerView {
    pub name: String,
    pub upstreams: Vec<String>,
    pub state: String,
    pub mode: String,
    pub forced: Option<Forced>,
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

#[derive(Debug, Serialize, Deserialize)]
pub struct Forced {
    pub state: String,
    pub reason: String,
    pub until: Option<Timestamp>,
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

impl Traffic {
    pub(super) fn new(point: Option<Point>, seconds: u32) -> Self {
        Self {
            seconds,
            success: point.map_or(0, |point| point.success.into()),
            failed: point.map_or(0, |point| point.failed.into()),
            refused: point.map_or(0, |point| point.refused.into()),
            mean_ms: point.and_then(|point| point.mean()).map(Millis),
            p99_within_ms: point.and_then(|point| point.p99_within()).map(Millis),
        }
    }
}

/// Knows which upstreams use which breaker, so that a list of breakers takes one pass over them.
pub(super) struct Viewer<'a> {
    upstreams: HashMap<&'a str, Vec<&'a str>>,
    samples: &'a Samples,
}

impl<'a> Viewer<'a> {
    pub fn new(config: &'a Config, samples: &'a Samples) -> Self {
        let mut upstreams = HashMap::<_, Vec<_>>::new();
        for (name, upstream) in &config.upstreams {
            upstreams.entry(upstream.breaker.as_str()).or_default().push(name.as_str());
        }
        Self { upstreams, samples }
    }

    pub fn view(&self, Watched { breaker, .. }: &Watched) -> BreakerView {
        let snapshot = breaker.snapshot();
        let ampfuse::Calls { success, failure, timeout, ignored, .. } = snapshot.calls;
        let (recent, seconds) = self.samples.recent(breaker.name());
        BreakerView {
            name: breaker.name().into(),
            upstreams: self.upstreams.get(breaker.name()).into_iter().flatten().map(|&name| name.into()).collect(),
            state: snapshot.state.to_string(),
            mode: if breaker.policy().mode() == Mode::Observe { "observe" } else { "enforce" }.into(),
            forced: snapshot.forced.map(|force| Forced {
                state: force.state.to_string(),
                reason: force.reason.to_string(),
                until: force.until.map(timestamp),
            }),
            calls: Calls { success, failure, timeout, ignored, refused: snapshot.refused.total() },
            recent: Traffic::new(recent, seconds),
            in_flight: snapshot.in_flight,
            timeout_ms: snapshot.timeout.map(Millis),
            concurrency_limit: snapshot.concurrency_limit,
            last_timeout_change: snapshot.last_timeout_change.map(Into::into),
            last_concurrency_change: snapshot.last_concurrency_change.map(Into::into),
            next_probe_in_ms: snapshot.next_probe_in.map(|wait| wait.as_millis() as u64),
            last_trip: snapshot.last_trip.map(|trip| LastTrip {
                rule: trip.rule.as_str().into(),
                at: timestamp(trip.at),
                message: trip.to_string(),
            }),
            fleet: snapshot.fleet.map(|fleet| Fleet {
                node: fleet.node.to_string(),
                opening: fleet.opening.map(|scope| scope.as_str().into()),
                opened_by: fleet.opened_by.as_deref().map(Into::into),
                forced_by: fleet.forced_by.as_deref().map(Into::into),
                active_nodes: fleet.active_nodes,
            }),
        }
    }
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

/// Reads the `for` of a force.
pub fn force_length(text: &str) -> Result<Duration, String> {
    let length = crate::config::duration::parse(text)?;
    if length.is_zero() { Err("a force must last longer than 0s".into()) } else { Ok(length) }
}
