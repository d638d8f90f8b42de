//! Reading breakers, and forcing, releasing and resetting them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Request, State};
use http::StatusCode;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Admin;
use super::error::ApiError;
use super::view::{BreakerView, ForcedState, Viewer, force_length};
use crate::state::{Events, Watched};

const MAX_BODY: usize = 64 * 1024;

pub async fn list(State(Admin { sidecar, history }): State<Admin>) -> Json<Vec<BreakerView>> {
    let (config, samples) = (sidecar.config.load(), history.samples());
    let viewer = Viewer::new(&config, &samples);
    Json(sidecar.breakers.all().iter().map(|watched| viewer.view(watched)).collect())
}

pub async fn show(target: Target) -> Json<BreakerView> {
    target.view()
}

pub async fn force(target: Target, Body(order): Body<ForceOrder>) -> Result<Json<BreakerView>, ApiError> {
    let lasting = order.lasting.map(|given| force_length(given.as_str().unwrap_or(&given.to_string()))).transpose();
    let lasting = lasting.map_err(|why| ApiError::bad_request(format!("The body's \"for\" is bad: {why}.")))?;
    let reason = order.reason.unwrap_or_default();
    match order.state {
        ForcedState::Open => target.watched.breaker.force_open(reason, lasting),
        ForcedState::Closed => target.watched.breaker.force_closed(reason, lasting),
    }
    Ok(target.view())
}

pub async fn release(target: Target, Body(note): Body<Note>) -> Json<BreakerView> {
    target.act("released", note, ampfuse::Breaker::release)
}

pub async fn reset(target: Target, Body(note): Body<Note>) -> Json<BreakerView> {
    target.act("reset", note, ampfuse::Breaker::reset)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForceOrder {
    state: ForcedState,
    /// `None` means until it is released. Any type is read, so that a bare number is told what a duration looks like.
    #[serde(rename = "for")]
    lasting: Option<serde_json::Value>,
    reason: Option<String>,
}

/// The optional body of a release or a reset.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    reason: Option<String>,
}

/// The breaker that the path names.
pub struct Target {
    admin: Admin,
    watched: Arc<Watched>,
}

impl Target {
    fn view(&self) -> Json<BreakerView> {
        Json(Viewer::new(&self.admin.sidecar.config.load(), &self.admin.history.samples()).view(&self.watched))
    }

    fn act(&self, done: &str, note: Note, action: fn(&ampfuse::Breaker)) -> Json<BreakerView> {
        let (breaker, reason) = (&self.watched.breaker, note.reason.filter(|reason| !reason.is_empty()));
        if let Some(reason) = &reason {
            tracing::info!(breaker = breaker.name(), "Breaker {:?} is being {done}: {reason:?}.", breaker.name());
        }
        Events::with_reason(reason, || action(breaker));
        self.view()
    }
}

impl FromRequestParts<Admin> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, ApiError> {
        let path = Path::<String>::from_request_parts(parts, admin).await;
        let Path(name) = path.map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
        let unknown = || ApiError::new(StatusCode::NOT_FOUND, format!("There is no breaker named {name:?}."));
        Ok(Self { watched: admin.sidecar.breakers.get(&name).ok_or_else(unknown)?, admin: admin.clone() })
    }
}

/// A JSON body, whatever its content type says, since `curl -d` calls it a form. None at all reads as `{}`.
pub struct Body<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let body = Limited::new(request.into_body(), MAX_BODY).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "The body is over 64 KiB.")
            } else {
                ApiError::bad_request(format!("The body cannot be read: {error}."))
            }
        })?;
        let body = body.to_bytes();
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
        // By way of a map, because serde would also take an array for a struct.
        serde_json::from_slice::<serde_json::Map<_, _>>(if json.is_empty() { b"{}" } else { json })
            .and_then(|fields| serde_json::from_value(fields.into()))
            .map(Self)
            .map_err(|error| ApiError::bad_request(format!("The body is not the JSON that this route takes: {error}.")))
    }
}
