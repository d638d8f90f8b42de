//! The metrics, for Prometheus and for an OTLP collector.

mod metrics;
pub mod otlp;
pub mod prometheus;
