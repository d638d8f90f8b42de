//! The admin API and the dashboard.

use std::sync::Arc;

use tokio::net::TcpListener;

use crate::state::Sidecar;

/// Serves the admin listener until dropped.
pub async fn serve(_listener: TcpListener, _sidecar: Arc<Sidecar>) {}

/// Serves only `/metrics` and `/healthz`, with no token, until dropped.
pub async fn serve_metrics(_listener: TcpListener, _sidecar: Arc<Sidecar>) {}
