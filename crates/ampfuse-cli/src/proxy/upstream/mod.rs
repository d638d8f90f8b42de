//! The upstreams' side: finding, dialling and keeping connections, and sending a request over one.

mod dial;
mod egress;
mod exchange;
mod link;
mod origin;
mod own;
mod pool;
mod resolve;
mod stream;
mod switch;
mod tls;

pub use self::dial::open_tunnel;
pub use self::exchange::{Reuse, exchange, offer_websocket};
pub use self::origin::{Origin, Transport, Transports};
pub use self::own::OwnAddresses;
pub use self::pool::{Lease, Pools};
pub use self::resolve::{Resolver, loopback_or_literal};
