//! The admin API and the dashboard.

mod access;
mod backlog;
mod breakers;
mod charts;
pub mod connections;
mod dashboard;
mod drills;
mod error;
mod history;
mod request;
mod stream;
mod view;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use axum::extract::{FromRef, State};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;

use self::history::History;
use crate::api::{SidecarView, timestamp};
use crate::exporters::prometheus;
use crate::state::Sidecar;

#[derive(Clone)]
struct Admin {
    sidecar: Arc<Sidecar>,
    history: Arc<History>,
    drill_timers: Arc<drills::Timers>,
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
        .route("/api/sidecar", get(about))
        .route("/api/breakers", get(breakers::list))
        .route("/api/breakers/{name}", get(breakers::show))
        .route("/api/breakers/{name}/force", put(breakers::force).delete(breakers::release))
        .route("/api/breakers/{name}/reset", post(breakers::reset))
        .route("/api/breakers/{name}/drill", put(drills::start).delete(drills::stop))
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
    let router =
        router.with_state(Admin { sidecar: sidecar.clone(), history: history.clone(), drill_timers: Arc::default() });
    tokio::join!(serve_router(listener, router, &sidecar), history.run(&sidecar.breakers));
}

/// Serves only `/metrics` and `/healthz`, with no token, until dropped.
pub async fn serve_metrics(listener: TcpListener, sidecar: Arc<Sidecar>) {
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .fallback(error::no_route)
        .method_not_allowed_fallback(error::wrong_method);
    serve_router(listener, router.with_state(sidecar.clone()), &sidecar).await;
}

async fn serve_router(listener: TcpListener, router: Router, sidecar: &Sidecar) {
    let close = async {
        sidecar.draining.cancelled().await;
        // With `reuse_port` the listener closes as the drain begins, so that the new process's health checks never get
        // our 503.
        if !sidecar.config.load().reuse_port {
            std::future::pending().await
        }
    };
    connections::serve(listener, router.layer(map_response(backlog::bound)), close).await;
}

async fn about(State(sidecar): State<Arc<Sidecar>>) -> Json<SidecarView> {
    Json(SidecarView {
        version: env!("CARGO_PKG_VERSION"),
        now: timestamp(SystemTime::now()),
        started: timestamp(sidecar.started),
        draining: sidecar.draining.is_cancelled(),
        reload_rejected: sidecar.reload_rejected.load(Relaxed),
        fleet_connected: sidecar.breakers.is_fleet_connected(),
    })
}

async fn health(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    if sidecar.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, prometheus::CONTENT_TYPE)], prometheus::encode(&sidecar))
}
