//! The demo's upstreams, and the callers that reach them through the proxy.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::routing::get;
use axum::{Json, Router};
use http::{StatusCode, Uri};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::commands::operate::client::direct_client;

/// What the callers ask the proxy for, and how many times a second.
const CALLS: [(&str, f64); 5] = [
    ("payments", 30.0),
    ("shipping", 100.0),
    ("assistant?model=large", 10.0),
    ("assistant?model=small", 15.0),
    ("search", 60.0),
];

pub struct Shop {
    pub payments: Arc<Service>,
    pub shipping: Arc<Service>,
    /// The assistant's first endpoint.
    pub east: Arc<Service>,
    pub search: Arc<Service>,
    _tasks: JoinSet<()>,
}

pub struct Service {
    name: &'static str,
    pub usual_latency: Duration,
    /// The fault, and when an overloaded service next has room.
    state: Mutex<(Option<Fault>, Instant)>,
}

#[derive(Clone, Copy)]
pub enum Fault {
    Down,
    /// Only the calls with this query fail.
    DownFor(&'static str),
    /// It serves this many calls a second, and rejects the rest.
    Capacity(u32),
    Latency(Duration),
}

impl Shop {
    /// Serves on `listener`, and calls through `proxy`, until dropped.
    pub fn open(listener: TcpListener, proxy: SocketAddr) -> anyhow::Result<Self> {
        let (client, mut router, mut tasks) = (direct_client("http").build()?, Router::new(), JoinSet::new());
        let services = [("payments", 80), ("shipping", 15), ("east", 120), ("west", 190), ("search", 50)];
        let services = services.map(|(name, millis)| {
            let (usual_latency, state) = (Duration::from_millis(millis), Mutex::new((None, Instant::now())));
            Arc::new(Service { name, usual_latency, state })
        });
        for service in services.clone() {
            router = router.route(&format!("/{}", service.name), get(move |uri| service.clone().answer(uri)));
        }
        tasks.spawn(crate::admin::connections::serve(listener, router, std::future::pending()));
        for (target, per_second) in CALLS {
            tasks.spawn(keep_calling(client.clone(), format!("http://{proxy}/{target}"), per_second));
        }
        let [payments, shipping, east, _, search] = services;
        Ok(Self { payments, shipping, east, search, _tasks: tasks })
    }
}

impl Service {
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.state().0 = fault;
    }

    async fn answer(self: Arc<Self>, uri: Uri) -> (StatusCode, Json<serde_json::Value>) {
        let fault = self.state().0;
        let status = match fault {
            Some(Fault::Down) => StatusCode::INTERNAL_SERVER_ERROR,
            Some(Fault::DownFor(query)) if uri.query() == Some(query) => StatusCode::INTERNAL_SERVER_ERROR,
            Some(Fault::Capacity(per_second)) if !self.has_room(per_second) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::OK,
        };
        let latency = if let Some(Fault::Latency(latency)) = fault { latency } else { self.usual_latency };
        sleep(latency.mul_f64(0.85 + 0.3 * fastrand::f64())).await;
        (status, Json(json!({"service": self.name, "ok": status.is_success()})))
    }

    /// A leaky bucket, which allows bursts of a quarter of a second's calls.
    fn has_room(&self, per_second: u32) -> bool {
        let (now, (_, free_at)) = (Instant::now(), &mut *self.state());
        let has_room = *free_at < now + Duration::from_millis(250);
        if has_room {
            *free_at = now.max(*free_at) + Duration::from_secs(1) / per_second;
        }
        has_room
    }

    fn state(&self) -> MutexGuard<'_, (Option<Fault>, Instant)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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
