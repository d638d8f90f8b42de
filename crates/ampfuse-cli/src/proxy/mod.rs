//! The proxy. A request passes [`listen`], [`route`], [`guard`] and [`upstream`] once, in that order.
//!
//! Each worker is a thread with a runtime and a connection pool of its own, and a call never leaves the worker that
//! read it. So the code beneath this module shares by `Rc` and `Cell`, and takes no lock for an ordinary call.

mod answer;
mod fault;
mod guard;
mod listen;
mod message;
mod route;
mod tunnel;
mod upstream;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;

use self::listen::{Door, Listener};
use self::route::Routes;
use self::upstream::OwnAddresses;
use self::worker::{Crew, Order};
use crate::config::Config;
use crate::state::Sidecar;

const DRAIN_POLL: Duration = Duration::from_millis(10);

/// The running proxy. Dropping it stops the workers.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    crew: Crew,
}

/// What all the workers read.
#[derive(Debug)]
struct Shared {
    sidecar: Arc<Sidecar>,
    routes: Arc<ArcSwap<Routes>>,
    own: OwnAddresses,
}

impl Proxy {
    /// Binds the listeners of the sidecar's configuration, and starts a thread for each worker.
    ///
    /// `others` are the bound addresses of the admin and metrics listeners, to which it must never connect.
    pub fn start(sidecar: &Arc<Sidecar>, workers: usize, others: &[SocketAddr]) -> anyhow::Result<Self> {
        let config = sidecar.config.load();
        let routes = Routes::prepare(&config, None)?.finish(&sidecar.breakers)?;

        let mut listeners = vec![Listener::bind(config.listen, Door::Main)?];
        for (name, upstream) in &config.upstreams {
            if let Some(address) = upstream.listen {
                listeners.push(Listener::bind(address, Door::Own { upstream: name.as_str().into(), address })?);
            }
        }
        let address = listeners[0].address();
        let own = listeners.iter().map(Listener::address).chain(others.iter().copied()).collect();

        let shared = Arc::new(Shared { sidecar: sidecar.clone(), routes: ArcSwap::from_pointee(routes).into(), own });
        let crew = Crew::start(&shared, workers).context("cannot start the workers")?;
        crew.open(listeners);
        Ok(Self { address, shared, crew })
    }

    /// Where the main listener is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Makes `config` the sidecar's: its breakers, its routes and `Sidecar::config`. An error changes nothing.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let Shared { sidecar, routes, .. } = &*self.shared;
        let prepared = Routes::prepare(&config, Some(&routes.load()))?;
        sidecar.breakers.apply(&config);
        routes.store(prepared.finish(&sidecar.breakers)?.into());
        sidecar.config.store(config.into());
        Ok(())
    }

    /// Stops accepting, closes idle connections, and gives the rest `limit` to end. Returns how many were cut.
    pub async fn drain(self, limit: Duration) -> usize {
        self.crew.tell_all(|| Order::Drain);
        let ended = async {
            while self.crew.connections() > 0 {
                tokio::time::sleep(DRAIN_POLL).await;
            }
        };
        let _ = tokio::time::timeout(limit, ended).await;
        self.crew.connections()
    }
}
