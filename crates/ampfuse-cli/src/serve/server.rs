//! The running parts of the sidecar, from binding their listeners to draining them.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ampfuse_config::{self as config, Config, Loaded};
use ampfuse_proxy::Proxy;
use ampfuse_redis::{Fleet, FleetBuilder};
use anyhow::Context;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::signals::Signals;
use crate::admin;
use crate::exporters::otlp::Exporter;
use crate::logging::AccessLog;
use crate::state::Sidecar;

/// A sidecar that is serving, and where its listeners are bound.
#[derive(Clone, Debug)]
pub struct Serving {
    pub sidecar: Arc<Sidecar>,
    pub proxy: SocketAddr,
    pub admin: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
}

#[derive(Debug)]
pub struct Server {
    pub serving: Serving,
    proxy: Proxy,
    exporter: RefCell<Option<Exporter>>,
}

impl Server {
    /// The tasks that this starts end with the runtime, so `/healthz` answers throughout the drain.
    pub fn start(loaded: &Loaded, workers: usize, access_log: AccessLog) -> anyhow::Result<Self> {
        let config = &loaded.config;
        let (admin_listener, admin) = bind(config.admin, config.reuse_port, "the admin API", "--admin")?.unzip();
        let (metrics_listener, metrics) =
            bind(config.metrics.listen, config.reuse_port, "metrics", "--metrics-listen")?.unzip();
        let sidecar = Sidecar::new(config.clone(), workers, access_log);
        sidecar.breakers.share_with(config.fleet.as_ref().map(join).transpose()?);
        let proxy = Proxy::start(
            config,
            sidecar.breakers.clone(),
            sidecar.access_log.clone(),
            workers,
            &admin.into_iter().chain(metrics).collect::<Vec<_>>(),
        )?;

        if let Some(listener) = admin_listener {
            tokio::spawn(admin::serve(listener, sidecar.clone()));
        }
        if let Some(listener) = metrics_listener {
            tokio::spawn(admin::serve_metrics(listener, sidecar.clone()));
        }
        tokio::spawn(sidecar.clone().run_deadlines());
        let exporter = Exporter::start(&sidecar).into();
        Ok(Self { serving: Serving { sidecar, proxy: proxy.address(), admin, metrics }, proxy, exporter })
    }

    /// Puts `config` into effect, and returns whether it differs from the one before. An error changes nothing.
    pub fn apply(&self, config: Config) -> anyhow::Result<bool> {
        let sidecar = &self.serving.sidecar;
        let before = sidecar.config.load_full();
        if *before == config {
            return Ok(false);
        }
        let changes_fleet = config.fleet != before.fleet;
        let fleet = config.fleet.as_ref().filter(|_| changes_fleet).map(join).transpose()?;
        self.proxy.reload(&config)?;
        sidecar.config.store(config.into());
        let after = sidecar.config.load();
        if changes_fleet {
            sidecar.breakers.share_with(fleet);
        }
        sidecar.access_log.set_verbose(after.verbose);
        if after.metrics.otlp != before.metrics.otlp {
            self.exporter.replace(Exporter::start(sidecar));
        }
        Ok(true)
    }

    /// Waits for a signal and then for `shutdown_delay`. Returns whether to drain, which is false after a second
    /// signal.
    pub async fn wait_for_stop_signal(&self, signals: &mut Signals) -> bool {
        let (signal, sidecar) = (signals.next().await, &self.serving.sidecar);
        sidecar.draining.cancel();
        let delay = sidecar.config.load().shutdown_delay;
        if delay.is_zero() {
            tracing::info!("Got {signal}.");
            return true;
        }
        tracing::info!("Got {signal}. Still accepting calls for {delay:?}.");
        tokio::select! {
            () = sleep(delay) => true,
            _ = signals.next() => false,
        }
    }

    pub async fn stop(self, may_drain: bool, signals: &mut Signals) {
        let (sidecar, exporter) = (self.serving.sidecar, self.exporter.into_inner());
        sidecar.draining.cancel();
        let limit = sidecar.config.load().drain;
        let drain = async {
            tracing::info!("Draining for up to {limit:?}. Another signal stops at once.");
            match self.proxy.drain(limit).await {
                0 => tracing::info!("Every call has ended."),
                cut => tracing::warn!("The drain ran out of time. Connections cut: {cut}."),
            }
            if let Some(exporter) = exporter {
                exporter.finish().await;
            }
        };
        // Either way the proxy is dropped here, so the calls that it cuts reach the access log before the flush.
        let has_drained = tokio::select! {
            () = drain, if may_drain => true,
            _ = signals.next(), if may_drain => false,
            else => false,
        };
        if !has_drained {
            tracing::warn!("Stopping at once, on another signal.");
        }
        sidecar.access_log.flush();
    }
}

fn bind(
    address: Option<SocketAddr>,
    reuse_port: bool,
    what: &str,
    flag: &str,
) -> anyhow::Result<Option<(TcpListener, SocketAddr)>> {
    let Some(address) = address else { return Ok(None) };
    let bind = || -> io::Result<_> {
        let listener = TcpListener::from_std(ampfuse_proxy::bind(address, reuse_port)?)?;
        listener.local_addr().map(|bound| Some((listener, bound)))
    };
    bind().with_context(|| format!("cannot serve {what} on {address} ({flag} chooses another address)"))
}

/// Starts to join the fleet in the background. Redis need not be up.
fn join(settings: &config::Fleet) -> anyhow::Result<Fleet> {
    let fleet = settings.builder().and_then(FleetBuilder::start);
    fleet.with_context(|| format!("cannot join the fleet {:?}", settings.name))
}
