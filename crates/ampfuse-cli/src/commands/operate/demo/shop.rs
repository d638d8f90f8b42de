//! The demo's upstreams, and the callers that reach them through the proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::commands::operate::client::direct;

pub struct Shop {
    pub payments: Arc<Service>,
    pub search: Arc<Service>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
pub struct Service {
    pub name: &'static str,
    pub is_down: AtomicBool,
    pub latency_ms: AtomicU64,
    calls_per_second: f64,
}

impl Shop {
    /// Serves on `listener`, and calls through `proxy`, until dropped.
    pub fn open(listener: TcpListener, proxy: SocketAddr) -> anyhow::Result<Self> {
        let service = |name, latency_ms: u64, calls_per_second| {
            Arc::new(Service { name, latency_ms: latency_ms.into(), calls_per_second, ..Service::default() })
        };
        let (payments, search) = (service("payments", 80, 30.0), service("search", 50, 60.0));
        let (client, mut router, mut tasks) = (direct("http").build()?, Router::new(), JoinSet::new());
        for service in [payments.clone(), search.clone(), service("shipping", 15, 20.0)] {
            let path = format!("/{}", service.name);
            tasks.spawn(keep_calling(client.clone(), format!("http://{proxy}{path}"), service.calls_per_second));
            router = router.route(&path, get(move || service.clone().answer()));
        }
        tasks.spawn(crate::admin::connections::serve(listener, router));
        Ok(Self { payments, search, _tasks: tasks })
    }
}

impl Service {
    async fn answer(self: Arc<Self>) -> (StatusCode, Json<serde_json::Value>) {
        sleep(Duration::from_millis(self.latency_ms.load(Relaxed)).mul_f64(0.85 + 0.3 * fastrand::f64())).await;
        let is_down = self.is_down.load(Relaxed);
        let status = if is_down { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
        (status, Json(json!({"service": self.name, "ok": !is_down})))
    }
}

/// Calls arrive at random, whether or not earlier ones have ended, as those of independent users do.
async fn keep_calling(client: reqwest::Client, url: String, per_second: f64) {
    loop {
        sleep(Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / per_second)).await;
        let call = client.get(&url).send();
        tokio::spawn(async { call.await?.bytes().await });
    }
}
