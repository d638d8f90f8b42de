//! gRPC, between a real tonic client and server.

use std::future::{Future, pending};
use std::pin::Pin;
use std::time::Duration;

use ampfuse_testkit::{Message, Sidecar, free_port};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::uri::PathAndQuery;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::server::StreamingService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_prost::ProstCodec;

use crate::support::http2::{Caller, fields, upstream};
use crate::support::*;

const ECHO: PathAndQuery = PathAndQuery::from_static("/test.Echo/Say");

/// Obeys each word that it is sent: a number ends the call with that status, `hang` hangs, `skip` gets no
/// reply, and any other word is sent back. With the metadata `early`, it fails or hangs before its headers.
struct Echo;

async fn obey(word: String) -> Result<Option<String>, Status> {
    match (&*word, word.parse()) {
        (_, Ok(code)) => Err(Status::new(Code::from_i32(code), "as asked")),
        ("hang", _) => pending().await,
        ("skip", _) => Ok(None),
        _ => Ok(Some(word)),
    }
}

impl StreamingService<String> for Echo {
    type Response = String;
    type ResponseStream = BoxStream<'static, Result<String, Status>>;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Self::ResponseStream>, Status>> + Send>>;

    fn call(&mut self, request: Request<Streaming<String>>) -> Self::Future {
        Box::pin(async move {
            if let Some(word) = request.metadata().get("early") {
                obey(word.to_str().unwrap().into()).await?;
            }
            Ok(Response::new(request.into_inner().try_filter_map(obey).boxed()))
        })
    }
}

struct Stack {
    sidecar: Sidecar,
    channel: Channel,
}

impl Stack {
    async fn start(keys: &str) -> Self {
        let say = |request: axum::extract::Request| async {
            tonic::server::Grpc::new(ProstCodec::default()).streaming(Echo, request).await
        };
        let routes = tonic::service::Routes::from(axum::Router::new().route(ECHO.path(), axum::routing::post(say)));
        let routes = routes.add_service(tonic_health::server::health_reporter().1);
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        tokio::spawn(Server::builder().add_routes(routes).serve_with_incoming(incoming));
        Self::to(&url, keys).await
    }

    async fn to(url: &str, keys: &str) -> Self {
        let port = free_port();
        let sidecar = gateway(url, &format!("http2: true, listen: '127.0.0.1:{port}', {keys}"));
        let channel = Channel::from_shared(format!("http://127.0.0.1:{port}")).unwrap().connect().await.unwrap();
        Self { sidecar, channel }
    }

    async fn client(&self) -> tonic::client::Grpc<Channel> {
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.unwrap();
        client
    }

    async fn unary(&self, request: Request<String>) -> Result<String, Status> {
        self.client().await.unary(request, ECHO, ProstCodec::default()).await.map(Response::into_inner)
    }

    /// The status of a call that the server ends in its trailers.
    async fn say(&self, word: &str) -> Code {
        self.unary(Request::new(word.into())).await.map_or_else(|status| status.code(), |_| Code::Ok)
    }

    /// The status of a call that the server ends in its headers.
    async fn say_early(&self, word: &str) -> Code {
        let mut request = Request::new(String::new());
        request.metadata_mut().insert("early", word.parse().unwrap());
        self.unary(request).await.unwrap_err().code()
    }

