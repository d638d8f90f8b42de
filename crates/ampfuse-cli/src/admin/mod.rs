//! The admin API and the dashboard.

mod access;
mod breakers;
mod charts;
pub mod connections;
mod dashboard;
mod error;
mod history;
mod stream;
pub mod units;
pub mod view;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::{FromRef, State};
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;

use self::history::History;
use crate::state::Sidecar;
use crate::telemetry;

#[derive(Clone)]
struct Admin {
    sidecar: Arc<Sidecar>,
    history: Arc<History>,
}

impl FromRef<Admin> for Arc<Sidecar> {
    fn from_ref(admin: &Admin) -> Self {
        admin.sidecar.clone()
    }
}

/// Serves the admin listener until dropped.
pub async fn serve(listener: TcpListener, sidecar: Arc<Sidecar>) {
    let guarded = Router::new()
        .route("/metrics", get(metrics))
        .route("/api/breakers", get(breakers::list))
        .route("/api/breakers/{name}", get(breakers::show))
        .route("/api/breakers/{name}/force", put(breakers::force).delete(breakers::release))
        .route("/api/breakers/{name}/reset", post(breakers::reset))
        .route("/api/events", get(stream::events))
        .route("/api/history", get(charts::history))
        .fallback(error::no_route)
        .method_not_allowed_fallback(error::wrong_method)
        .layer(from_fn_with_state(sidecar.clone(), access::require_token));
    let router = dashboard::routes()
        .route("/healthz", get(health))
        .method_not_allowed_fallback(error::wrong_method)
        .merge(guarded)
        .layer(from_fn_with_state(sidecar.clone(), access::require_local_without_token));
    let history = Arc::<History>::default();
    let router = router.with_state(Admin { sidecar: sidecar.clone(), history: history.clone() });
    tokio::join!(connections::serve(listener, router), history.record(&sidecar.breakers));
}

/// Serves only `/metrics` and `/healthz`, with no token, until dropped.
pub async fn serve_metrics(listener: TcpListener, sidecar: Arc<Sidecar>) {
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .fallback(error::no_route)
        .method_not_allowed_fallback(error::wrong_method);
    connections::serve(listener, router.with_state(sidecar)).await;
}

async fn health(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    if sidecar.draining.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, telemetry::PROMETHEUS_TYPE)], telemetry::prometheus(&sidecar))
}
