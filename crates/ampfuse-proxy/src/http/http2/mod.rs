//! Bodies on HTTP/2 streams, from callers and from upstreams alike.
//!
//! They use `h2` without hyper around it, which would hide the frames that nobody reads, and when a sender waits.

mod receive;
mod send;
mod tunnel;

pub use self::receive::{ReceivedBodies, ReceivedBody};
pub use self::send::send_body;
pub use self::tunnel::TunnelStream;
