//! What the benchmarks share: interleaved rounds, and a look at processes through Linux's `/proc`.

mod host;
mod rounds;

pub use host::{cpu_seconds, describe_machine, raise_descriptor_limit};
pub use rounds::{interleave, median, quantile};
