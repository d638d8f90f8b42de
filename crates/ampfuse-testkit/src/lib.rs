//! Scripted upstreams, raw clients and child processes for tests and benchmarks.
//!
//! Everything blocks, runs on loopback and cleans up when dropped. A helper that cannot do its job panics
//! with the reason; the methods of [`Conn`] whose failure a test may expect return `io::Result`.
//!
//! ```text
//! let origin = Origin::start(Reply::status(500));
//! let sidecar = Sidecar::start(
//!     env!("CARGO_BIN_EXE_ampfuse"),
//!     &format!("upstreams: {{api: {{url: '{}', trip: {{consecutive: 1}}}}}}", origin.url()),
//! );
//! assert_eq!(sidecar.get("/api/").status, 500);
//! assert_eq!(sidecar.get("/api/").status, 503);
//! assert_eq!(sidecar.state("api"), "open");
//! assert_eq!(origin.hits(), 1);
//! ```

mod conn;
mod message;
mod origin;
mod pki;
mod port;
mod process;
mod redis;
mod reply;
mod server;
mod sidecar;
mod wait;

pub use conn::Conn;
pub use message::{Message, Request};
pub use origin::Origin;
pub use pki::{Identity, Pki};
pub use port::{free_port, is_listening};
pub use process::{Finished, Process, clean_command};
pub use redis::Redis;
pub use reply::Reply;
#[cfg(unix)]
pub use rustix::process::Signal;
pub use server::Server;
pub use sidecar::{Launch, Sidecar, metric};
pub use wait::{Gate, PATIENCE, eventually, eventually_some, together};
