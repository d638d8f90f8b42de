//! Reading the body of a request.

use std::time::Duration;

use axum::extract::{FromRequest, Request};
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::ApiError;
use crate::api::positive_duration;

const MAX_BODY: usize = 64 * 1024;

/// A JSON body, whatever its content type says, since `curl -d` calls it a form. None at all reads as `{}`.
pub struct Body<T>(pub T);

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
        // Parsed as a map first, because serde would also accept an array for a struct.
        serde_json::from_slice::<serde_json::Map<_, _>>(if json.is_empty() { b"{}" } else { json })
            .and_then(|fields| serde_json::from_value(fields.into()))
            .map(Self)
            .map_err(|error| ApiError::bad_request(format!("The body is not the JSON that this route takes: {error}.")))
    }
}

/// Reads the duration under `key`. It takes any JSON value, so that a bare number gets an error that shows the right
/// form.
pub fn duration_in(key: &str, value: Option<Value>) -> Result<Option<Duration>, ApiError> {
    let duration = value.map(|value| positive_duration(value.as_str().unwrap_or(&value.to_string()))).transpose();
    duration.map_err(|why| ApiError::bad_request(format!("The body's {key:?} is bad: {why}.")))
}
