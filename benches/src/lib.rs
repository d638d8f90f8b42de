//! What the benchmarks share: interleaved rounds, large bodies, and a look at processes through Linux's `/proc`.

mod bulk;
mod host;
mod rounds;

pub use bulk::Bulk;
pub use host::{cpu_seconds, describe_machine, peak_resident_kib, raise_descriptor_limit};
pub use rounds::{interleave, median, quantile};
