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

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ampfuse::tower::Classify;
use ampfuse::{Outcome, Permit, Verdict};
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep};

pub use crate::body::HttpBody;
use crate::{GrpcClassifier, HttpClassifier};

const DEADLINE_EXCEEDED: u16 = 4;

impl<R, B: Body, E> Classify<R, Response<B>, E> for HttpClassifier {
    type Note = ();
    type Response = Response<HttpBody<B>>;

    fn note(&self, _: &R) {}

    fn settle(&self, (): (), result: Result<Response<B>, E>, mut permit: Permit<'static>) -> Result<Self::Response, E> {
        permit.record(result.as_ref().map_or_else(|_| no_answer(), |response| self.judge(response.status())));
        Ok(result?.map(|body| HttpBody::new(body, permit)))
    }
}

fn no_answer() -> Verdict {
    Outcome::Failure.because("a transport error")
}

/// What [`GrpcClassifier`] remembers of a request.
#[derive(Clone, Copy, Debug)]
pub struct GrpcNote {
    started: Instant,
    /// The caller's own `grpc-timeout`.
    patience: Option<Duration>,
}

impl<R, B, E> Classify<Request<R>, Response<B>, E> for GrpcClassifier {
    type Note = GrpcNote;
    type Response = Response<GrpcBody<B>>;

    fn note(&self, request: &Request<R>) -> GrpcNote {
        GrpcNote { started: Instant::now(), patience: Self::timeout(request.headers()) }
    }

    fn settle(
        &self,
        note: GrpcNote,
        result: Result<Response<B>, E>,
        permit: Permit<'static>,
    ) -> Result<Self::Response, E> {
        let latency = note.started.elapsed();
        let mut call = GrpcCall { permit, classifier: self.clone(), note, latency, has_delivered: false };
        let response = result.inspect_err(|_| call.fail(no_answer()))?;
        let mut deadline = None;
        match Self::code(response.headers()) {
            Some(code) => call.conclude(code),
            // Some proxy has answered in the server's place.
            None if response.status() != StatusCode::OK => {
                call.vote(HttpClassifier::default().judge(response.status()))
            }
            None => deadline = call.deadline(),
        }
        Ok(response.map(|inner| GrpcBody { inner, deadline, call: Some(call) }))
    }
}

/// A gRPC call whose head is in.
#[derive(Debug)]
struct GrpcCall {
    permit: Permit<'static>,
    classifier: GrpcClassifier,
    note: GrpcNote,
    /// The time to the head. The rest depends on the stream's length and on its reader, so it is not held against the
    /// upstream.
    latency: Duration,
    has_delivered: bool,
}

impl GrpcCall {
    fn deadline(&self) -> Option<Sleep> {
        let left = self.permit.timeout()?.saturating_sub(self.latency);
        tokio::runtime::Handle::try_current().is_ok().then(|| tokio::time::sleep(left))
    }

    fn conclude(&mut self, code: u16) {
        let verdict = self.classifier.judge(code);
        if code == DEADLINE_EXCEEDED { self.fail(verdict) } else { self.vote(verdict) }
    }

    /// For an ending that the caller's own deadline may have caused.
    fn fail(&mut self, verdict: Verdict) {
        let waited = self.note.started.elapsed();
        // A server passes the deadline on with a margin, so its answer may come a little early.
        if self.note.patience.is_some_and(|patience| waited >= patience - patience / 10) {
            self.leave(waited);
        } else {
            self.vote(verdict);
        }
    }

    fn leave(&mut self, waited: Duration) {
        if self.has_delivered {
            self.vote(Outcome::Success.into());
        } else {
            self.permit.cancel(waited);
        }
    }

    fn vote(&mut self, verdict: Verdict) {
        self.permit.record(verdict.after(self.latency));
    }
}

impl Drop for GrpcCall {
    fn drop(&mut self) {
        // Only the first vote counts, so this changes nothing for a call that has had its status.
        self.leave(self.note.started.elapsed());
    }
}

pin_project! {
    /// A gRPC response body that votes at its trailers, and counts as a call in flight until then.
    #[derive(Debug)]
    pub struct GrpcBody<B> {
        #[pin]
        inner: B,
        #[pin]
        deadline: Option<Sleep>,
        call: Option<GrpcCall>,
    }
}

impl<B: Body> Body for GrpcBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let polled = this.inner.poll_frame(cx);
        let Some(call) = this.call else { return polled };
        let code = match &polled {
            Poll::Ready(Some(Ok(frame))) if frame.is_trailers() => frame.trailers_ref().and_then(GrpcClassifier::code),
            Poll::Ready(None | Some(Err(_))) => None,
            Poll::Ready(Some(Ok(_))) | Poll::Pending => {
                call.has_delivered |= polled.is_ready();
                if this.deadline.as_mut().as_pin_mut().is_some_and(|deadline| deadline.poll(cx).is_ready()) {
                    call.vote(Outcome::Success.into());
                    this.deadline.set(None);
                }
                return polled;
            }
        };
        match code {
            Some(code) => call.conclude(code),
            None => call.fail(Outcome::Failure.because("a stream that ended with no grpc-status")),
        }
        *this.call = None;
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
