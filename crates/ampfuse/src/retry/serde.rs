//! The serde form of a retry schedule, which is that of the sidecar's file.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Retry, Schedule};
use crate::policy::forms::Time;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with intervals, or with retries and backoff")]
struct RetryForm {
    #[serde(skip_serializing_if = "Option::is_none")]
    intervals: Option<Vec<Time>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<BackoffForm>,
    budget: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with min and max")]
struct BackoffForm {
    min: Option<Time>,
    max: Option<Time>,
}

impl Serialize for Retry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut form = RetryForm { budget: Some(self.budget), ..RetryForm::default() };
        match self.schedule {
            Schedule::Intervals(ref waits) => form.intervals = Some(waits.iter().copied().map(Time).collect()),
            Schedule::Backoff { retries, min, max } => {
                form.retries = Some(retries);
                form.backoff = Some(BackoffForm { min: Some(Time(min)), max: Some(Time(max)) });
            }
        }
        form.serialize(serializer)
    }
}

/// Reads `{intervals: [500ms, 1s]}`, or `{retries: 2, backoff: {min: 100ms, max: 2s}}`, whose values are the
/// defaults. Either takes `budget`. [`Retry::build`] checks the values.
impl<'de> Deserialize<'de> for Retry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let form = RetryForm::deserialize(deserializer)?;
        let retry = match (form.intervals, form.retries, form.backoff) {
            (Some(waits), None, None) => Self::intervals(waits.into_iter().map(Duration::from)),
            (Some(_), ..) => return Err(D::Error::custom("intervals cannot be combined with retries or backoff")),
            (None, retries, backoff) => {
                let BackoffForm { min, max } = backoff.unwrap_or_default();
                let min = min.map_or(Duration::from_millis(100), Duration::from);
                Self::backoff(retries.unwrap_or(2), min, max.map_or(Duration::from_secs(2), Duration::from))
            }
        };
        Ok(Self { budget: form.budget.unwrap_or(retry.budget), ..retry })
    }
}
