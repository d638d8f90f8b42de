//! Bytes and time, with no knowledge of HTTP: streams, DNS, connecting, TLS and relaying.

pub mod clock;
mod connect;
mod dns;
mod own;
mod private_ca;
mod read_limit;
pub mod relay;
mod stream;
mod tls;

pub use self::connect::connect;
pub use self::dns::{look_up, loopback_or_literal};
pub use self::own::OwnAddresses;
pub use self::read_limit::ReadLimit;
pub use self::stream::Stream;
pub use self::tls::{ALPN_HTTP2, Alpn, TlsClient, add_system_roots};
