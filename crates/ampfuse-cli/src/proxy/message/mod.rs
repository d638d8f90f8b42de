//! Requests and responses in transit: their fields, and bodies that stream in bounded memory.

mod fields;
mod kept;
mod neglect;
mod outbound;
mod reply;
mod unread;
mod upload;

pub use self::fields::{basic_credentials, media_type, relay_response};
pub use self::kept::{Kept, MAX_KEPT};
pub use self::neglect::Tended;
pub use self::outbound::{Form, Outbound};
pub use self::reply::Reply;
pub use self::unread::read_again;
pub use self::upload::{Source, Upload};

/// The limit on a head, in either direction.
pub const MAX_HEAD: usize = 64 << 10;
/// The limit on the fields of an HTTP/1 head.
pub const MAX_FIELDS: usize = 256;
/// What hyper may buffer for one connection or stream, in each direction.
pub const MAX_BUFFER: usize = 128 << 10;
