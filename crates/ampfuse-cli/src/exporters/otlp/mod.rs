//! Pushes the metrics to an OpenTelemetry collector, as protobuf over HTTP.
//!
//! There is no queue. Each export holds the totals so far, so the next one makes up for any that failed.

mod encode;
mod settings;

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use opentelemetry_proto::tonic::collector::metrics::v1::{ExportMetricsPartialSuccess, ExportMetricsServiceResponse};
use prost::Message;
use reqwest::{Certificate, Client, Identity};
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use self::settings::Settings;
use super::metrics;
use crate::state::Sidecar;

/// How long the last export may hold up the exit.
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(1);
/// No more than this is read of a collector's answer, which is normally a few bytes.
const MAX_ANSWER: usize = 64 * 1024;

/// Exports until dropped.
#[derive(Debug)]
pub struct Exporter {
    collector: Arc<Collector>,
    task: AbortOnDropHandle<()>,
}

impl Exporter {
    /// `None` unless the configuration or the environment names a collector.
    pub fn start(sidecar: &Arc<Sidecar>) -> Option<Self> {
        let settings = Settings::resolve(&sidecar.config.load().metrics.otlp, |name| std::env::var(name).ok())?;
        let client = client(&settings).inspect_err(|error| tracing::error!("OTLP export is off: {error:#}.")).ok()?;
        tracing::info!("Metrics go to {} by OTLP every {:?}.", settings.shown_url(), settings.interval);
        let collector = Arc::new(Collector { sidecar: sidecar.clone(), settings, client, is_failing: false.into() });
        let task = AbortOnDropHandle::new(tokio::spawn(collector.clone().export_forever()));
        Some(Self { collector, task })
    }

    /// Sends the final totals, unless the latest export failed.
    pub async fn finish(self) {
        drop(self.task);
        if !self.collector.is_failing.load(Relaxed) {
            let _ = tokio::time::timeout(LAST_EXPORT_TIMEOUT, self.collector.export()).await;
        }
    }
}

#[derive(Debug)]
struct Collector {
    sidecar: Arc<Sidecar>,
    settings: Settings,
    client: Client,
    is_failing: AtomicBool,
}

impl Collector {
    async fn export_forever(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(self.settings.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut was_partial = false;
        loop {
            ticks.tick().await;
            let (result, url) = (self.export().await, self.settings.shown_url());
            if let Ok(partial) = &result {
                if let Some(partial) = partial.as_ref().filter(|_| !was_partial) {
                    let (count, reason) = (partial.rejected_data_points, &partial.error_message);
                    tracing::warn!("The collector at {url} rejected {count} of the points, saying {reason:?}.");
                }
                was_partial = partial.is_some();
            }
            match (self.is_failing.swap(result.is_err(), Relaxed), result) {
                (false, Err(error)) => {
                    tracing::warn!("OTLP export to {url} fails, and will be tried again: {error:#}.")
                }
                (true, Ok(_)) => tracing::info!("OTLP export to {url} works again."),
                _ => {}
            }
        }
    }

    /// Returns what the collector rejected, since one that keeps only some of the points still answers 200.
    async fn export(&self) -> anyhow::Result<Option<ExportMetricsPartialSuccess>> {
        let families = metrics::collect(&self.sidecar, self.sidecar.config.load().metrics.router_names.otlp);
        let mut body = encode::request(families, &self.settings.resource, SystemTime::now()).encode_to_vec();
        let mut request = self.client.post(self.settings.url.clone()).header(CONTENT_TYPE, "application/x-protobuf");
        if self.settings.is_gzipped {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&body)?;
            (body, request) = (encoder.finish()?, request.header(CONTENT_ENCODING, "gzip"));
        }
        let mut response = request.body(body).send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let mut answer = Vec::new();
        while answer.len() < MAX_ANSWER
            && let Ok(Some(chunk)) = response.chunk().await
        {
            answer.extend_from_slice(&chunk);
        }
        let partial = ExportMetricsServiceResponse::decode(&*answer).unwrap_or_default().partial_success;
        Ok(partial.filter(|partial| partial.rejected_data_points > 0))
    }
}

fn client(settings: &Settings) -> anyhow::Result<Client> {
    let read = |path: &String| std::fs::read(path).with_context(|| format!("cannot read {path}"));
    let mut builder = Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(settings.timeout)
        .user_agent(concat!("ampfuse/", env!("CARGO_PKG_VERSION")))
        .default_headers(settings.headers.clone());
    if settings.url.scheme() == "http" {
        // Plain HTTP needs no root certificates. Not loading them saves memory, and works on a system that has none.
        return Ok(builder.tls_certs_only([]).build()?);
    }
    if let Some(path) = &settings.ca {
        let roots = Certificate::from_pem_bundle(&read(path)?).ok().filter(|roots| !roots.is_empty());
        builder = builder.tls_certs_only(roots.with_context(|| format!("{path} holds no PEM certificate"))?);
    }
    if let Some((cert, key)) = &settings.identity {
        let identity = Identity::from_pem(&[read(cert)?, read(key)?].join(&b'\n')).ok();
        builder =
            builder.identity(identity.with_context(|| format!("{cert} and {key} are not a PEM certificate and key"))?);
    }
    Ok(builder.build()?)
}
