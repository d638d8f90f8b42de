//! An axum service that stops running a route while the database behind it is failing.
//!
//! `cargo run -p ampfuse-examples --bin axum_service`

use std::convert::Infallible;
use std::time::Duration;

use ampfuse::tower::BreakerLayer;
use ampfuse::{Breaker, Error, Policy, Trip};
use ampfuse_http::HttpClassifier;
use axum::Router;
use axum::error_handling::HandleErrorLayer;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tower::ServiceBuilder;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let policy = Policy::builder().trip(Trip::consecutive(3)).open_for(Duration::from_secs(60)).build()?;
    let guard = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(turn_away))
        .layer(BreakerLayer::new(Breaker::new("orders", policy)).classifier(HttpClassifier::default()));
    let app = Router::new().route("/orders", get(orders).layer(guard)).route("/about", get(async || "a shop"));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());

    let visitor = reqwest::Client::builder().no_proxy().build()?;
    for path in ["/orders", "/orders", "/orders", "/orders", "/about"] {
        let response = visitor.get(format!("http://{address}{path}")).send().await?;
        println!("GET {path}: {}: {}", response.status(), response.text().await?);
    }
    Ok(())
}

async fn orders() -> impl IntoResponse {
    (StatusCode::INTERNAL_SERVER_ERROR, "the database is unreachable")
}

async fn turn_away(error: Error<Infallible>) -> Response {
    let Some(refusal) = error.refusal() else { return StatusCode::GATEWAY_TIMEOUT.into_response() };
    let retry_after = refusal.retry_after().map(|wait| [(header::RETRY_AFTER, wait.as_secs() + 1)]);
    (StatusCode::SERVICE_UNAVAILABLE, retry_after, refusal.to_string()).into_response()
}
