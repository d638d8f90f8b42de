//! HTTP and gRPC for the [`ampfuse`] circuit breaker.
//!
//! With no features it only says what HTTP means to a breaker: which answers are failures ([`HttpClassifier`],
//! [`GrpcClassifier`]), and which requests may be sent again ([`Repeatable`]).
//!
//! | Feature | Adds |
//! |---|---|
//! | `client` (default) | `Client`, which has a breaker, retries and a fallback, and answers with an `Envelope`. |
//! | `blocking` | `blocking::Client`, the same without `async`. |
//! | `redis` | A client's breaker can be shared with other processes. |
//! | `tower` | Both classifiers work in `ampfuse::tower::BreakerLayer`. |
//! | `tonic-0_14` | `tonic::into_status`, which makes a refusal `UNAVAILABLE`. Implies `tower`. |
//! | `reqwest-0_13` | `reqwest::BreakerMiddleware`, with a breaker for each host. |
//! | `tracing` (default) | A `tracing` record for each of a breaker's events. |

mod blame;
#[cfg(feature = "blocking")]
pub mod blocking;
#[cfg(any(feature = "tower", feature = "reqwest-0_13"))]
mod body;
mod classify;
#[cfg(feature = "client")]
mod client;
mod credential;
mod headers;
#[cfg(feature = "judge")]
#[expect(missing_docs, reason = "it is exported only through `internal`")]
mod judge;
mod path_pattern;
mod repeat;
#[cfg(feature = "reqwest-0_13")]
pub mod reqwest;
#[cfg(any(feature = "client", feature = "reqwest-0_13"))]
mod reqwest_error;
#[cfg(feature = "tonic-0_14")]
pub mod tonic;
#[cfg(feature = "tower")]
pub mod tower;

pub use classify::{GrpcClassifier, HttpClassifier};
#[cfg(feature = "client")]
pub use client::{BuildError, Client, ClientBuilder, Envelope, Failure, Request, ResponseType};
#[doc(no_inline)]
pub use http::{Method, StatusCode};
pub use repeat::{Repeatable, retry_after};

/// What ampfuse's own crates share. It is outside the compatibility promise, and may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::blame::{cause, causes, is_exhaustion, is_out_of_ports};
    pub use crate::credential::is_credential;
    pub use crate::headers::is_grpc;
    #[cfg(feature = "judge")]
    pub use crate::judge::{Blocks, BodyJudge, CallEnd, Judged, RequestKind, ResponseHead, Rules, stream_period};
    pub use crate::path_pattern::path_pattern;
    #[cfg(feature = "sidecar")]
    pub use crate::repeat::graphql::operation_name;
}
