//! A blocking HTTP/2 caller and upstream, both in clear text.

use std::convert::Infallible;
use std::io;

use ampfuse_testkit::{Conn, Message, PATIENCE, Server};
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self as client, SendRequest};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{self, Runtime};

/// One connection to the sidecar, which threads may share.
pub struct Caller {
    sender: SendRequest<Full<Bytes>>,
    runtime: Runtime,
}

impl Caller {
    pub fn open(port: u16) -> Self {
        Self::with_window(port, 2 << 20)
    }

    /// `window` is how many bytes of each answer it lets the sidecar send ahead of its reading.
    pub fn with_window(port: u16, window: u32) -> Self {
        let runtime = runtime();
        let sender = runtime.block_on(async {
            let mut builder = client::Builder::new(TokioExecutor::new());
            let handshake = builder.initial_stream_window_size(window).handshake(for_hyper(&Conn::open(port)));
            let (sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            sender
        });
        Self { sender, runtime }
    }

    /// Sends a request, and reads no more than the head of its answer.
    pub fn begin(&self, request: http::request::Builder, body: impl Into<Bytes>) -> hyper::Result<Response<Incoming>> {
        self.wait(self.sender.clone().send_request(request.body(Full::new(body.into())).unwrap()))
    }

    pub fn try_call(&self, request: http::request::Builder, body: impl Into<Bytes>) -> hyper::Result<Message> {
        self.finish(self.begin(request, body)?)
    }

    pub fn finish(&self, answer: Response<Incoming>) -> hyper::Result<Message> {
        let (head, body) = answer.into_parts();
        Ok(Message { status: head.status.as_u16(), ..self.wait(read(&head.headers, body))? })
    }

    /// Sends `bytes` through a tunnel to `authority`, closes its own half, and returns all that comes back.
    pub fn tunnel(&self, authority: &str, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let answer = self.begin(Request::connect(authority), "").unwrap();
        assert_eq!((answer.status().as_u16(), answer.headers().get("content-length")), (200, None));
        self.wait(async {
            let (mut reader, mut writer) = tokio::io::split(TokioIo::new(hyper::upgrade::on(answer).await.unwrap()));
            let mut received = Vec::new();
            let send = async { writer.write_all(bytes).await.and(writer.shutdown().await) };
            tokio::try_join!(send, reader.read_to_end(&mut received)).map(|_| ())?;
            Ok(received)
        })
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.expect("left hanging") })
    }

    pub fn call(&self, request: http::request::Builder, body: impl Into<Bytes>) -> Message {
        self.try_call(request, body).unwrap()
    }
}

/// An upstream that answers as `choose` says. A request's `target` is its whole URL.
pub fn upstream(choose: impl Fn(Message) -> Message + Clone + Send + Sync + 'static) -> Server {
    Server::start(move |conn| {
        let service = service_fn(|request: Request<Incoming>| {
            let choose = choose.clone();
            async move {
                let (head, body) = request.into_parts();
                let (method, target) = (head.method.to_string(), head.uri.to_string());
                let request = Message { method, target, ..read(&head.headers, body).await? };
                let answer = tokio::task::spawn_blocking(move || choose(request)).await.unwrap();
                let trailers = (!answer.trailers.is_empty()).then(|| Ok::<_, Infallible>(map(&answer.trailers)));
                let body = Full::new(Bytes::from(answer.body)).with_trailers(async { trailers });
                let mut response = Response::builder().status(answer.status).body(body).unwrap();
                *response.headers_mut() = map(&answer.headers);
                Ok::<_, hyper::Error>(response)
            }
        });
        let served = async { Builder::new(TokioExecutor::new()).serve_connection(for_hyper(&conn), service).await };
        runtime().block_on(served).map_err(io::Error::other)
    })
}

pub fn fields(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn runtime() -> Runtime {
    runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

fn for_hyper(conn: &Conn) -> TokioIo<TcpStream> {
    let socket = conn.socket().try_clone().unwrap();
    socket.set_nonblocking(true).unwrap();
    TokioIo::new(TcpStream::from_std(socket).unwrap())
}

async fn read(headers: &HeaderMap, body: Incoming) -> hyper::Result<Message> {
    let body = body.collect().await?;
    let trailers = body.trailers().map(lines).unwrap_or_default();
    Ok(Message { headers: lines(headers), trailers, body: body.to_bytes().into(), ..Message::default() })
}

fn lines(headers: &HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())).collect()
}

fn map(lines: &[(String, String)]) -> HeaderMap {
    lines.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}
