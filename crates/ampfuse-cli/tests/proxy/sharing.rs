//! Callers that share an HTTP/2 connection to an upstream, and must not hold each other up. Both ends are tonic.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ampfuse_testkit::{Sidecar, free_port};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::uri::PathAndQuery;
use tonic::server::StreamingService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::support::*;

const PATH: PathAndQuery = PathAndQuery::from_static("/test.Streams/Call");

/// By the metadata `mode`, it sends without end, reads nothing, or echoes.
struct Streams(Arc<AtomicUsize>);

impl StreamingService<String> for Streams {
    type Response = String;
    type ResponseStream = BoxStream<'static, Result<String, Status>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<String>>) -> Self::Future {
        let answers = match request.metadata().get("mode").unwrap().to_str().unwrap() {
            "flood" => flood(&self.0).map(Ok).boxed(),
            "deaf" => stream::pending().chain(request.into_inner()).boxed(),
            _ => request.into_inner().boxed(),
        };
        ready(Ok(Response::new(answers)))
    }
}

fn flood(sent: &Arc<AtomicUsize>) -> BoxStream<'static, String> {
    let sent = sent.clone();
    stream::repeat("x".repeat(16 << 10)).inspect(move |_| _ = sent.fetch_add(1, SeqCst)).boxed()
}

struct Stack {
    sidecar: Sidecar,
    port: u16,
    /// Messages that either end has sent in a flood.
    sent: Arc<AtomicUsize>,
}

impl Stack {
    fn start() -> Self {
        let (sent, port) = (Arc::new(AtomicUsize::new(0)), free_port());
        let counter = sent.clone();
        let call = async move |request: axum::extract::Request| {
            tonic::server::Grpc::new(ProstCodec::default()).streaming(Streams(counter), request).await
        };
        let routes = tonic::service::Routes::from(axum::Router::new().route(PATH.path(), axum::routing::post(call)));
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        tokio::spawn(Server::builder().add_routes(routes).serve_with_incoming(incoming));
        let sidecar = gateway(&url, &format!("http2: true, timeout: 20s, listen: '127.0.0.1:{port}', {BRITTLE}"));
        Self { sidecar, port, sent }
    }

    async fn channel(&self) -> Channel {
        let endpoint = Channel::from_shared(format!("http://127.0.0.1:{}", self.port)).unwrap();
        // The caller's own window is wide, so that only the sidecar could make one of its streams wait for another.
        endpoint.initial_stream_window_size(64 << 10).initial_connection_window_size(1 << 30).connect().await.unwrap()
    }

    async fn await_standstill(&self) {
        let mut before = 0;
        while before == 0 || before != self.sent.load(SeqCst) {
            before = self.sent.load(SeqCst);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn assert_serves(&self, channel: &Channel) {
        for message in ["small".into(), "x".repeat(2 * MIB)] {
            let mut answers = call(channel, "echo", stream::iter([message.clone()]).boxed()).await;
            let answer = tokio::time::timeout(ampfuse_testkit::PATIENCE, answers.message()).await.expect("held up");
            assert!(answer.unwrap() == Some(message));
        }
        assert_eq!(self.sidecar.state("api"), "closed");
    }
}

async fn call(channel: &Channel, mode: &'static str, messages: BoxStream<'static, String>) -> Streaming<String> {
    let (mut client, mut request) = (tonic::client::Grpc::new(channel.clone()), Request::new(messages));
    request.metadata_mut().insert("mode", mode.parse().unwrap());
    client.ready().await.unwrap();
    client.streaming(request, PATH, ProstCodec::default()).await.unwrap().into_inner()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn streams_that_nobody_reads_hold_up_no_other_call() {
    let stack = Stack::start();
    let (channel, mut unread) = (stack.channel().await, Vec::new());
    for _ in 0..100 {
        unread.push(call(&channel, "flood", stream::empty().boxed()).await);
    }
    stack.await_standstill().await;
    stack.assert_serves(&stack.channel().await).await;
    stack.assert_serves(&channel).await;
    for answers in &mut unread[..3] {
        assert_eq!(answers.take(200).filter(|message| ready(message.is_ok())).count().await, 200);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn uploads_that_the_upstream_does_not_read_hold_up_no_other_call() {
    let stack = Stack::start();
    let (channel, mut unread) = (stack.channel().await, Vec::new());
    for _ in 0..20 {
        unread.push(call(&channel, "deaf", flood(&stack.sent)).await);
    }
    stack.await_standstill().await;
    stack.assert_serves(&stack.channel().await).await;
    stack.assert_serves(&channel).await;
}
