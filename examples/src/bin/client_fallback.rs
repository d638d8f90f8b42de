//! The HTTP client with a fallback, through an outage and a recovery.
//!
//! `cargo run -p ampfuse-examples --bin client_fallback`

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ampfuse_http::Client;
use axum::http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;

const OPEN_WAIT: Duration = Duration::from_secs(2);

static IS_DOWN: AtomicBool = AtomicBool::new(false);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = start_upstream().await?;
    let client = Client::builder("prices")
        .max_failures(3)
        .open_to_half_open_wait(OPEN_WAIT)
        .half_open_max_success(1)
        .retry_intervals([Duration::from_millis(50), Duration::from_millis(100)])
        .fallback(|_request| json!({"price": 40, "stale": true}))
        .on_event(|_, event| println!("           {event}"))
        .build()?;

    println!("healthy:   {}", client.get(&url).await);

    IS_DOWN.store(true, Relaxed);
    println!("failing:   {}", client.get(&url).await);
    println!("open:      {}", client.get(&url).await);

    IS_DOWN.store(false, Relaxed);
    tokio::time::sleep(OPEN_WAIT).await;
    println!("recovered: {}", client.get(&url).await);
    Ok(())
}

async fn start_upstream() -> std::io::Result<String> {
    let price = async || if IS_DOWN.load(Relaxed) { Err(StatusCode::BAD_GATEWAY) } else { Ok(r#"{"price":42}"#) };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/price", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/price", axum::routing::get(price))).into_future());
    Ok(url)
}
