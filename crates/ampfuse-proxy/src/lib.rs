//! The proxy of the `ampfuse` binary. The crate is internal, and its interface may change in any release.
//!
//! Its modules are layers, and each imports only from those below it:
//!
//! | Layer | Its job |
//! |---|---|
//! | `runtime` | workers, accepting, reloading and draining |
//! | `server` | a caller's connection, over any stream |
//! | `service` | one request: route, fallback, retry, attempt |
//! | `cluster` | upstreams, their breakers, and the choice of where an attempt goes |
//! | `client` | pooled connections to upstreams |
//! | `http` | headers, bodies that can be replayed, and our own answers |
//! | `net` | streams, time, DNS, connecting, TLS and relaying |
//! | `error` | why a request got no answer, and whose fault that is |
//!
//! Each worker is a thread with a runtime and a connection pool of its own, and a call never leaves the worker that
//! read it. So the code shares by `Rc` and `Cell`, and takes no lock for an ordinary call.

#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

mod client;
mod cluster;
mod error;
mod http;
mod net;
mod runtime;
mod server;
mod service;

pub use self::cluster::{BOUNDS_MICROS, BreakerEntry, Breakers, Drill, DrillFault, Durations, Metrics};
pub use self::http::BUFFER_BUDGET;
pub use self::net::add_system_roots;
pub use self::runtime::{Proxy, bind};
pub use self::service::{AttemptLog, AttemptRecord};
