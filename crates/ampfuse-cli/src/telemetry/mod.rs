//! What the sidecar tells the world: logs, the access log and metrics.

mod access_log;
pub mod logs;
mod metrics;
pub mod otlp;
mod prometheus;
mod spool;

pub use self::access_log::{AccessLog, Attempt};
pub use self::prometheus::{PROMETHEUS_TYPE, prometheus};
