//! `/api/events`, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use serde::Deserialize;

use super::error::ApiError;
use crate::state::Sidecar;

#[derive(Deserialize)]
pub struct Start {
    /// Begin with the kept events whose `seq` is above this. By default, only new ones are sent.
    after: Option<u64>,
    /// With `false`, end after the kept events.
    follow: Option<bool>,
}

pub async fn events(
    State(sidecar): State<Arc<Sidecar>>,
    headers: HeaderMap,
    start: Result<Query<Start>, QueryRejection>,
) -> Result<impl IntoResponse, ApiError> {
    let Query(start) = start.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let mut reader = sidecar.events.subscribe(resumed.or(start.after));
    let token = sidecar.config.load().admin_token.clone();
    let batches = match start.follow {
        Some(false) => stream::iter(reader.take()).left_stream(),
        _ => stream::unfold(reader, |mut reader| async { Some((reader.next().await, reader)) }).right_stream(),
    };
    let batches = batches
        // The stream ends when the token changes. That takes a reload, which is an event, so this check runs at once.
        .take_while(move |_| std::future::ready(sidecar.config.load().admin_token == token));
    let frames = batches.flat_map(|batch| {
        let notice = (batch.dropped > 0).then(|| Event::default().comment(format!("dropped {}", batch.dropped)));
        let events =
            batch.records.into_iter().map(|event| Event::default().id(event.seq.to_string()).data(event.to_json()));
        stream::iter(notice.into_iter().chain(events))
    });
    // Without this, nginx holds the events back until they fill its buffer.
    let unbuffered = [("x-accel-buffering", "no")];
    Ok((unbuffered, Sse::new(frames.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new())))
}
