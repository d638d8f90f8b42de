//! Starting and stopping drills. The proxy makes the calls fail.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ampfuse_proxy::{BreakerEntry, Drill, DrillFault};
use axum::Json;
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::Admin;
use super::breakers::{ReasonBody, Target};
use super::error::ApiError;
use super::request::{Body, duration_in};
use crate::api::{BreakerView, DrillView};
use crate::state::DrillChange;

/// The task that will end each running drill, by the name of its breaker.
#[derive(Debug, Default)]
pub struct Timers(Mutex<HashMap<String, AbortOnDropHandle<()>>>);

impl Timers {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, AbortOnDropHandle<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DrillBody {
    status: Option<u16>,
    reset: Option<bool>,
    hang: Option<bool>,
    delay: Option<Value>,
    percent: Option<f64>,
    #[serde(rename = "for")]
    lasting: Option<Value>,
    reason: Option<String>,
}

impl DrillBody {
    fn into_drill(self) -> Result<(Drill, Duration), ApiError> {
        let lasting = duration_in("for", self.lasting)?;
        let lasting = lasting.ok_or_else(|| ApiError::bad_request("A drill must have an end: give \"for\"."))?;
        let (delay, percent) = (duration_in("delay", self.delay)?, self.percent.unwrap_or(100.0));
        if percent <= 0.0 || percent > 100.0 {
            return Err(ApiError::bad_request("The body's \"percent\" must be above 0, and at most 100."));
        }
        let fault = match (self.status, self.reset == Some(true), self.hang == Some(true)) {
            (None, false, false) => delay.is_none().then_some(DrillFault::Status(StatusCode::SERVICE_UNAVAILABLE)),
            (Some(status), false, false) => {
                let status = StatusCode::from_u16(status).ok().filter(|_| (400..600).contains(&status));
                let bad = || ApiError::bad_request("The body's \"status\" must be from 400 to 599.");
                Some(DrillFault::Status(status.ok_or_else(bad)?))
            }
            (None, true, false) => Some(DrillFault::Reset),
            (None, false, true) => Some(DrillFault::Hang),
            _ => return Err(ApiError::bad_request("Give only one of \"status\", \"reset\" and \"hang\".")),
        };
        let (delay, until) = (delay.unwrap_or_default(), Instant::now() + lasting);
        Ok((Drill { fault, delay, percent, until, reason: self.reason.filter(|reason| !reason.is_empty()) }, lasting))
    }
}

pub async fn start(target: Target, Body(body): Body<DrillBody>) -> Result<Json<BreakerView>, ApiError> {
    let ((drill, lasting), Target { admin, entry }) = (body.into_drill()?, &target);
    let (name, view) = (entry.breaker.name(), DrillView::from(&drill));
    // Under the target `ampfuse`, the text log leaves out the fields, which only repeat the sentence.
    let why = quoted(view.reason.as_deref());
    tracing::info!(target: "ampfuse", breaker = name, "Breaker {name:?} is in a drill for {lasting:?}{why}. {}", view.message);
    admin.sidecar.events.drill(name, DrillChange::Started { drill: view, lasting });
    admin.sidecar.breakers.start_drill(entry, drill);

    let (owner, entry) = (admin.clone(), entry.clone());
    let timer = tokio::spawn(async move {
        tokio::time::sleep(lasting).await;
        end(&owner, &entry, DrillChange::Expired);
    });
    admin.drill_timers.lock().insert(name.into(), AbortOnDropHandle::new(timer));
    Ok(target.view())
}

/// Also ends the drills of its endpoints and parts.
pub async fn stop(target: Target, Body(body): Body<ReasonBody>) -> Json<BreakerView> {
    let (Target { admin, entry }, reason) = (&target, body.into_reason());
    for covered in admin.sidecar.breakers.all().iter().filter(|other| entry.covers(other)) {
        end(admin, covered, DrillChange::Stopped { reason: reason.clone() });
    }
    target.view()
}

fn end(admin: &Admin, entry: &BreakerEntry, how: DrillChange) {
    let name = entry.breaker.name();
    admin.drill_timers.lock().remove(name);
    if admin.sidecar.breakers.stop_drill(entry).is_some() {
        let why = quoted(if let DrillChange::Stopped { reason } = &how { reason.as_deref() } else { None });
        tracing::info!(target: "ampfuse", breaker = name, "The drill on breaker {name:?} is over{why}.");
        admin.sidecar.events.drill(name, how);
    }
}

fn quoted(reason: Option<&str>) -> String {
    reason.map(|reason| format!(": {reason:?}")).unwrap_or_default()
}
