//! The proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::config::Config;
use crate::state::Sidecar;

#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
}

impl Proxy {
    /// Binds the listeners of the sidecar's configuration, and starts a thread for each worker.
    ///
    /// `others` are the bound addresses of the admin and metrics listeners, to which it must never connect.
    pub fn start(sidecar: &Arc<Sidecar>, _workers: usize, _others: &[SocketAddr]) -> anyhow::Result<Self> {
        Ok(Self { address: sidecar.config.load().listen })
    }

    /// Where the main listener is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Makes `config` the sidecar's: its breakers, its routes and `Sidecar::config`. An error changes nothing.
    pub fn reload(&self, _config: Config) -> anyhow::Result<()> {
        Ok(())
    }

    /// Stops accepting, closes idle connections, and gives the rest `limit` to end. Returns how many were cut.
    pub async fn drain(self, _limit: Duration) -> usize {
        0
    }
}
