//! A tonic client whose breaker puts up with `NOT_FOUND`, and opens when the server goes away.
//!
//! `cargo run -p ampfuse-examples --bin tonic_client`

use std::time::Duration;

use ampfuse::tower::BreakerLayer;
use ampfuse::{Breaker, Policy, Refusal, Trip};
use ampfuse_http::GrpcClassifier;
use ampfuse_http::tonic::into_status;
use tokio::sync::oneshot;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceBuilder;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (incoming, (stop, stopped)) = (TcpIncoming::bind("127.0.0.1:0".parse()?)?, oneshot::channel::<()>());
    let channel = Endpoint::from_shared(format!("http://{}", incoming.local_addr()?))?.connect_lazy();
    let (_reporter, health) = tonic_health::server::health_reporter();
    let server = Server::builder().serve_with_incoming_shutdown(health, incoming, async { _ = stopped.await });
    let server = tokio::spawn(server);

    let policy = Policy::builder().trip(Trip::consecutive(2)).open_for(Duration::from_secs(60)).build()?;
    let layer = BreakerLayer::new(Breaker::new("health", policy)).classifier(GrpcClassifier::default());
    let mut client = HealthClient::new(ServiceBuilder::new().map_err(into_status).layer(layer).service(channel));

    let mut check = async |service: &str| match client.check(HealthCheckRequest { service: service.into() }).await {
        Ok(response) => println!("answered: {:?}", response.get_ref().status()),
        Err(status) => match Refusal::find(&status) {
            Some(refusal) => println!("refused:  {refusal}"),
            None => println!("error:    {:?}", status.code()),
        },
    };
    for service in ["unknown", "unknown", ""] {
        check(service).await;
    }

    drop(stop);
    server.await??;
    println!("the server has stopped");
    for _ in 0..3 {
        check("").await;
    }
    Ok(())
}
