//! What the sidecar tells the world: logs, the access log and metrics.

mod access_log;

pub use access_log::{AccessLog, Attempt};

/// Every metric, in Prometheus's text format.
pub fn prometheus(_sidecar: &crate::state::Sidecar) -> String {
    String::new()
}

/// The content type of what [`prometheus`] returns.
pub const PROMETHEUS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
