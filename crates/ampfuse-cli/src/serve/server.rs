//! The running parts of the sidecar, from binding their listeners to draining them.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ampfuse_redis::{Fleet, FleetBuilder};
use anyhow::Context;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::signals::Signals;
use crate::admin;
use crate::config::{self, Config, Loaded};
use crate::proxy::Proxy;
use crate::state::Sidecar;
use crate::telemetry::AccessLog;
use crate::telemetry::otlp::Exporter;

/// How late the end of a wait or a force may be announced, where no call comes to notice it.
const DEADLINE_CHECKS: Duration = Duration::from_millis(100);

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
    pub async fn start(loaded: &Loaded, workers: usize, access_log: AccessLog) -> anyhow::Result<Self> {
        let config = &loaded.config;
        let (admin_listener, admin) = bind(config.admin, "the admin API", "--admin").await?.unzip();
        let (metrics_listener, metrics) = bind(config.metrics.listen, "metrics", "--metrics-listen").await?.unzip();
        let sidecar = Sidecar::new(config.clone(), workers, access_log);
        sidecar.breakers.share_with(config.fleet.as_ref().map(join).transpose()?);
        let proxy = Proxy::start(&sidecar, workers, &admin.into_iter().chain(metrics).collect::<Vec<_>>())?;

        if let Some(listener) = admin_listener {
            tokio::spawn(admin::serve(listener, sidecar.clone()));
        }
        if let Some(listener) = metrics_listener {
            tokio::spawn(admin::serve_metrics(listener, sidecar.clone()));
        }
        tokio::spawn(notice_deadlines(sidecar.clone()));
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
        self.proxy.reload(config)?;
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

    /// Returns after a signal and `shutdown_delay`, with whether there is time to drain: a second signal says not.
    pub async fn until_told_to_stop(&self, signals: &mut Signals) -> bool {
        let (signal, sidecar) = (signals.next().await, &self.serving.sidecar);
        sidecar.draining.store(true, Relaxed);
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
        sidecar.draining.store(true, Relaxed);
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

async fn bind(
    address: Option<SocketAddr>,
    what: &str,
    flag: &str,
) -> anyhow::Result<Option<(TcpListener, SocketAddr)>> {
    let Some(address) = address else { return Ok(None) };
    let context = || format!("cannot serve {what} on {address} ({flag} chooses another address)");
    let listener = TcpListener::bind(address).await.with_context(context)?;
    let bound = listener.local_addr().with_context(context)?;
    Ok(Some((listener, bound)))
}

/// Does not wait, and Redis need not be up.
fn join(settings: &config::Fleet) -> anyhow::Result<Fleet> {
    let fleet = settings.builder().and_then(FleetBuilder::start);
    fleet.with_context(|| format!("cannot join the fleet {:?}", settings.name))
}

async fn notice_deadlines(sidecar: Arc<Sidecar>) {
    loop {
        sleep(DEADLINE_CHECKS).await;
        sidecar.breakers.notice_deadlines();
    }
}
