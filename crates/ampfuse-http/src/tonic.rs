//! The breaker's errors as tonic's statuses.

use std::sync::Arc;

use ampfuse::Error;
use tonic::Status;

/// Makes a refusal `UNAVAILABLE` and a timeout `DEADLINE_EXCEEDED`. Without it tonic calls both `UNKNOWN`.
///
/// [`Refusal::find`](ampfuse::Refusal::find) gets the refusal back from the status.
///
/// ```
/// use ampfuse::{Breaker, Policy, Refusal, tower::BreakerLayer};
/// use ampfuse_http::{GrpcClassifier, tonic::into_status};
/// use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let channel = tonic::transport::Endpoint::from_static("http://127.0.0.1:50051").connect_lazy();
/// # let breaker = Breaker::new("health", Policy::default());
/// let layer = BreakerLayer::new(breaker.clone()).classifier(GrpcClassifier::default());
/// let channel = tower::ServiceBuilder::new().map_err(into_status).layer(layer).service(channel);
/// let mut client = HealthClient::new(channel);
///
/// breaker.force_open("maintenance", None);
/// let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
/// assert_eq!(status.code(), tonic::Code::Unavailable);
/// assert!(Refusal::find(&status).is_some());
/// # }
/// ```
pub fn into_status<E: Into<Box<dyn std::error::Error + Send + Sync>>>(error: Error<E>) -> Status {
    match error {
        Error::Refused(refusal) => {
            let mut status = Status::unavailable(refusal.to_string());
            status.set_source(Arc::new(refusal));
            status
        }
        Error::TimedOut(_) => Status::deadline_exceeded(error.boxed().to_string()),
        Error::Failed(error) => Status::from_error(error.into()),
    }
}
