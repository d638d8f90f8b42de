//! The API's JSON. The commands read and write the same types.

use std::collections::HashMap;
use std::time::Duration;

use ampfuse::{LimitChange, Mode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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
    pub in_flight: u64,
    pub timeout_ms: Option<Millis>,
    pub concurrency_limit: Option<u32>,
    pub last_timeout_change: Option<LimitChangeView>,
    pub last_concurrency_change: Option<LimitChangeView>,
    pub next_probe_in_ms: Option<u64>,
    pub last_trip: Option<LastTrip>,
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

/// Knows which upstreams use which breaker, so that a list of breakers takes one pass over them.
pub struct Viewer<'a> {
    upstreams: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Viewer<'a> {
    pub fn new(config: &'a Config) -> Self {
        let mut upstreams = HashMap::<_, Vec<_>>::new();
        for (name, upstream) in &config.upstreams {
            upstreams.entry(upstream.breaker.as_str()).or_default().push(name.as_str());
        }
        Self { upstreams }
    }

    pub fn view(&self, Watched { breaker, .. }: &Watched) -> BreakerView {
        let snapshot = breaker.snapshot();
        let ampfuse::Calls { success, failure, timeout, ignored, .. } = snapshot.calls;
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
        }
    }
}

impl From<LimitChange> for LimitChangeView {
    fn from(change: LimitChange) -> Self {
        Self { step: LimitMove::of(change.step), cause: change.cause.as_str().into(), message: change.to_string() }
    }
}

/// The body of a force.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForceOrder {
    pub state: ForcedState,
    /// `None` means until it is released.
    #[serde(rename = "for")]
    pub lasting: Option<String>,
    #[serde(default)]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ForcedState {
    /// Refuse every call
    Open,
    /// Admit every call, whatever fails
    Closed,
}

impl ForceOrder {
    pub fn lasting(&self) -> Result<Option<Duration>, String> {
        let Some(text) = &self.lasting else { return Ok(None) };
        let lasting =
            text.parse::<jiff::SignedDuration>().and_then(Duration::try_from).map_err(|error| error.to_string())?;
        if lasting.is_zero() { Err("a force must last longer than 0s".into()) } else { Ok(Some(lasting)) }
    }
}
