//! HTTP messages in transit: their headers, bodies that can be replayed, and the answers that we give ourselves.

pub mod answer;
mod budget;
mod credentials;
mod gateway;
mod headers;
pub mod http2;
mod replay;
mod replay_buffer;
mod request;

pub use self::budget::{BUFFER_BUDGET, Reservation};
pub use self::credentials::{is_secret_header, is_secret_value};
pub use self::headers::{basic_credentials, leave_hop, prepare_response};
pub use self::replay::{AttemptBody, ReplayBody};
pub use self::request::{Addressing, ProxyRequest};

/// The limit on a head, in either direction.
pub const MAX_HEAD: usize = 64 << 10;
/// The limit on the fields of an HTTP/1 head.
pub const MAX_FIELDS: usize = 256;
