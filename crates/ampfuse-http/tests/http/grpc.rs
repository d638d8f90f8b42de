//! The gRPC classifier in the tower layer, beneath a real tonic client.

use std::convert::Infallible;
use std::time::Duration;

use ampfuse::tower::{BreakerLayer, Guarded};
use ampfuse::{Breaker, Error, Policy, PolicyBuilder, Refusal, Trip};
use ampfuse_http::GrpcClassifier;
use ampfuse_http::tonic::into_status;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{self, Channel, Endpoint, Server};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::util::MapErr;

use crate::{AGE, MOMENT, calls, dead_url};

type Client = HealthClient<MapErr<Guarded<Channel, GrpcClassifier>, fn(Error<transport::Error>) -> Status>>;

/// Answers as the request's `script` header says, in words such as `message trailers=13`.
async fn scripted(request: http::Request<tonic::body::Body>) -> Result<Response<tonic::body::Body>, Infallible> {
    let mut head = Response::builder().header("content-type", "application/grpc");
    let (mut frames, mut rest) = (Vec::new(), stream::empty().boxed());
    for word in request.headers()["script"].to_str().expect("a script").split(' ') {
        match word.split_once('=').unwrap_or((word, "")) {
            ("hang", _) => std::future::pending().await,
            ("http", status) => head = head.status(status),
            ("headers", code) => head = head.header("grpc-status", code),
            ("message", _) => frames.push(Frame::data(Bytes::from_static(&[0; 5]))),
            ("trailers", code) => {
                let field = ("grpc-status".parse().expect("a name"), code.parse().expect("a value"));
                frames.push(Frame::trailers(HeaderMap::from_iter([field])));
            }
            _ => rest = stream::pending().boxed(),
        }
    }
    let body = StreamBody::new(stream::iter(frames).chain(rest).map(Ok::<_, Infallible>));
    Ok(head.body(tonic::body::Body::new(body)).expect("a valid head"))
}

fn serve() -> String {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).expect("a free port");
    let url = format!("http://{}", incoming.local_addr().expect("a bound socket"));
    tokio::spawn(Server::builder().serve_with_incoming(tower::service_fn(scripted), incoming));
    url
}

fn connect(url: String, policy: PolicyBuilder) -> (Client, Breaker) {
    let breaker = Breaker::new("u", policy.open_for(AGE).hang_after(AGE).build().expect("a valid policy"));
    let channel = Endpoint::from_shared(url).expect("a valid URL").connect_lazy();
    let layer = BreakerLayer::new(breaker.clone()).classifier(GrpcClassifier::default());
    let channel = tower::ServiceBuilder::new().map_err(into_status as fn(_) -> _).layer(layer).service(channel);
    (HealthClient::new(channel), breaker)
}

fn asking(script: &'static str) -> tonic::Request<HealthCheckRequest> {
    let mut request = tonic::Request::new(HealthCheckRequest::default());
    request.metadata_mut().insert("script", script.parse().expect("a header value"));
    request
}

#[tokio::test]
async fn a_call_votes_at_its_status_in_the_headers_or_the_trailers() {
    let (success, failure) = ([1, 0, 0, 0], [0, 1, 0, 0]);
    let cases = [
        ("message trailers=0", success),
        ("headers=5", success),
        ("message trailers=5", success),
        ("headers=14", failure),
        ("message trailers=13", failure),
        ("message", failure),
        ("http=502", failure),
        ("http=429", [0, 0, 0, 1]),
    ];
    for (script, counted) in cases {
        let (mut client, breaker) = connect(serve(), Policy::builder());
        let _ = client.check(asking(script)).await;
        assert_eq!((calls(&breaker), breaker.snapshot().in_flight), (counted, 0), "{script}");
    }
}

#[tokio::test]
async fn a_dead_server_opens_it_and_a_refusal_is_unavailable() {
    let (mut client, _) = connect(dead_url(), Policy::builder().trip(Trip::consecutive(1)));
    let failed = client.check(asking("")).await.unwrap_err();
    assert_eq!((failed.code(), Refusal::find(&failed)), (Code::Unavailable, None));
    let refused = client.check(asking("")).await.unwrap_err();
    assert_eq!((refused.code(), Refusal::find(&refused).unwrap().breaker()), (Code::Unavailable, "u"));
}

#[tokio::test]
async fn our_timeout_counts_and_the_callers_own_deadline_does_not() {
    let (mut client, breaker) = connect(serve(), Policy::builder().timeout(MOMENT));
    assert_eq!(client.check(asking("hang")).await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(calls(&breaker), [0, 0, 1, 0]);

    let ((mut client, breaker), mut impatient) = (connect(serve(), Policy::builder()), asking("hang"));
    impatient.set_timeout(MOMENT);
    client.check(impatient).await.unwrap_err();
    assert_eq!(calls(&breaker), [0, 0, 0, 1]);

    let mut patient = asking("headers=4");
    patient.set_timeout(AGE);
    client.check(patient).await.unwrap_err();
    assert_eq!(calls(&breaker), [0, 1, 0, 1]);
}

#[tokio::test]
async fn a_stream_that_outlives_the_minute_succeeds_and_goes_on() {
    let (mut client, breaker) = connect(serve(), Policy::builder());
    let mut stream = client.watch(asking("message pause")).await.unwrap().into_inner();
    stream.message().await.unwrap();
    tokio::time::pause();
    tokio::time::timeout(Duration::from_secs(61), stream.message()).await.unwrap_err();
    assert_eq!((calls(&breaker), breaker.snapshot().in_flight), ([1, 0, 0, 0], 1));
}

#[tokio::test]
async fn a_reader_that_leaves_a_stream_blames_nobody() {
    let (mut client, breaker) = connect(serve(), Policy::builder());
    client.watch(asking("message pause")).await.unwrap().into_inner().message().await.unwrap();
    drop(client.watch(asking("pause")).await.unwrap());
    assert_eq!((calls(&breaker), breaker.snapshot().in_flight), ([1, 0, 0, 1], 0));
}
