//! Native, sidebreaker and Cosmo files, each turned into one validated [`Config`].

mod host;
mod model;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use host::{HostPattern, HostTable, canonical_host};
pub use model::*;

/// Where the configuration comes from.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Source {
    /// A native, sidebreaker or Cosmo file [default: ampfuse.yaml, else config.json]
    #[arg(long, env = "AMPFUSE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// Flags that beat the file.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Overrides {
    /// The proxy's address [default: 127.0.0.1:3129]
    #[arg(long, env = "AMPFUSE_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
}

/// A configuration, and what its user should hear about it.
#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    /// Settings that cannot act, or that mean something else here.
    pub warnings: Vec<String>,
    pub notices: Vec<String>,
    /// The files that were read, which a reload watches.
    pub files: Vec<PathBuf>,
}

/// Reads and validates, without touching the network. Every error is a [`BadInput`](crate::BadInput).
pub fn load(_source: &Source, _overrides: &Overrides) -> anyhow::Result<Loaded> {
    Err(crate::BadInput("no file reader".into()).into())
}
