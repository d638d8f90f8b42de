//! Reading breakers, and forcing, releasing and resetting them.

use std::sync::Arc;

use ampfuse_proxy::{BreakerEntry, Breakers};
use axum::Json;
use axum::extract::{FromRequestParts, Path, State};
use http::StatusCode;
use http::request::Parts;
use serde::Deserialize;

use super::Admin;
use super::error::ApiError;
use super::request::{Body, duration_in};
use super::view::Viewer;
use crate::api::{BreakerView, ForcedState};
use crate::state::Events;

pub async fn list(State(Admin { sidecar, history, .. }): State<Admin>) -> Json<Vec<BreakerView>> {
    let (config, samples) = (sidecar.config.load(), history.samples());
    let viewer = Viewer::new(&config, &samples, &sidecar.breakers);
    let mut views: Vec<_> = sidecar.breakers.all().iter().map(|entry| viewer.view(entry)).collect();
    views.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
    Json(views)
}

/// Upstreams go by name, and each is followed by its endpoints and parts, worst first.
fn sort_key(view: &BreakerView) -> impl Ord {
    (view.parent.as_ref().unwrap_or(&view.name), view.parent.is_some(), view.rank(), &view.name)
}

pub async fn show(target: Target) -> Json<BreakerView> {
    target.view()
}

pub async fn force(target: Target, Body(body): Body<ForceBody>) -> Result<Json<BreakerView>, ApiError> {
    let lasting = duration_in("for", body.lasting)?;
    let reason = body.reason.unwrap_or_default();
    match body.state {
        ForcedState::Open => target.entry.breaker.force_open(reason, lasting),
        ForcedState::Closed => target.entry.breaker.force_closed(reason, lasting),
    }
    Ok(target.view())
}

pub async fn release(target: Target, Body(body): Body<ReasonBody>) -> Json<BreakerView> {
    target.act("released", body, |entry| entry.breaker.release())
}

pub async fn reset(target: Target, Body(body): Body<ReasonBody>) -> Json<BreakerView> {
    target.act("reset", body, BreakerEntry::reset)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForceBody {
    state: ForcedState,
    /// `None` means until it is released.
    #[serde(rename = "for")]
    lasting: Option<serde_json::Value>,
    reason: Option<String>,
}

/// The optional body of a release, a reset or the end of a drill.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReasonBody {
    reason: Option<String>,
}

impl ReasonBody {
    pub fn into_reason(self) -> Option<String> {
        self.reason.filter(|reason| !reason.is_empty())
    }
}

/// The breaker that the path names.
pub struct Target {
    pub admin: Admin,
    pub entry: Arc<BreakerEntry>,
}

impl Target {
    pub fn view(&self) -> Json<BreakerView> {
        let Admin { sidecar, history, .. } = &self.admin;
        Json(Viewer::new(&sidecar.config.load(), &history.samples(), &sidecar.breakers).view(&self.entry))
    }

    fn act(&self, done: &str, body: ReasonBody, action: fn(&BreakerEntry)) -> Json<BreakerView> {
        let (breaker, reason) = (&self.entry.breaker, body.into_reason());
        if let Some(reason) = &reason {
            tracing::info!(breaker = breaker.name(), "Breaker {:?} is being {done}: {reason:?}.", breaker.name());
        }
        Events::with_reason(reason, || action(&self.entry));
        self.view()
    }
}

impl FromRequestParts<Admin> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, ApiError> {
        let path = Path::<String>::from_request_parts(parts, admin).await;
        let Path(name) = path.map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
        let breakers = &admin.sidecar.breakers;
        Ok(Self { entry: breakers.get(&name).ok_or_else(|| unknown(&name, breakers))?, admin: admin.clone() })
    }
}

/// A route has a breaker at each endpoint, and an `each_address` endpoint one at each address, so those are suggested.
fn unknown(name: &str, breakers: &Breakers) -> ApiError {
    const MAX_SUGGESTED: usize = 8;
    let is_meant = |entry: &&Arc<BreakerEntry>| match (entry.endpoint(), entry.part()) {
        (Some(_), Some(part)) => name == format!("{}[{part}]", entry.group()),
        (Some(_), None) => entry.breaker.name().strip_prefix(name).is_some_and(|rest| rest.starts_with('/')),
        (None, _) => false,
    };
    let all = breakers.all();
    let meant: Vec<_> = all.iter().filter(is_meant).take(MAX_SUGGESTED).map(|entry| entry.breaker.name()).collect();
    let hint = match &meant[..] {
        [] => "A part, or an unlisted host:port, has one only after its first call.".into(),
        names => format!("It has one at each endpoint or address, such as {}.", names.join(", ")),
    };
    ApiError::new(StatusCode::NOT_FOUND, format!("There is no breaker named {name:?}. {hint}"))
}
