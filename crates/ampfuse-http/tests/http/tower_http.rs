//! The HTTP classifier in the tower layer, inside a real axum server.

use std::convert::Infallible;

use ampfuse::tower::BreakerLayer;
use ampfuse::{Breaker, Error, Policy, Trip};
use ampfuse_http::HttpClassifier;
use axum::error_handling::HandleErrorLayer;
use axum::extract::Path;
use axum::routing::get;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use tower::{ServiceBuilder, ServiceExt};

use crate::{AGE, calls};

#[tokio::test]
async fn statuses_vote_and_the_application_answers_a_refusal() {
    let breaker = Breaker::new("u", Policy::builder().trip(Trip::consecutive(2)).open_for(AGE).build().unwrap());
    let guard = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(async |_: Error<Infallible>| StatusCode::IM_A_TEAPOT))
        .layer(BreakerLayer::new(breaker.clone()).classifier(HttpClassifier::default()));
    let echo = get(async |Path(status): Path<u16>| StatusCode::from_u16(status).unwrap());
    let app = axum::Router::new().route("/{status}", echo).layer(guard);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = reqwest::Client::new();
    for (asked, answered) in [(500, 500), (404, 404), (500, 500), (429, 429), (503, 503), (200, 418)] {
        assert_eq!(client.get(format!("http://{address}/{asked}")).send().await.unwrap().status(), answered);
    }
    assert_eq!(calls(&breaker), [1, 3, 0, 1]);
}

#[tokio::test]
async fn the_outcome_is_recorded_and_the_slot_freed_at_the_end_of_the_body() {
    let breaker = Breaker::new("u", Policy::default());
    let service = ServiceBuilder::new()
        .layer(BreakerLayer::new(breaker.clone()).classifier(HttpClassifier::default()))
        .service_fn(async |_| Ok::<_, Infallible>(Response::new("text".to_owned())));
    let mut body = service.oneshot(Request::new(())).await.unwrap().into_body();
    assert_eq!((calls(&breaker), breaker.snapshot().in_flight), ([0; 4], 1));
    assert_eq!((&mut body).collect().await.unwrap().to_bytes(), "text");
    assert_eq!((calls(&breaker), breaker.snapshot().in_flight), ([1, 0, 0, 0], 0));
}
