//! How the API reads and writes times, durations and limits.

use std::time::{Duration, SystemTime};

use ampfuse::LimitStep;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// A limit's value before and after a move, in milliseconds or in calls.
#[derive(Debug, Serialize, Deserialize)]
pub struct LimitMove {
    pub from: Value,
    pub to: Value,
}

impl LimitMove {
    pub fn of(step: LimitStep) -> Option<Self> {
        match step {
            LimitStep::Timeout { from, to } => Some(Self { from: json!(Millis(from)), to: json!(Millis(to)) }),
            LimitStep::Concurrency { from, to } => Some(Self { from: from.into(), to: to.into() }),
            _ => None,
        }
    }
}

/// A duration as a number of milliseconds: an integer where it is one, and otherwise to the microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Millis(pub Duration);

impl Serialize for Millis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_micros() {
            micros if micros % 1000 == 0 => serializer.serialize_u64((micros / 1000) as u64),
            micros => serializer.serialize_f64(micros as f64 / 1000.0),
        }
    }
}

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(|millis| Self(Duration::from_micros((millis * 1000.0).round() as u64)))
    }
}

/// Rounds to the millisecond, since some parsers of RFC 3339 reject more digits.
pub fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).and_then(|time| time.round(jiff::Unit::Millisecond)).unwrap_or(Timestamp::MAX)
}

/// Rates are estimates, so more digits would only be noise.
pub fn to_tenths(rate: f64) -> f64 {
    (rate * 10.0).round() / 10.0
}

/// Reads how long a force, a drill or a drill's delay lasts.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let length = ampfuse_config::duration::parse(text)?;
    if length.is_zero() { Err("it must be longer than 0s".into()) } else { Ok(length) }
}