    async fn converse(&self) -> (mpsc::UnboundedSender<String>, Streaming<String>) {
        let (words, outbound) = mpsc::unbounded_channel();
        let request = Request::new(UnboundedReceiverStream::new(outbound));
        (words, self.client().await.streaming(request, ECHO, ProstCodec::default()).await.unwrap().into_inner())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn unary_calls_pass_and_not_found_is_no_failure() {
    let stack = Stack::start(BRITTLE).await;
    let mut health = HealthClient::new(stack.channel.clone());
    let unknown = health.check(HealthCheckRequest { service: "unknown".into() }).await.unwrap_err();
    assert_eq!(unknown.code(), Code::NotFound);
    health.check(HealthCheckRequest::default()).await.unwrap();
    let large = "x".repeat(2 * MIB);
    assert!(stack.unary(Request::new(large.clone())).await.unwrap() == large);
    assert_calls(&stack.sidecar, "3 success");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stream_from_the_server_is_delivered_as_it_comes() {
    let stack = Stack::start("").await;
    let mut updates = HealthClient::new(stack.channel.clone()).watch(HealthCheckRequest::default()).await.unwrap();
    assert!(updates.get_mut().message().await.unwrap().is_some());
    assert_calls(&stack.sidecar, "1 in flight");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stream_from_the_client_gets_its_one_answer() {
    let stack = Stack::start("").await;
    let words = Request::new(stream::iter(["skip", "skip", "last"].map(String::from)));
    let answer: Response<String> =
        stack.client().await.client_streaming(words, ECHO, ProstCodec::default()).await.unwrap();
    assert_eq!(answer.into_inner(), "last");
    assert_calls(&stack.sidecar, "1 success");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stream_outlives_the_timeout_and_is_judged_by_its_status() {
    for retry in ["off", "{retries: 1, methods: [POST]}"] {
        let stack = Stack::start(&format!("timeout: {LIMIT}, retry: {retry}, {BRITTLE}")).await;
        let (words, mut replies) = stack.converse().await;
        for word in ["before", "after"] {
            words.send(word.into()).unwrap();
            assert_eq!(replies.message().await.unwrap().unwrap(), word);
            outlast_limit();
        }
        words.send("13".into()).unwrap();
        assert_eq!(replies.message().await.unwrap_err().code(), Code::Internal);
        drop(words);
        assert_calls(&stack.sidecar, "1 failure");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stream_that_is_cut_for_silence_ends_with_a_status_that_says_so() {
    let stack = Stack::start(&format!("idle_timeout: {LIMIT}")).await;
    let status = stack.unary(Request::new("hang".into())).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert!(status.message().contains("silent for 1.5s"), "{status:?}");
    assert_calls(&stack.sidecar, "1 timeout");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_status_votes_from_headers_or_trailers() {
    for (keys, expected) in [("", "22 success, 10 failure"), ("failure_grpc: [5]", "30 success, 2 failure")] {
        let stack = Stack::start(&format!("trip: off, {keys}")).await;
        for code in 1..=16 {
            let (word, code) = (code.to_string(), Code::from_i32(code));
            assert_eq!((stack.say(&word).await, stack.say_early(&word).await), (code, code));
        }
        assert_calls(&stack.sidecar, expected);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_answer_of_our_own_is_unavailable() {
    let stack = Stack::start(&format!("timeout: 500ms, {BRITTLE}")).await;
    assert_eq!(stack.say_early("hang").await, Code::Unavailable);
    let refusal = stack.unary(Request::new("a".into())).await.unwrap_err();
    assert_eq!((refusal.code(), refusal.message()), (Code::Unavailable, "Circuit is open"));
    assert_calls(&stack.sidecar, "1 timeout, 1 refused");
    assert_eq!(Stack::to(&dead_url(), "").await.say("a").await, Code::Unavailable);

    let lost = HealthClient::new(Channel::from_shared(stack.sidecar.url()).unwrap().connect_lazy())
        .check(HealthCheckRequest::default())
        .await;
    assert_eq!(lost.unwrap_err().code(), Code::Unavailable, "even for an unknown upstream");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_caller_that_leaves_a_stream_after_a_message_has_succeeded() {
    let stack = Stack::start(&format!("hang_after: 1h, {BRITTLE}")).await;
    let (words, mut replies) = stack.converse().await;
    words.send("one".into()).unwrap();
    replies.message().await.unwrap();
    words.send("hang".into()).unwrap();
    drop((words, replies));
    assert_calls(&stack.sidecar, "1 success");
}

#[test]
fn deadline_exceeded_at_the_callers_own_deadline_is_a_cancel() {
    let server = upstream(|_| {
        std::thread::sleep(Duration::from_millis(300));
        let headers = fields(&[("content-type", "application/grpc")]);
        Message { status: 200, headers, trailers: fields(&[("grpc-status", "4")]), ..Message::default() }
    });
    let sidecar = gateway(&server.url(), "http2: true, hang_after: off");
    let caller = Caller::open(sidecar.port);
    for (deadline, counts) in [("300m", "1 ignored"), ("1H", "1 failure, 1 ignored")] {
        let request =
            http::Request::post(sidecar.url() + "/api/a.B/C").header("content-type", "application/grpc+proto");
        let answer = caller.call(request.header("te", "trailers").header("grpc-timeout", deadline), vec![0; 5]);
        assert_eq!(answer.trailers, fields(&[("grpc-status", "4")]));
        assert_calls(&sidecar, counts);
    }
}

#[test]
fn te_trailers_reaches_the_server_and_an_http_error_without_a_status_is_a_failure() {
    let server = upstream(|request| Message {
        status: 503,
        body: request.header("te").unwrap_or("").into(),
        ..Message::default()
    });
    let sidecar = gateway(&server.url(), "http2: true");
    let request = http::Request::post(sidecar.url() + "/api/a.B/C").header("content-type", "application/grpc");
    assert_eq!(Caller::open(sidecar.port).call(request.header("te", "trailers"), vec![0; 5]).text(), "trailers");
    assert_calls(&sidecar, "1 failure");
}
