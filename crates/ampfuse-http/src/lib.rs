//! HTTP and gRPC for the ampfuse circuit breaker.

mod classify;
mod repeat;

pub use classify::{GrpcClassifier, HttpClassifier};
pub use repeat::{Repeatable, retry_after};
