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

#[cfg(any(feature = "client", feature = "reqwest-0_13"))]
mod blame;
#[cfg(feature = "blocking")]
pub mod blocking;
#[cfg(any(feature = "tower", feature = "reqwest-0_13"))]
mod body;
mod classify;
#[cfg(feature = "client")]
mod client;
mod repeat;
#[cfg(feature = "reqwest-0_13")]
pub mod reqwest;
#[cfg(feature = "tonic-0_14")]
pub mod tonic;
#[cfg(feature = "tower")]
pub mod tower;

pub use classify::{GrpcClassifier, HttpClassifier};
#[cfg(feature = "client")]
pub use client::{BuildError, Client, ClientBuilder, Envelope, Failure, Request, ResponseType};
#[doc(no_inline)]
pub use http::Method;
pub use repeat::{Repeatable, retry_after};
