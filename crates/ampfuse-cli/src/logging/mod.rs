//! The main log and the access log.

mod access_log;
pub mod main_log;
mod spool;

pub use self::access_log::AccessLog;
pub use self::spool::dropped_lines;
