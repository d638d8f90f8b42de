//! `/api/history`, from which the dashboard draws its charts.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::Json;
use axum::extract::{RawQuery, State};
use jiff::Timestamp;
use serde::Serialize;

use super::Admin;
use super::error::ApiError;
use super::history::{STEPS, Scale, traffic};
use crate::api::{Millis, Traffic, timestamp};

const MAX_BREAKERS: usize = 100;

#[derive(Serialize)]
pub struct Charts {
    now: Timestamp,
    uptime_seconds: u32,
    steps: u32,
    step_seconds: u32,
    breakers: BTreeMap<String, Vec<Step>>,
}

#[derive(Serialize)]
struct Step {
    /// 0 is the step that is being filled.
    steps_ago: u32,
    state: &'static str,
    #[serde(flatten)]
    traffic: Traffic,
    timeout_ms: Option<Millis>,
}

pub async fn history(State(admin): State<Admin>, RawQuery(query): RawQuery) -> Result<Json<Charts>, ApiError> {
    let (scale, names) = read_query(&query.unwrap_or_default()).map_err(ApiError::bad_request)?;
    let samples = admin.history.samples();
    let (step_seconds, latest) = (scale.step_seconds(), samples.latest_step(scale));
    let chart = |name: String| {
        let steps = samples.points(&name, scale).map(|point| Step {
            steps_ago: latest - point.step,
            state: point.state.as_str(),
            traffic: traffic(Some(point), step_seconds.min(samples.seconds() - point.step * step_seconds)),
            timeout_ms: point.timeout().map(Millis),
        });
        let steps = steps.collect();
        (name, steps)
    };
    let (now, breakers) = (timestamp(SystemTime::now()), names.into_iter().map(chart).collect());
    Ok(Json(Charts { now, uptime_seconds: samples.seconds(), steps: STEPS, step_seconds, breakers }))
}

fn read_query(query: &str) -> Result<(Scale, Vec<String>), String> {
    let (mut scale, mut names) = (Scale::FifteenMinutes, Vec::new());
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match (&*key, &*value) {
            ("last", "2m") => scale = Scale::TwoMinutes,
            ("last", "15m") => scale = Scale::FifteenMinutes,
            ("breaker", name) if names.len() < MAX_BREAKERS => names.push(name.to_owned()),
            _ => {
                return Err(format!(
                    "The query takes last=2m or last=15m, and breaker=NAME up to {MAX_BREAKERS} times."
                ));
            }
        }
    }
    Ok((scale, names))
}
