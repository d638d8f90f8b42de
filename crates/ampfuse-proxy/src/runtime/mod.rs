//! The running proxy: its workers, its listeners, reloads and the drain.

mod listener;
mod ports;
mod worker;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ampfuse_config::{BadInput, Config};
use anyhow::Context;
use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::future::join_all;

pub use self::listener::bind;
use self::listener::{Listener, ListenerHandle};
use self::ports::{NewPorts, OwnPorts};
use self::worker::{Command, WorkerPool};
use crate::cluster::{Breakers, Upstreams};
use crate::http::BUFFER_BUDGET;
use crate::net::OwnAddresses;
use crate::server::CertificateAuthority;
use crate::service::{AttemptLog, ListenerId, Shared};

const DRAIN_POLL: Duration = Duration::from_millis(10);

/// The running proxy. Dropping it stops the workers.
#[derive(Debug)]
pub struct Proxy {
    main: ListenerHandle,
    own_ports: Mutex<OwnPorts>,
    /// The admin and metrics listeners.
    others: Vec<SocketAddr>,
    /// As it was at the start, since it cannot change for a port that is bound.
    reuse_port: bool,
    shared: Arc<Shared>,
    authority: Arc<ArcSwapOption<CertificateAuthority>>,
    workers: WorkerPool,
}

impl Proxy {
    /// Binds the listeners of the sidecar's configuration, and starts a thread for each worker.
    ///
    /// `others` are the bound addresses of the admin and metrics listeners, to which it must never connect.
    pub fn start(
        config: &Config,
        breakers: Arc<Breakers>,
        access_log: Arc<dyn AttemptLog>,
        workers: usize,
        others: &[SocketAddr],
    ) -> anyhow::Result<Self> {
        let upstreams = Upstreams::prepare(config, None)?.finish(&breakers);
        let authority = Arc::new(ArcSwapOption::new(authority_of(config, None)?));
        let (reuse_port, own_ports) = (config.reuse_port, OwnPorts::default());
        let (listener, main) = Listener::bind(config.listen, ListenerId::Main, reuse_port)?;
        let new_ports = own_ports.bind_new(config, reuse_port)?;

        BUFFER_BUDGET.set_limit(config.max_buffered);
        let own = Arc::new(OwnAddresses::new(main.address));
        let shared = Arc::new(Shared { breakers, access_log, upstreams: ArcSwap::from_pointee(upstreams).into(), own });
        let workers = WorkerPool::start(&shared, &authority, workers).context("cannot start the workers")?;
        let (own_ports, others) = (own_ports.into(), others.into());
        let proxy = Self { main, own_ports, others, reuse_port, shared, authority, workers };
        proxy.open_ports(config, new_ports);
        proxy.workers.accept_on(listener);
        Ok(proxy)
    }

    /// Fails if `intercept_ca` would stop [`start`](Self::start). Reading the file shows only that it is a key pair.
    pub fn check_authority(config: &Config) -> anyhow::Result<()> {
        if config.intercept_ca.is_some() { authority_of(config, None).map(drop) } else { Ok(()) }
    }

    /// Where the main listener is bound.
    pub fn address(&self) -> SocketAddr {
        self.main.address
    }

    /// Takes the breakers, the upstreams, their ports and the authority from `config`. An error changes nothing.
    pub fn reload(&self, config: &Config) -> anyhow::Result<()> {
        let Shared { breakers, upstreams, .. } = &*self.shared;
        let prepared = Upstreams::prepare(config, Some(&upstreams.load()))?;
        let authority = authority_of(config, self.authority.load_full())?;
        let new_ports = self.own_ports().bind_new(config, self.reuse_port)?;

        BUFFER_BUDGET.set_limit(config.max_buffered);
        self.authority.store(authority);
        upstreams.store(prepared.finish(breakers).into());
        self.open_ports(config, new_ports);
        Ok(())
    }

    /// Stops accepting, closes idle connections, and gives the rest `limit` to end. Returns how many were cut.
    pub async fn drain(self, limit: Duration) -> usize {
        let own_ports = std::mem::take(&mut *self.own_ports());
        join_all(own_ports.handles().chain([&self.main]).map(ListenerHandle::close)).await;
        // With another copy on the port, a caller loses a call only if we close just as it sends one.
        self.workers.broadcast(|| Command::Drain { spares_idle: self.reuse_port });
        let ended = async {
            while self.workers.connections() > 0 {
                tokio::time::sleep(DRAIN_POLL).await;
            }
        };
        let _ = tokio::time::timeout(limit, ended).await;
        self.workers.connections()
    }

    fn open_ports(&self, config: &Config, new: NewPorts) {
        let mut own_ports = self.own_ports();
        // No port accepts before the workers know that it is ours, or a call could loop through it.
        let all = own_ports.handles().chain(new.handles()).map(|handle| handle.address);
        self.shared.own.set_others(all.chain(self.others.iter().copied()));
        own_ports.apply(config, new, &self.workers);
        self.shared.own.set_others(own_ports.handles().map(|handle| handle.address).chain(self.others.iter().copied()));
    }

    fn own_ports(&self) -> MutexGuard<'_, OwnPorts> {
        self.own_ports.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The one from `before` is kept if its files have not changed, and with it the certificates that it has signed.
fn authority_of(
    config: &Config,
    before: Option<Arc<CertificateAuthority>>,
) -> anyhow::Result<Option<Arc<CertificateAuthority>>> {
    if !config.intercepts() {
        return Ok(None);
    }
    let source = config.intercept_ca.as_ref().context("intercept needs intercept_ca")?;
    if let Some(before) = before.filter(|before| before.is_from(source)) {
        return Ok(Some(before));
    }
    let unusable = |error| BadInput(format!("intercept_ca.cert: {:?} cannot sign: {error:#}", source.cert));
    Ok(Some(CertificateAuthority::load(source).map_err(unusable)?.into()))
}
