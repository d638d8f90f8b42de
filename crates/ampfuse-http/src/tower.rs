//! The classifiers in `ampfuse::tower::BreakerLayer`, and the response bodies that they give.
//!
//! ```
//! use ampfuse::{Breaker, Policy, tower::BreakerLayer};
//! use ampfuse_http::HttpClassifier;
//! use http::{Request, Response};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let breaker = Breaker::new("search", Policy::default());
//! let search = ServiceBuilder::new()
//!     .layer(BreakerLayer::new(breaker.clone()).classifier(HttpClassifier::default()))
//!     .service_fn(async |_| Response::builder().status(503).body(String::new()));
//!
//! assert_eq!(search.oneshot(Request::new(())).await.unwrap().status(), 503);
//! assert_eq!(breaker.snapshot().calls.failure, 1);
//! # }
//! ```

use ampfuse::tower::Classify;
use ampfuse::{Outcome, Permit, Verdict};
use http::{Request, Response, StatusCode};
use http_body::Body;

pub use crate::body::HttpBody;
use crate::judge::RequestKind;
use crate::{GrpcClassifier, HttpClassifier};

/// The body of a gRPC response, whose trailers give the call its outcome.
pub type GrpcBody<B> = HttpBody<B>;

impl<R, B: Body, E> Classify<R, Response<B>, E> for HttpClassifier {
    type Note = ();
    type Response = Response<HttpBody<B>>;

    fn note(&self, _: &R) {}

    fn settle(&self, (): (), result: Result<Response<B>, E>, mut permit: Permit<'static>) -> Result<Self::Response, E> {
        let response = result.inspect_err(|_| _ = permit.record(no_answer()))?;
        // The request may be of any type, so it may be an upload that is still going on.
        Ok(HttpBody::wrap(response, permit, true, |head| self.judge_head(head, None)))
    }
}

fn no_answer() -> Verdict {
    Outcome::Failure.because("a transport error")
}

/// What [`GrpcClassifier`] remembers of a request.
#[derive(Clone, Copy, Debug)]
pub struct GrpcNote(RequestKind);

impl<R, B: Body, E> Classify<Request<R>, Response<B>, E> for GrpcClassifier {
    type Note = GrpcNote;
    type Response = Response<GrpcBody<B>>;

    fn note(&self, request: &Request<R>) -> GrpcNote {
        GrpcNote(RequestKind::grpc(request.headers()))
    }

    fn settle(
        &self,
        GrpcNote(request): GrpcNote,
        result: Result<Response<B>, E>,
        mut permit: Permit<'static>,
    ) -> Result<Self::Response, E> {
        let response = result.inspect_err(|_| {
            let waited = permit.elapsed();
            _ = if request.is_at_deadline(waited) { permit.cancel(waited) } else { permit.record(no_answer()) };
        })?;
        Ok(HttpBody::wrap(response, permit, true, |head| match head.status {
            StatusCode::OK => self.judge_head(request, head, Outcome::Success),
            // Some proxy has answered in the server's place.
            _ => HttpClassifier::default().head_only().judge_head(head, None),
        }))
    }
}
